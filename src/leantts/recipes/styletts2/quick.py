"""The recipes `quick` and `voice`: fine-tuning without discriminators, in two short phases."""

import logging
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from leantts.adaptation.alignment import aligned_text
from leantts.config import Settings, flatten, override
from leantts.data.features import Features
from leantts.layers.adain import StyleAffine
from leantts.losses.styletts2 import duration_losses, energy_loss, pitch_loss, pitch_range_loss
from leantts.losses.timbre import slm_loss, timbre_losses
from leantts.models.styletts2.blocks import SnakeResBlock
from leantts.models.styletts2.card import Card, Model
from leantts.recipes.base import RecipeOptions, SampleKey
from leantts.recipes.corpus import Corpus, Example, FeatureCache
from leantts.recipes.source import SourceReader
from leantts.recipes.styletts2.base import StyleTTS2Phase, StyleTTS2Recipe
from leantts.recipes.styletts2.config import Crop, frames_in
from leantts.recipes.styletts2.features import largest_features
from leantts.recipes.styletts2.hmm_aligner import HMMAligner
from leantts.recipes.styletts2.initial_styles import starting_styles
from leantts.recipes.styletts2.model import TrainableStyleTTS2
from leantts.recipes.styletts2.new_language import lacks_language, with_new_symbols
from leantts.recipes.styletts2.timbre_slm import has_slm_by_default, open_timbre_slm
from leantts.recipes.styletts2.warp import WarpExtractor
from leantts.runtime.device import to_device
from leantts.runtime.rng import KeyedRNG, seed_of
from leantts.training.optimizer import ParamGroup
from leantts.training.phase import MeanPhase, Phase, RecipeConfig
from leantts.training.schedule import warm_then_decay

logger = logging.getLogger(__name__)

_DEFAULT_STEPS = 500
_ENTROPY_WEIGHT, _RANGE_WEIGHT = 20, 2
# Early stopping waits for a gain for so many epochs, and ends a phase after so many in any case.
_PATIENT_EPOCHS, _MOST_EPOCHS = 2, 10
# From this step on, `timbre`'s rates fall as 1 / step.
_FULL_RATE_STEPS = 150


class Rates(Settings):
    """Learning rates. 0 freezes a module. The styles always train."""

    prosodic_style: PositiveFloat = 1e-2
    predictor: NonNegativeFloat = 1e-4
    acoustic_style: PositiveFloat = 2e-2
    adain: NonNegativeFloat = 3e-3
    trunk: NonNegativeFloat = 1e-4
    bert: NonNegativeFloat = 0
    text_encoder: NonNegativeFloat = 0


class Weights(Settings):
    """The weights of losses. 0 leaves one out."""

    slm: NonNegativeFloat = 0


class QuickConfig(RecipeConfig):
    """The `--set` keys of `quick` and `voice`."""

    batch: int = Field(default=1, ge=1, le=4096)
    crop: Crop = 2.0
    rates: Rates = Rates()
    weights: Weights = Weights()
    # The voice that the speakers' styles start from; by default the base's own.
    start_voice: str | None = None
    # Rounds of Viterbi training that refine the warped alignment.
    align_rounds: int = Field(default=0, ge=0, le=100)
    early_stopping: bool = True


_CONFIGS = {
    "quick": QuickConfig(),
    "voice": QuickConfig(rates=Rates(predictor=0, adain=0, trunk=0)),
}
_NEW_LANGUAGE = {"rates.bert": 2e-5, "rates.text_encoder": 3e-4, "align_rounds": 6}
_SLM_WEIGHT = "weights.slm"


