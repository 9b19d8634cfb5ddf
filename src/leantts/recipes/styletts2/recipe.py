"""The recipes `stage1`, `stage2`, `styletts2` and `full`: their models, phases and batches."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from leantts.audio.mel import model_mel
from leantts.config import flatten, override
from leantts.data.features import Features
from leantts.data.sampler import speakers_of
from leantts.errors import LeanTTSError
from leantts.losses.styletts2 import mel_magnitudes, mel_pyramid
from leantts.models.slm import (
    DEFAULT_SLM,
    MULTILINGUAL_SLM,
    SpeechLanguageModel,
    default_shaped_slm,
    is_english_only,
    load_slm,
    tiny_slm,
)
from leantts.models.styletts2.card import Model
from leantts.models.styletts2.sizes import TINY
from leantts.models.styletts2.support import SUPPORT_MODULES, Support
from leantts.recipes.base import RecipeOptions, SampleKey
from leantts.recipes.corpus import Corpus, Example, FeatureCache
from leantts.recipes.source import SourceReader
from leantts.recipes.styletts2.base import StyleTTS2Phase, StyleTTS2Recipe
from leantts.recipes.styletts2.batch import BatchLayout, Sample
from leantts.recipes.styletts2.builders import (
    has_encoders,
    is_toy,
    with_corpus_symbols,
    with_modules,
)
from leantts.recipes.styletts2.config import (
    FINE_TUNING,
    FINE_TUNING_WITHOUT_ENCODERS,
    MANY_SPEAKERS,
    ONE_SPEAKER,
    SHORTEST_CROP,
    PublishedConfig,
    frames_in,
)
from leantts.recipes.styletts2.features import PlainExtractor, largest_features
from leantts.recipes.styletts2.initial_styles import starting_styles
from leantts.recipes.styletts2.model import STYLE_TABLES, TrainableStyleTTS2
from leantts.recipes.styletts2.ood_texts import OODTexts
from leantts.recipes.styletts2.phases import (
    ALL_DISCRIMINATORS,
    DISCRIMINATORS,
    FULL_WITHOUT_ENCODERS,
    PHASES,
    WARM_UP,
    PhaseSpec,
    unused_settings,
    without_diffusion,
)
from leantts.recipes.styletts2.text_side import Augmentation, TextSide
from leantts.recipes.styletts2.train_step import TrainStep, mel_loss
from leantts.recipes.styletts2.warp import WarpExtractor
from leantts.runtime.device import init_on_meta
from leantts.runtime.plan import Plan, halvings
from leantts.runtime.rng import seed_of, seeded
from leantts.training.optimizer import ParamGroup
from leantts.training.phase import Phase, StepEngine

logger = logging.getLogger(__name__)

# The saved voices are mean styles over this many clips in all.
_CLIPS_BEHIND_VOICES = 12
_GET_ALIGNER = "Give --base a run of `--recipe aligner`, or --set files.aligner=FILE."
# A module that must be trained already, and how to get one that is.
_NEEDS = {
    "stage1": ("text_aligner", _GET_ALIGNER),
    "styletts2": ("text_aligner", _GET_ALIGNER),
    "stage2": ("decoder", "Give --base a run of `--recipe stage1`, or a first-stage checkpoint."),
    "full": ("predictor", "This base has had only its first stage: go on with --recipe stage2."),
}


class PublishedRecipe(StyleTTS2Recipe[PublishedConfig]):
    """Gives a model the modules that a published recipe needs, and runs its rows of `PHASES`."""

    takes_slm = True

    def __init__(self, options: RecipeOptions, reader: SourceReader) -> None:
        super().__init__(options, reader)
        name, seed = self.name, self.seed
        is_kokoro = (options.arch, name) == ("kokoro", "full")
        base = self.open_inputs(options, reader, () if is_kokoro else SUPPORT_MODULES)
        dataset, bare = self.dataset, not has_encoders(base)
        if bare and name != "full":
            raise LeanTTSError(
                f"This base has no style encoders, so `{name}` cannot train it. "
                "Use: leantts finetune --recipe full"
            )
        self.config = config = override(_default_config(name, base), options.changes)
        styles = starting_styles(base, dataset, None) if bare else None
        slm = _open_slm(options, base, dataset.language)
        support = ALL_DISCRIMINATORS if bare else SUPPORT_MODULES
        base = with_modules(base, support, slm, config.files, seed)
        self._base = base = with_corpus_symbols(base, dataset, config.extend_symbols, seed)
        _require_trained(name, base)
        self.specs = _phase_specs(name, base, config, bare)
        self.model = TrainableStyleTTS2(base, speakers_of(dataset), styles, slm)
        self.ood_texts = OODTexts(config.slm_step, dataset, base.card)
        self.largest = largest_features(dataset, base.card)

    def phases(self, model: TrainableStyleTTS2, corpus: Corpus) -> list[Phase]:
        return [PublishedPhase(self, model, corpus, index) for index in range(len(self.specs))]

    def check_settings(self, given: Collection[str], reader: SourceReader) -> None:
        values, bounds = dict(flatten(self.config.model_dump())), self.config.slm_step
        # A phase that was given no epochs, or a loss no weight, is absent as was asked.
        if unused := [key for key in given if key in unused_settings(self.specs) and values[key]]:
            logger.warning(
                "No phase of this `%s` run uses these settings, so they change nothing: %s.",
                *(self.name, ", ".join(unused)),
            )
        # `longest` alone caps both, as the advice on memory has it. A run goes on as it began.
        caps = "slm_step.longest" in given and "slm_step.shortest" not in given
        if bounds.shortest > bounds.longest and not (caps or reader.stored_settings("slm_step")):
            raise LeanTTSError(
                f"slm_step.shortest, {bounds.shortest:g} s, is above slm_step.longest, "
                f"{bounds.longest:g} s. Lower the one or raise the other. In a YAML config they "
                "are min_len and max_len of slmadv_params."
            )

    def feature_cache(self) -> FeatureCache:
        model = self.model
        if model.learns_styles:
            return WarpExtractor(self._base, model.learned_styles([0])[0].detach(), self.dataset)
        return PlainExtractor.of(model, self.dataset.language)

    def memory_saving_changes(self) -> dict[str, Mapping[str, Any]]:
        changes, half = super().memory_saving_changes(), max(SHORTEST_CROP, self.config.crop / 2)
        if self.specs[-1].slm_step and half < self.config.slm_step.longest:
            both = {"crop": half, "slm_step.longest": half}
            changes[f"--crop {half:g} --set slm_step.longest={half:g}"] = both
        return changes

    def default_steps(self) -> int:
        epochs = sum(getattr(self.config.epochs, spec.name) for spec in self.specs)
        return epochs * self.steps_per_epoch()


class PublishedPhase(StyleTTS2Phase[Sample, PublishedConfig]):
    """The phase that `recipe.specs[index]` describes. Its update is `train_step.TrainStep`."""

    buckets_by_length = True

    def __init__(
        self, recipe: PublishedRecipe, model: TrainableStyleTTS2, corpus: Corpus, index: int
    ) -> None:
        super().__init__(model, recipe.config, corpus, recipe.seed)
        self.spec = spec = recipe.specs[index]
        self.name, self.share = spec.name, getattr(recipe.config.epochs, spec.name)
        self.inherits_optimizer = index > 0 and recipe.specs[index - 1].stage == spec.stage
        self._ood_texts, self._largest = recipe.ood_texts, recipe.largest

    def update(self, batch: Sequence[Sample], engine: StepEngine) -> None:
        TrainStep(self.model, self.spec, self.config, batch, engine).run()

    def validation_losses(self, sample: Sample) -> dict[str, Tensor]:
        layout = BatchLayout([sample], frames_in(self.config.crop), self.model.device)
        micro = layout.micro_batch([0])
        inputs, losses, _ = TextSide(self.model, self.spec, Augmentation())(micro)
        fake = self.model.network.decoder(*inputs[:4], micro.rng)
        real = layout.recordings([0])
        terms = {name: term for name, term in losses.items() if name in ("duration", "pitch")}
        terms["mel"] = mel_loss(fake, real, mel_magnitudes(mel_pyramid(real))[0])
        return {name: term[0] for name, term in terms.items()}

    def param_groups(self) -> list[ParamGroup]:
        return [self._param_group(name) for name in self.spec.trained]

    def _param_group(self, name: str) -> ParamGroup:
        rates = self.config.rates
        # The original asks for a first beta of 0, but a scheduler that it never steps sets 0.85.
        rate, beta, decay = rates.general, 0.85, 1e-4
        if name in ALL_DISCRIMINATORS:
            rate = rates.critics or rate
        elif name in STYLE_TABLES:
            rate = rates.styles or rate
        elif name == "bert":
            rate, beta, decay = rates.bert, 0.9, 0.01
        elif name in ("decoder", "style_encoder") and self.spec.slow_acoustic_modules:
            rate, beta = rates.acoustic, 0.0
        return ParamGroup(name, self.model.parameters_of(name), rate, (beta, 0.99), decay)

    def train_mode_modules(self) -> list[nn.Module]:
        return [self.model.module(name) for name in self.spec.dropout]

    def unused_modules(self) -> list[nn.Module]:
        model, spec = self.model, self.spec
        # Pitch is cached, and each of these runs only in a phase that trains it.
        untrained = (n for n in ("diffusion", *ALL_DISCRIMINATORS) if n not in spec.trained)
        names = [name for name in ("pitch_extractor", *untrained) if name in model.support]
        if not spec.predicts_prosody:
            names += ["bert", "bert_encoder", "predictor"]
        unused = [model.module(name) for name in names]
        return unused if spec.slm_loss else [*unused, model.slm]

    def checkpointable(self) -> dict[str, list[nn.Module]]:
        unused = {block for module in self.unused_modules() for block in module.modules()}
        kinds = self.model.checkpointable().items()
        return {kind: blocks for kind, blocks in kinds if not unused.issuperset(blocks)}

    def recompute_levels(self) -> list[tuple[str, ...]]:
        kinds = tuple(self.checkpointable())
        # The decoder saves most for its cost, and the losses on the waveform least.
        saving = ("decoder",), ("decoder", "sampler", "encoders"), kinds
        return [(), *dict.fromkeys(tuple(k for k in kinds if k in level) for level in saving)]

    def plans(self, rows: int, has_host: bool) -> list[Plan]:
        plans = [
            # On a CPU, launches cost too little for the cache to be worth its memory.
            replace(
                plan, text_batch=text if text > plan.micro_batch else None, cache_weights=has_host
            )
            for plan in super().plans(rows, has_host)
            for text in halvings(rows)
            if text >= plan.micro_batch
        ]
        lean = [plan for plan in plans if plan.host_state and plan.recompute == plans[-1].recompute]
        return plans + [replace(plan, offload=True, cache_weights=False) for plan in lean]

    def begin(self) -> None:
        model = self.model
        if not model.learns_styles:
            each = max(1, _CLIPS_BEHIND_VOICES // len(self._by_speaker))
            model.voice_mels = {
                name: [model_mel(Features.read(e.features_file).wave) for e in examples[:each]]
                for name, examples in self._by_speaker.items()
            }
        opens_stage2 = self.spec.initializes_stage2 and not self.inherits_optimizer
        if opens_stage2 and "predictor_encoder" in model.card.untrained:
            support = model.support
            support.predictor_encoder.load_state_dict(support.style_encoder.state_dict())
            with seeded(self.seed, "second-stage critics"):
                fresh = Support(model.card.architecture, support.sizes, DISCRIMINATORS)
            for name in DISCRIMINATORS:
                model.module(name).load_state_dict(getattr(fresh, name).state_dict())

    def sample(self, example: Example, key: SampleKey) -> Sample:
        step_seed = seed_of(*key[:-1])
        seed = seed_of(step_seed, key[-1], example.clip.id)
        features = reference = Features.read(example.features_file)
        needs_reference = self.spec.diffusion and self.model.support.sizes.multispeaker
        if needs_reference:
            others = self._by_speaker[example.clip.speaker]
            reference = Features.read(others[seed_of(seed, "fellow") % len(others)].features_file)
        return Sample(
            features=features,
            speaker=self.model.speakers.index(example.clip.speaker),
            seed=seed,
            step_seed=step_seed,
            reference=reference,
            ood_tokens=self._ood_texts.draw(seed) if self.spec.slm_step else features.tokens,
            label=example.label,
        ).with_mels(needs_reference)

    def validation_key(self, index: int) -> SampleKey:
        return "validation", 0

    def largest_sample(self) -> Sample:
        largest = self._largest
        tokens = max(self._ood_texts.most_tokens, len(largest.tokens))
        text = torch.zeros(tokens, dtype=torch.long)
        return Sample(largest, 0, 0, 0, largest, text, worst_case=True).with_mels(reference=True)

    @cached_property
    def _by_speaker(self) -> dict[str, list[Example]]:
        examples = defaultdict(list)
        for example in self.corpus.training:
            examples[example.clip.speaker].append(example)
        return examples


def _default_config(name: str, base: Model) -> PublishedConfig:
    if name == "full":
        return FINE_TUNING if has_encoders(base) else FINE_TUNING_WITHOUT_ENCODERS
    many = base.card.support is not None and base.card.support.sizes.multispeaker
    return MANY_SPEAKERS if many else ONE_SPEAKER


def _phase_specs(name: str, model: Model, config: PublishedConfig, bare: bool) -> list[PhaseSpec]:
    """The recipe's phases that have epochs. A `bare` model has no style encoders."""
    specs: Sequence[PhaseSpec] = PHASES[name]
    if bare:
        fresh = set(ALL_DISCRIMINATORS) & set(model.card.untrained)
        specs = (WARM_UP,) * bool(fresh) + FULL_WITHOUT_ENCODERS
        if fresh and not config.epochs.critics:
            raise LeanTTSError("New discriminators need a warm-up. Leave epochs.critics above 0.")
    if not config.diffusion.enabled:
        specs = without_diffusion(specs)
    if not (chosen := [spec for spec in specs if getattr(config.epochs, spec.name)]):
        raise LeanTTSError(f"Every phase of `{name}` is set to 0 epochs. Give one some.")
    return chosen


