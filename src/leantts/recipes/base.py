"""The base classes of recipes: their options, and the batching that all of them share."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, Self, TypeVar

import torch
from torch import nn

from leantts.config import override
from leantts.data.dataset import Dataset
from leantts.data.sampler import batch_by_length, batch_indices
from leantts.errors import LeanTTSError
from leantts.models.base import AnyModel
from leantts.recipes.corpus import Corpus, Example, FeatureCache
from leantts.recipes.source import SourceReader
from leantts.report.records import Sample
from leantts.report.samples import SampleInputs
from leantts.text.lexicon import read_lexicon
from leantts.training.phase import Phase, RecipeConfig, SampleT, TrainableModel

ModelT = TypeVar("ModelT", bound=TrainableModel)
ConfigT = TypeVar("ConfigT", bound=RecipeConfig)
# What a sample's random numbers derive from: (seed, step, place in the batch) in training.
SampleKey = tuple[object, ...]


@dataclass(frozen=True)
class RecipeOptions:
    """What the user asked a recipe to train, on which data, and with which settings."""

    # None until `registry.build_recipe` has chosen one from the base or the config.
    name: str | None
    source: str | Path | None = None
    config: str | Path | None = None
    arch: str | None = None
    encoder: str | None = None
    base: str | Path | None = None
    language: str | None = None
    lexicon: str | Path | None = None
    slm: str | None = None
    # New values for the recipe's config, by dotted key.
    changes: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    # `--memory`, in bytes. It may choose a default, but only the planner says what fits.
    budget: int | None = None
    # Only for reading a config whose batch size is per GPU.
    world_size: int = 1
    # To plan or to measure, nothing is downloaded for `arch`: random weights stand in for
    # trained ones. To plan, they are meta tensors.
    purpose: Literal["train", "plan", "measure"] = "train"
    # `base` once it has been opened, or the model that a config describes.
    model: AnyModel | None = None
    # From a config: the list to validate on, and the folder that its paths start from.
    validation_source: Path | None = None
    root: Path | None = None


class Recipe(ABC, Generic[ModelT, ConfigT]):
    """A training method applied to one model and one dataset.

    The constructor opens both and sets the attributes below. Nothing is trained until a launcher
    runs the `phases`. `registry.py` lists the subclasses.
    """

    config: ConfigT
    model: ModelT
    dataset: Dataset
    # What `run.json` calls the model that the run started from.
    base_name: str
    takes_slm = False
    reads_text = True
    takes_encoder = False
    # The 16-bit format of `--precision auto`. fp16 is finer than bf16, but it can overflow, so it
    # is for recipes that are known to stay within its range on trained weights.
    half_precision = torch.bfloat16

    def __init__(self, options: RecipeOptions, reader: SourceReader) -> None:
        assert options.name is not None
        self.name, self.seed = options.name, options.seed
        if options.slm is not None and not self.takes_slm:
            raise LeanTTSError(f"`{self.name}` has no choice of SLM. Leave --slm out.")
        if options.lexicon is not None and not self.reads_text:
            raise LeanTTSError(f"The recipe `{self.name}` reads no text. Leave --lexicon out.")
        path = options.lexicon
        self.lexicon = None if path is None else read_lexicon(path, options.language or "en")
        if options.encoder is not None and not self.takes_encoder:
            raise LeanTTSError(f"`{self.name}` has no choice of encoder. Leave --encoder out.")

    @classmethod
    def apply_config(cls, options: RecipeOptions) -> RecipeOptions:
        """`options` with the contents of the file `options.config` filled in."""
        raise LeanTTSError(f"`{options.name}` takes no --config. Change its settings with --set.")

    @abstractmethod
    def phases(self, model: ModelT, corpus: Corpus) -> list[Phase]:
        """The phases in order: of `self.model`, or of its meta copy with an empty corpus."""

    @abstractmethod
    def feature_cache(self) -> FeatureCache:
        """What computes each clip's features. Called once the model is on its device."""

    @abstractmethod
    def default_steps(self) -> int:
        """The number of updates in a run that is given neither `--steps` nor `--minutes`."""

    def check_settings(self, given: Collection[str], reader: SourceReader) -> None:
        """Warn of, or refuse, what the user's own dotted keys `given` have made of the config."""

    def check_pronunciations(self) -> None:
        """Refuse a pronunciation in the transcripts that the model cannot follow."""

    def steps_per_epoch(self) -> int:
        return max(1, len(self.dataset.clips) // self.config.batch)

    def record_corpus(self, corpus: Corpus) -> None:
        """Write on the model's card what it is about to be trained on. By default, nothing."""

    def finishing_seconds(self) -> float:
        """The most time that `finish` has a use for."""
        return 0.0

    def finish(self, folder: Path, corpus: Corpus, steps: int, until: float) -> bool:
        """Complete the best model, in `folder`, by `until`. Returns whether that changed it."""
        return False

    @staticmethod
    def report_samples(folder: Path, inputs: SampleInputs) -> tuple[list[Sample], str]:
        """Audio or pictures of the model saved in `folder` for the report, and their caption."""
        return [], "This recipe makes no samples."

    def memory_saving_changes(self) -> dict[str, Mapping[str, Any]]:
        """Config changes to suggest when a run does not fit, keyed by the flags that make them."""
        return {}

    def with_changes(self, changes: Mapping[str, Any]) -> Self:
        """A copy with one of the `memory_saving_changes`, for the planner to measure it."""
        other = copy.copy(self)
        other.config = override(self.config, changes)
        return other


class CorpusPhase(Phase[SampleT], Generic[SampleT, ModelT, ConfigT]):
    """A phase whose batches and validation samples come from the clips of a corpus."""

    # Whether clips of about one length share a batch, which saves padding.
    buckets_by_length = False
    # With fewer validation clips than this, they are used again with other random numbers.
    min_validation_samples = 1

    def __init__(self, model: ModelT, config: ConfigT, corpus: Corpus, seed: int) -> None:
        self.model, self.config, self.corpus, self.seed = model, config, corpus, seed
        self.weights: nn.Module = model
        self.batch_size = config.batch

    @abstractmethod
    def sample(self, example: Example, key: SampleKey) -> SampleT:
        """Load one clip, on the host. All that is random about it must derive from `key`."""

    def batch(self, step: int) -> list[SampleT]:
        examples = self.corpus.training
        place = len(examples), self.batch_size, self.seed, step
        if self.buckets_by_length:
            indices = batch_by_length(*place, lambda index: examples[index].clip.seconds)
        else:
            indices = batch_indices(*place)
        # The slot is in the key because a small corpus can put one clip in a batch twice.
        return [self.sample(examples[i], (self.seed, step, slot)) for slot, i in enumerate(indices)]

    def validation_size(self) -> int:
        return max(len(self.corpus.validation), self.min_validation_samples)

    def validation_sample(self, index: int) -> SampleT:
        examples = self.corpus.validation
        return self.sample(examples[index % len(examples)], self.validation_key(index))

    def validation_key(self, index: int) -> SampleKey:
        """The key of a validation sample. A resumed run's scores compare only while it stays."""
        return "validation", index