class QuickRecipe(StyleTTS2Recipe[QuickConfig]):
    """Learns a style vector for each speaker and, in `quick`, adapts predictor and decoder."""

    half_precision = torch.float16
    _aligner: HMMAligner | None = None

    def __init__(self, options: RecipeOptions, reader: SourceReader) -> None:
        super().__init__(options, reader)
        base = self.open_inputs(options, reader, pretrained=())
        defaults = override(_CONFIGS[self.name], self._language_settings(base.card, reader))
        slm_default = {_SLM_WEIGHT: self._default_slm_weight(base, options, reader)}
        self.config = override(defaults, {**slm_default, **options.changes})
        if self.config.rates.text_encoder:
            base = with_new_symbols(base, self.dataset)
        styles = starting_styles(base, self.dataset, self.config.start_voice)
        # Support modules would no longer suit a decoder and a predictor that move without them.
        card = base.card.model_copy(update={"support": None, "untrained": ()})
        self._base = replace(base, card=card, support=None)
        slm = open_timbre_slm(base, options) if self.config.weights.slm else None
        self.model = TrainableStyleTTS2(self._base, list(styles), styles, slm)
        self._largest = largest_features(self.dataset, base.card)

    def _language_settings(self, card: Card, reader: SourceReader) -> dict[str, Any]:
        """What `quick` changes by itself for a language that the base lacks."""
        if self.name != "quick" or not lacks_language(card, self.dataset.language):
            return {}
        # A run goes on as it began, and one from before these settings has none of them.
        if stored := dict(flatten(reader.stored_settings("rates", "align_rounds"))):
            return {key: stored.get(key, 0) for key in _NEW_LANGUAGE}
        logger.info("The base lacks %s, so its text encoders train too.", self.dataset.language)
        return _NEW_LANGUAGE

    def _default_slm_weight(
        self, base: Model, options: RecipeOptions, reader: SourceReader
    ) -> float:
        # A run goes on as it began, and one from before this setting has no SLM.
        if stored := dict(flatten(reader.stored_settings("rates", "weights"))):
            return stored.get(_SLM_WEIGHT, 0)
        if self.name != "quick" or _SLM_WEIGHT in options.changes:
            return 0
        return float(has_slm_by_default(base, self.dataset, options))

    def phases(self, model: TrainableStyleTTS2, corpus: Corpus) -> list[Phase]:
        if corpus.training and (rounds := self.config.align_rounds):
            clips = (Features.read(example.features_file) for example in corpus.training)
            self._aligner = HMMAligner(clips, model.card.symbols, rounds)
        arguments = model, self.config, corpus, self.seed, self._largest, self.features_of
        return [ProsodyPhase(*arguments), TimbrePhase(*arguments)]

    def features_of(self, example: Example) -> Features:
        features = super().features_of(example)
        return features if self._aligner is None else self._aligner.realign(features)

    def feature_cache(self) -> FeatureCache:
        return WarpExtractor(self._base, self.model.learned_styles([0])[0].detach(), self.dataset)

    def default_steps(self) -> int:
        return _DEFAULT_STEPS

    def memory_saving_changes(self) -> dict[str, Mapping[str, Any]]:
        return super().memory_saving_changes() | {f"--set {_SLM_WEIGHT}=0": {_SLM_WEIGHT: 0}}


@dataclass(frozen=True)
class QuickSample:
    """One clip of a batch. Its crop, noise and dropout all follow from `seed`."""

    features: Features
    speaker: int
    seed: int
    label: str = ""


class QuickPhase(StyleTTS2Phase[QuickSample, QuickConfig], MeanPhase[QuickSample]):
    """What the two phases share: their samples and their learning-rate schedule."""

    restores_best, loss_version = True, 2
    # A validation and its saves take as long as several steps, and a short run has few.
    least_validation_interval = 20
    # In steps, however small the corpus: the least `patience`, and the least `most_steps`.
    least_patience: int
    least_steps: int

    def __init__(
        self,
        model: TrainableStyleTTS2,
        config: QuickConfig,
        corpus: Corpus,
        seed: int,
        largest: Features,
        features_of: Callable[[Example], Features],
    ) -> None:
        super().__init__(model, config, corpus, seed)
        self._largest, self._features_of = largest, features_of

    @abstractmethod
    def sample_losses(self, samples: Sequence[QuickSample]) -> dict[str, Tensor]:
        """Weighted loss terms by name, with a value for each sample."""

    def losses(self, batch: Sequence[QuickSample], rows: list[int]) -> dict[str, Tensor]:
        return self.sample_losses([batch[row] for row in rows])

    def sample(self, example: Example, key: SampleKey) -> QuickSample:
        speaker = self.model.speakers.index(example.clip.speaker)
        seed = seed_of(*key, example.clip.id)
        return QuickSample(self._features_of(example), speaker, seed, example.label)

    def largest_sample(self) -> QuickSample:
        return QuickSample(self._largest, speaker=0, seed=0)

    def lr_factor(self, step: int, progress: float) -> float:
        return warm_then_decay(step, progress)

    @abstractmethod
    def samples_in_epoch(self) -> float:
        """How many samples the training clips amount to."""

    def patience(self) -> int | None:
        return self._early_stopping_steps(_PATIENT_EPOCHS, self.least_patience)

    def most_steps(self) -> int | None:
        return self._early_stopping_steps(_MOST_EPOCHS, self.least_steps)

    def _early_stopping_steps(self, epochs: int, least: int) -> int | None:
        if not self.config.early_stopping:
            return None
        return max(least, round(epochs * self.samples_in_epoch() / self.batch_size))


