"""The recipe `tacotron2`: teacher-forced prediction of whole utterances, as NVIDIA trains it."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from leantts.audio.io import read_audio, resample
from leantts.audio.slaney import MelSettings, slaney_mel
from leantts.config import Settings, override
from leantts.data.dataset import Clip, Dataset
from leantts.data.sampler import speakers_of
from leantts.errors import LeanTTSError, MismatchError
from leantts.losses.tacotron2 import frame_loss, guided_attention_loss, stop_loss
from leantts.models.tacotron2.card import TacotronCard, TacotronModel, TacotronText
from leantts.models.tacotron2.model import Tacotron2
from leantts.models.tacotron2.sizes import NAMED_SIZES, TacotronSizes
from leantts.recipes.base import RecipeOptions, SampleKey
from leantts.recipes.corpus import Corpus, Example, FeatureCache
from leantts.recipes.pronunciations import with_pronunciations
from leantts.recipes.single_network import (
    NO_BASE,
    NetworkConfig,
    NetworkPhase,
    NetworkRecipe,
    TrainableNetwork,
    require_same,
    require_same_mel,
)
from leantts.recipes.source import PlaceholderDataset, SourceReader
from leantts.report.samples import tacotron2_samples
from leantts.runtime.device import to_device
from leantts.runtime.rng import KeyedRNG, seed_of
from leantts.store.cache import cache_folder, ensure_cached
from leantts.store.documents import read_tensors, write_tensors
from leantts.text.phonemes import canonical_language
from leantts.text.tacotron2 import Cleaner, ids_of, respelt, spell
from leantts.training.phase import MeanPhase, Phase

logger = logging.getLogger(__name__)

_OWN_LETTERS = "--set cleaner=basic_cleaners --set extend_symbols=true"


class GuidedAttention(Settings):
    """A loss that gets attention started on a small corpus. The published recipe has none."""

    weight: NonNegativeFloat = 0.0
    width: PositiveFloat = 0.2


class TacotronConfig(NetworkConfig):
    """The `--set` keys of `tacotron2`, with NVIDIA's values."""

    batch: int = Field(default=64, ge=1, le=4096)
    rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 1e-6
    clip_norm: PositiveFloat = 1.0
    guided_attention: GuidedAttention = GuidedAttention()
    cleaner: Cleaner
    # Whether the corpus's unknown symbols are added. By default they are, except in English.
    extend_symbols: bool
    architecture: TacotronSizes


@dataclass(frozen=True)
class Utterance:
    """One clip of a batch: symbol ids (symbols,), mel (bands, frames) and its dropout's seed."""

    ids: Tensor
    mel: Tensor
    seed: int
    label: str


class TacotronPhase(NetworkPhase[Utterance, TacotronConfig], MeanPhase[Utterance]):
    """Trains the whole network. Its batch norms need the whole batch, so that is never split."""

    name = "tacotron2"
    splits_batch = False

    def __init__(
        self,
        model: TrainableNetwork,
        config: TacotronConfig,
        corpus: Corpus,
        seed: int,
        largest: Utterance,
    ) -> None:
        super().__init__(model, config, corpus, seed)
        assert isinstance(model.network, Tacotron2)
        self._network, self._largest = model.network, largest

    def autocast_blocks(self) -> list[nn.Module]:
        return [*self._network.encoder.convs, *self._network.postnet.convs[1:-1]]

    def checkpointable(self) -> Mapping[str, Sequence[nn.Module]]:
        return {"decoder": [self._network.decoder]}

    def sample(self, example: Example, key: SampleKey) -> Utterance:
        stored, seed = read_tensors(example.features_file), seed_of(*key, example.clip.id)
        return Utterance(stored["ids"], stored["mel"], seed, example.label)

    def largest_sample(self) -> Utterance:
        return self._largest

    def losses(self, batch: Sequence[Utterance], rows: list[int]) -> dict[str, Tensor]:
        own = [batch[row] for row in rows]
        ids = self._padded([sample.ids for sample in batch], rows)
        mel = self._padded([sample.mel for sample in batch], rows)
        symbols, frames = [len(each.ids) for each in own], [each.mel.shape[1] for each in own]
        output = self._network(ids, symbols, mel, frames, KeyedRNG.of(own))
        terms = {
            "mel": frame_loss(output.coarse, mel),
            "postnet": frame_loss(output.mel, mel),
            "gate": stop_loss(output.stop_logits, frames),
        }
        if (guide := self.config.guided_attention).weight:
            off_diagonal = guided_attention_loss(output.attention, frames, symbols, guide.width)
            terms["guided_attention"] = guide.weight * off_diagonal
        return terms

    @torch.no_grad()
    def adjust_gradients(self) -> None:
        """Clip the gradient's norm, then add the weight decay to it, as plain Adam does."""
        parameters = list(self._network.parameters())
        nn.utils.clip_grad_norm_(parameters, self.config.clip_norm)
        for parameter in parameters:
            if parameter.grad is not None:
                parameter.grad.add_(parameter, alpha=self.config.weight_decay)

    def _padded(self, tensors: Sequence[Tensor], rows: list[int]) -> Tensor:
        """`rows`, padded to the longest of all `tensors`: padding enters statistics and losses."""
        longest = max(tensor.shape[-1] for tensor in tensors)
        own = [F.pad(tensors[row], (0, longest - tensors[row].shape[-1])) for row in rows]
        return to_device(torch.stack(own), self.device)