def _open_slm(options: RecipeOptions, base: Model, language: str) -> SpeechLanguageModel:
    """The SLM that `--slm` names, or else WavLM. A toy model and a plan get a random one."""
    if options.slm is None and is_toy(base):
        with seeded(options.seed, "slm"):
            return tiny_slm(TINY.slm_hidden, TINY.slm_states)
    if options.slm in (None, DEFAULT_SLM) and options.purpose != "train":
        on_meta = init_on_meta() if options.purpose == "plan" else nullcontext()
        with on_meta, seeded(options.seed, "slm"):
            return default_shaped_slm()
    name = options.slm or DEFAULT_SLM
    if is_english_only(name) and not language.startswith("en"):
        logger.warning(
            "%s knows only English, and can pull other speech towards it. For %s, use --slm %s.",
            *(name, language, MULTILINGUAL_SLM),
        )
    return load_slm(name)


def _require_trained(name: str, model: Model) -> None:
    """Refuse a model that lacks what the recipe `name` builds on. A toy model may lack it."""
    if is_toy(model):
        return
    module, cure = _NEEDS[name]
    if module in model.card.untrained:
        raise LeanTTSError(f"`{name}` needs a trained {module}. {cure}")
    if name != "stage1" and "bert" in model.card.untrained:
        logger.warning(
            "PL-BERT is untrained, and the recipe's rate is too low to train it well. "
            "Run `--recipe plbert` first, or --set files.plbert=FOLDER."
        )