class ProsodyPhase(QuickPhase):
    """Fits the prosodic styles, the predictor and perhaps PL-BERT."""

    name = "prosody"
    share = 0.2
    # On a minute of speech the predictor is at its best early.
    validations = 10
    least_patience, least_steps = 100, 100

    def samples_in_epoch(self) -> float:
        return len(self.corpus.training)

    def param_groups(self) -> list[ParamGroup]:
        rates, model = self.config.rates, self.model
        bert = [p for name, p in model.network.bert.named_parameters() if "pooler" not in name]
        groups = [
            ParamGroup("prosodic_style", [model.prosodic_style], rates.prosodic_style),
            ParamGroup("predictor", model.parameters_of("predictor"), rates.predictor),
            ParamGroup("bert", bert, rates.bert),
            ParamGroup("bert_encoder", model.parameters_of("bert_encoder"), rates.bert),
        ]
        return [group for group in groups if group.rate]

    def train_mode_modules(self) -> list[nn.Module]:
        return [self.model.network.predictor]

    def unused_modules(self) -> list[nn.Module]:
        return self.model.modules_named("text_encoder", "decoder", "slm")

    def checkpointable(self) -> dict[str, list[nn.Module]]:
        return {"encoders": self.model.checkpointable()["encoders"]}

    def sample_losses(self, samples: Sequence[QuickSample]) -> dict[str, Tensor]:
        network, device = self.model.network, self.model.device
        predictor = network.predictor
        clips = [sample.features for sample in samples]
        lengths = [len(clip.tokens) for clip in clips]
        tokens = to_device(pad_sequence([clip.tokens for clip in clips], batch_first=True), device)
        durations = to_device(
            pad_sequence([clip.durations for clip in clips], batch_first=True), device
        )
        styles = self.model.prosodic_style[
            to_device([sample.speaker for sample in samples], device)
        ]

        rng = KeyedRNG.of(samples)
        encoded = predictor.encode(network.prosodic_text(tokens, lengths), styles, lengths, rng)
        logits = predictor.duration_logits(encoded, lengths, rng)
        duration, entropy = duration_losses(logits, durations, lengths)

        # Whole clips, one at a time: instance norms then see what they will see in synthesis.
        pitch_terms, range_terms, energy_terms = [], [], []
        for row, (sample, clip) in enumerate(zip(samples, clips, strict=True)):
            aligned = encoded[row, to_device(torch.repeat_interleave(clip.durations), device)].T
            pitch, energy = predictor.curves(
                aligned[None], styles[row, None], KeyedRNG.of([sample])
            )
            true_pitch = to_device(clip.pitch, device)
            pitch_terms.append(pitch_loss(pitch[0], true_pitch))
            range_terms.append(pitch_range_loss(pitch[0], true_pitch))
            energy_terms.append(energy_loss(energy[0], to_device(clip.energy, device)))
        return {
            "duration": duration,
            "duration_entropy": _ENTROPY_WEIGHT * entropy,
            "pitch": torch.stack(pitch_terms),
            "pitch_range": _RANGE_WEIGHT * torch.stack(range_terms),
            "energy": torch.stack(energy_terms),
        }


