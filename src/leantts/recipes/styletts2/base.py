"""What every StyleTTS 2 recipe shares: opening its model and its dataset."""

from collections.abc import Collection, Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic

from torch import nn

from leantts.catalog.families import require_family
from leantts.catalog.folder import warn_of_lost_map
from leantts.catalog.resolve import open_model
from leantts.data.features import Features
from leantts.data.prepare import require_source
from leantts.data.sampler import speakers_of
from leantts.models.styletts2.card import Model, text_digest
from leantts.recipes.base import ConfigT, CorpusPhase, Recipe, RecipeOptions
from leantts.recipes.corpus import Corpus, Example
from leantts.recipes.pronunciations import with_pronunciations
from leantts.recipes.source import SourceReader
from leantts.recipes.styletts2.builders import (
    has_encoders,
    named_sizes,
    new_model,
    with_encoder,
    with_support,
)
from leantts.recipes.styletts2.config import SHORTEST_CROP
from leantts.recipes.styletts2.model import TrainableStyleTTS2
from leantts.recipes.styletts2.post_filters import add_post_filters
from leantts.recipes.styletts2.yaml_config.job import apply_yaml_config
from leantts.report.samples import styletts2_samples
from leantts.runtime.device import init_on_meta
from leantts.text.pronouncing import require_symbols
from leantts.text.symbols import SymbolTable
from leantts.training.phase import MeanPhase, SampleT
from leantts.training.schedule import warm_then_decay

# What a CPU takes for one speaker's.
_POST_FILTER_SECONDS = 75.0


def with_default_recipe(options: RecipeOptions) -> RecipeOptions:
    """`options` with the recipe that fine-tunes their base: `full`, or `quick` for Kokoro."""
    base = open_base(options)
    assert base is not None
    return replace(options, name="full" if has_encoders(base) else "quick", model=base)


def open_base(options: RecipeOptions) -> Model | None:
    """The StyleTTS 2 that `options` start from, if they name one."""
    if options.source is not None:
        # Before a download that a mistyped path would waste.
        require_source(options.source)
    if options.model is not None:
        return require_family(options.model, Model, options.base)
    return None if options.base is None else open_model(options.base)


class StyleTTS2Recipe(Recipe[TrainableStyleTTS2, ConfigT]):
    """A recipe for StyleTTS 2. The constructor of a subclass starts with `open_inputs`."""

    report_samples = staticmethod(styletts2_samples)
    takes_encoder = True

    @classmethod
    def apply_config(cls, options: RecipeOptions) -> RecipeOptions:
        return apply_yaml_config(options)

    def open_inputs(
        self, options: RecipeOptions, reader: SourceReader, pretrained: Collection[str]
    ) -> Model:
        """Set `dataset` and `base_name`, and return the base or a new model.

        `pretrained` names the support modules that a real base would bring. A plan for `--arch`
        has no such base, so it gets random ones that count as trained.
        """
        # The base comes first, since a list with no language of its own is read in the base's.
        model = open_base(options)
        if model is not None:
            warn_of_lost_map(model)
        language = "en-us" if model is None else model.card.text.language
        self.dataset = reader.read(options.source, options.language, language, options.root)
        if options.validation_source is not None:
            listed = reader.read_held_out(
                options.validation_source, self.dataset.language, options.root
            )
            self.dataset = replace(self.dataset, held_out=listed)
        self.dataset = with_pronunciations(self.dataset, self.lexicon)
        speakers = speakers_of(self.dataset)
        arch = options.arch or ("libritts" if len(speakers) > 1 else "ljspeech")
        self.base_name = arch if options.base is None else str(options.base)
        if options.encoder not in (None, "lstm"):
            self.base_name += f" with --encoder {options.encoder}"
        if options.purpose == "train":
            model = model or new_model(*named_sizes(arch, len(speakers)), self.seed)
            return with_encoder(model, options.encoder, self.seed)
        if model is None or options.arch is not None:
            with init_on_meta() if options.purpose == "plan" else nullcontext():
                model = _as_if_trained(arch, options.encoder, len(speakers), pretrained, self.seed)
        model = with_encoder(model, options.encoder, self.seed)
        # With a voice for each speaker, no recording has to be opened to find one.
        style = next(iter(model.card.voices.values()), (0.0,) * 2 * model.card.architecture.style)
        card = model.card.model_copy(update={"voices": dict.fromkeys(speakers, style)})
        return replace(model, card=card)

    def check_pronunciations(self) -> None:
        card, language = self.model.card, self.dataset.language
        symbols = SymbolTable(card.symbols)
        for clip in self.dataset.with_held_out():
            if clip.reading:
                require_symbols(clip.reading, language, card.text.alphabet, symbols)

    def record_corpus(self, corpus: Corpus) -> None:
        card = self.model.card
        texts = {*card.trained_texts, *(text_digest(e.clip.text) for e in corpus.training)}
        text = card.text.model_copy(update={"language": self.dataset.language})
        changes = {"text": text, "trained_texts": tuple(sorted(texts))}
        self.model.card = card.model_copy(update=changes)

    def finishing_seconds(self) -> float:
        return _POST_FILTER_SECONDS * len(self.model.speakers) * self.model.learns_styles

    def finish(self, folder: Path, corpus: Corpus, steps: int, until: float) -> bool:
        if not self.model.learns_styles:
            return False
        samples = steps * self.config.batch
        return add_post_filters(self.model, corpus, self.features_of, folder, samples, until)

    def features_of(self, example: Example) -> Features:
        """A clip's features as the phases train on them."""
        return Features.read(example.features_file)

    def memory_saving_changes(self) -> dict[str, Mapping[str, Any]]:
        if (crop := getattr(self.config, "crop", SHORTEST_CROP)) <= SHORTEST_CROP:
            return {}
        shorter = max(SHORTEST_CROP, crop / 2)
        return {f"--crop {shorter:g}": {"crop": shorter}}


def _as_if_trained(
    arch: str, encoder: str | None, speakers: int, support: Collection[str], seed: int
) -> Model:
    """A random model that passes for a trained one with the `support` modules."""
    architecture, sizes = named_sizes(arch, speakers)
    model = with_encoder(new_model(architecture, sizes, seed), encoder, seed)
    changes: dict[str, Any] = {"untrained": (), "support": None}
    if support:
        model = with_support(model, support, sizes, seed)
        # An untrained SLM discriminator can take the shape of any SLM.
        changes = {"untrained": ("wd",)}
    return replace(model, card=model.card.model_copy(update=changes))


class StyleTTS2Phase(CorpusPhase[SampleT, TrainableStyleTTS2, ConfigT], Generic[SampleT, ConfigT]):
    """A phase that trains some modules of a `TrainableStyleTTS2`."""

    def autocast_blocks(self) -> list[nn.Module]:
        return self.model.autocast_blocks()


class PretrainingPhase(StyleTTS2Phase[SampleT, ConfigT], MeanPhase[SampleT]):
    """The only phase of a recipe that pretrains one encoder, with warm-up and decay."""

    share = 1.0
    restores_best = True

    def checkpointable(self) -> dict[str, list[nn.Module]]:
        return {"encoders": self.model.checkpointable()["encoders"]}

    def lr_factor(self, step: int, progress: float) -> float:
        return warm_then_decay(step, progress)