class MelCache(FeatureCache):
    """Keeps for each clip a file with `ids`, and `mel` of shape (bands, frames)."""

    def __init__(self, card: TacotronCard) -> None:
        super().__init__()
        self._text, self._audio = card.text, card.audio
        self._known = set(card.text.symbols)
        self._folder = cache_folder("features") / f"tacotron2-{seed_of(card.audio):016x}"

    def find_or_compute(self, clip: Clip) -> Path:
        symbols = spell(_spoken(clip), self._text.cleaner)
        self.unknown_symbols.update(symbol for symbol in symbols if symbol not in self._known)
        if not (ids := ids_of(symbols, self._text.symbols)):
            raise MismatchError("the model has none of its symbols")
        path = self._folder / f"{seed_of(clip.id, ids):016x}.safetensors"

        def make() -> None:
            wave = torch.from_numpy(resample(*read_audio(clip.audio), self._audio.sample_rate))
            write_tensors(path, {"ids": torch.tensor(ids), "mel": slaney_mel(wave, self._audio)})

        return ensure_cached(path, make)


class TacotronRecipe(NetworkRecipe[TacotronConfig]):
    """Trains a new Tacotron 2, or goes on from a base with the corpus's new symbols added."""

    report_samples = staticmethod(tacotron2_samples)

    def __init__(self, options: RecipeOptions, reader: SourceReader) -> None:
        super().__init__(options, reader)
        base = self.open_base(options, TacotronModel)
        dataset = _read(options, reader, base.card.text if base else TacotronText())
        if self.lexicon is not None:
            dataset = with_pronunciations(dataset, self.lexicon)
        self.dataset = dataset
        # A run goes on spelling as it began, whatever the defaults of a later release are.
        changes = {**reader.stored_settings("cleaner", "extend_symbols"), **options.changes}
        _require_suitable(dataset, changes)
        sizes = base.card.architecture if base else self.named_sizes(NAMED_SIZES, options.arch)
        card = base.card if base else TacotronCard(base=NO_BASE, architecture=sizes)
        cleaner = _cleaner_for(dataset.language, card.text)
        extend = cleaner != "english_cleaners"
        defaults = TacotronConfig(
            architecture=sizes, audio=card.audio, cleaner=cleaner, extend_symbols=extend
        )
        self.config = config = override(defaults, changes)
        if base is not None and config.cleaner != card.text.cleaner:
            logger.info(
                "Texts are read with %s, where the base has %s. --set cleaner=%s keeps that.",
                *(config.cleaner, card.text.cleaner, card.text.cleaner),
            )
        if config.cleaner == "english_cleaners":
            _warn_of_other_scripts(dataset)

        texts = [spell(_spoken(clip), config.cleaner) for clip in dataset.clips]
        symbols = (*card.text.symbols, *(_new_symbols(texts, card.text) * config.extend_symbols))
        if added := symbols[len(card.text.symbols) :]:
            logger.info("New symbols: %s", " ".join(added))
        text = TacotronText(language=dataset.language, cleaner=config.cleaner, symbols=symbols)
        stopping = card.stopping if base else card.stopping.scaled_to(config.audio)
        chosen = {"architecture": config.architecture, "audio": config.audio}
        self._card = card.model_copy(update={**chosen, "text": text, "stopping": stopping})
        self.model = TrainableNetwork.new(self._card, options)
        if base is not None:
            _warm_start(self.model, base, config)
        self._largest = _largest(dataset, max(map(len, texts)), config.audio)

    def phases(self, model: TrainableNetwork, corpus: Corpus) -> list[Phase]:
        return [TacotronPhase(model, self.config, corpus, self.seed, self._largest)]

    def feature_cache(self) -> MelCache:
        return MelCache(self._card)

    def memory_saving_changes(self) -> dict[str, Mapping[str, Any]]:
        half = self.config.batch // 2
        return {f"--batch {half}": {"batch": half}} if half else {}