class TimbrePhase(QuickPhase):
    """Fits the acoustic styles, the decoder's AdaIN offsets and trunk, and maybe the text encoder.

    The vocoder's convolutions stay as they are. What they know of natural fine structure came
    from discriminators, and there are none here to keep it.
    """

    name = "timbre"
    share = 0.8
    min_validation_samples = 4
    least_patience, least_steps = 200, 400

    def lr_factor(self, step: int, progress: float) -> float:
        factor = super().lr_factor(step, progress)
        if self.config.rates.text_encoder:
            # A new language has far to go.
            return factor
        # The weights drift from the base by the root of the sum of the squared rates, and lose
        # naturalness that the loss cannot see. This bounds that sum (Robbins and Monro, 1951).
        return min(factor, _FULL_RATE_STEPS / (step + 1))

    def samples_in_epoch(self) -> float:
        return sum(example.clip.seconds for example in self.corpus.training) / self.config.crop

    def param_groups(self) -> list[ParamGroup]:
        rates, decoder = self.config.rates, self.model.network.decoder
        offsets = [module.bias for module in decoder.modules() if isinstance(module, StyleAffine)]
        trunk = [p for name, p in decoder.trunk.named_parameters() if ".affine." not in name]
        groups = [
            ParamGroup("acoustic_style", [self.model.acoustic_style], rates.acoustic_style),
            ParamGroup("decoder", offsets, rates.adain),
            ParamGroup("decoder", trunk, rates.trunk),
            ParamGroup(
                "text_encoder", self.model.parameters_of("text_encoder"), rates.text_encoder
            ),
        ]
        return [group for group in groups if group.rate]

    def unused_modules(self) -> list[nn.Module]:
        network = self.model.network
        return [network.bert, network.bert_encoder, network.predictor]

    def autocast_blocks(self) -> list[nn.Module]:
        # These have most of the arithmetic. Rounding the rest of the decoder as well would more
        # than double the noise power in the waveform, which the loss's gradient is sensitive to.
        modules = self.model.network.decoder.modules()
        return [module for module in modules if isinstance(module, SnakeResBlock)]

    def checkpointable(self) -> dict[str, list[nn.Module]]:
        blocks = self.model.checkpointable()
        return {kind: blocks[kind] for kind in ("slm", "decoder") if blocks[kind]}

    def sample_losses(self, samples: Sequence[QuickSample]) -> dict[str, Tensor]:
        # A clip shorter than the crop is used whole, and apart, so that it shortens no other.
        crop = frames_in(self.config.crop)
        by_length = defaultdict(list)
        for row, sample in enumerate(samples):
            by_length[min(crop, sample.features.frames)].append(row)
        parts = [self._losses([samples[r] for r in rows], n) for n, rows in by_length.items()]
        order = [row for rows in by_length.values() for row in rows]
        places = to_device(sorted(range(len(order)), key=order.__getitem__), self.model.device)
        return {name: torch.cat([part[name] for part in parts])[places] for name in parts[0]}

    def _losses(self, samples: Sequence[QuickSample], frames: int) -> dict[str, Tensor]:
        device = self.model.device
        starts = [seed_of(s.seed, "crop") % (s.features.frames - frames + 1) for s in samples]
        places = [(s.features, start) for s, start in zip(samples, starts, strict=True)]
        crops = zip(*(self._crop(clip, start, frames) for clip, start in places), strict=True)
        text, pitch, energy, real, bandwidth = (
            to_device(torch.stack(part), device) for part in crops
        )
        environments = [clip.crop_environment(start, frames, device) for clip, start in places]
        styles = self.model.acoustic_style[
            to_device([sample.speaker for sample in samples], device)
        ]
        generated = self.model.network.decoder(text, pitch, energy, styles, KeyedRNG.of(samples))
        if any(environments):
            pairs = [
                (each.around(ours), each.recording) if each else (ours, theirs)
                for each, ours, theirs in zip(environments, generated, real, strict=True)
            ]
            generated, real = map(torch.stack, zip(*pairs, strict=True))
        losses = timbre_losses(generated, real, bandwidth)
        if weight := self.config.weights.slm:
            losses["slm"] = weight * slm_loss(self.model.slm, generated, real, bandwidth)
        return losses

    def _crop(self, clip: Features, start: int, frames: int) -> tuple[Tensor, ...]:
        """Aligned text, pitch, energy and waveform of a crop, and the clip's bandwidth."""
        text = aligned_text(self.model.network, clip, self.model.device)
        return text[0, :, start : start + frames], *clip.crop(start, frames), clip.bandwidth