def _read(options: RecipeOptions, reader: SourceReader, known: TacotronText) -> Dataset:
    if options.source is not None:
        try:
            canonical_language(options.language or known.language)
        except LeanTTSError as error:
            raise LeanTTSError(
                f"{error} Tacotron 2 can also learn a language that espeak lacks, from its "
                f"letters: leave --language out, and give {_OWN_LETTERS}."
            ) from error
    return reader.read(options.source, options.language, known.language)


def _spoken(clip: Clip) -> str:
    return respelt(clip.reading) if clip.reading else clip.text


def _require_suitable(dataset: Dataset, changes: Mapping[str, Any]) -> None:
    if "crop" in changes:
        raise LeanTTSError("Tacotron 2 learns from whole utterances. Leave --crop out.")
    if not isinstance(dataset, PlaceholderDataset) and any(
        clip.phonemized for clip in dataset.clips
    ):
        raise LeanTTSError(
            "These transcripts are IPA, and Tacotron 2 reads letters or ARPAbet in braces. "
            "Give it the written text."
        )
    if (speakers := len(speakers_of(dataset))) > 1:
        logger.warning("Tacotron 2 has one voice, and will blur these %d speakers.", speakers)


def _cleaner_for(language: str, known: TacotronText) -> Cleaner:
    """The base's cleaner, unless that would spell a new language's numbers in English."""
    family = language.split("-")[0]
    is_foreign = family not in ("en", known.language.split("-")[0])
    return "basic_cleaners" if is_foreign and known.cleaner == "english_cleaners" else known.cleaner


def _warn_of_other_scripts(dataset: Dataset) -> None:
    letters = Counter(
        char.isascii() for clip in dataset.clips for char in clip.text if char.isalpha()
    )
    if letters[False] > letters[True]:
        logger.warning(
            "Most letters of these transcripts are not English ones, and english_cleaners turns "
            "them into a to z. To keep them, give their --language, or %s.",
            _OWN_LETTERS,
        )


def _new_symbols(texts: Sequence[Sequence[str]], known: TacotronText) -> list[str]:
    return sorted({symbol for text in texts for symbol in text} - set(known.symbols))


def _warm_start(model: TrainableNetwork, base: TacotronModel, config: TacotronConfig) -> None:
    """Copy the base's weights into `model`. New symbols keep their random embeddings."""
    sizes = config.architecture.model_copy(update={"dropout": base.card.architecture.dropout})
    require_same(base.card.architecture, sizes, "sizes", "Leave them, or leave the base out.")
    require_same_mel(base.card.audio, config.audio)
    state, key = base.network.state_dict(), "embedding.weight"
    fresh = model.network.state_dict()[key]
    state[key] = torch.cat([state[key], fresh[len(state[key]) :]])
    model.network.load_state_dict(state)


def _largest(dataset: Dataset, symbols: int, audio: MelSettings) -> Utterance:
    """Noise as long as the longest recording, with as many symbols as the longest text."""
    seconds = max(clip.seconds for clip in dataset.clips)
    shape = audio.bands, round(seconds * audio.sample_rate) // audio.hop + 1
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(0), device="cpu")
    return Utterance(torch.zeros(symbols, dtype=torch.long, device="cpu"), noise - 5, 0, "noise")
