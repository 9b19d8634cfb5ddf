"""What a recipe hands over to be run."""

from abc import ABC, abstractmethod
from collections import Counter

from leantts.audio.mel import FRAME, SAMPLE_RATE
from leantts.catalog.card import Card
from leantts.config import Settings
from leantts.data.dataset import Dataset
from leantts.data.features import Features
from leantts.recipes.corpus import Corpus
from leantts.recipes.extraction import Extractor, phonemes_of
from leantts.recipes.learner import Learner
from leantts.training.phase import Phase

_LONGEST_TEXTS_SPELT = 50


class Course(ABC):
    """A recipe applied to a base and a dataset."""

    name: str
    settings: Settings
    batch_size: int
    learner: Learner
    dataset: Dataset

    @abstractmethod
    def phases(self, learner: Learner, corpus: Corpus) -> list[Phase]:
        """For `self.learner`, or for its shadow with an empty corpus."""

    @abstractmethod
    def extractor(self) -> Extractor:
        """Called once the learner is on its device."""

    @abstractmethod
    def default_steps(self) -> int:
        """The length of a run that is given none."""


def speakers_of(dataset: Dataset) -> list[str]:
    """The one with the most clips comes first, and becomes the default voice."""
    return [name for name, _ in Counter(clip.speaker for clip in dataset.clips).most_common()]


def largest_features(dataset: Dataset, card: Card) -> Features:
    """A blank clip as long as the longest recording and the longest transcript together."""
    # The extra second covers the margins of silence that a clip is given.
    frames = int((max(clip.seconds for clip in dataset.clips) + 1) * SAMPLE_RATE / FRAME)
    wordiest = sorted(dataset.clips, key=lambda clip: len(clip.text))[-_LONGEST_TEXTS_SPELT:]
    tokens = 2 + max(len(phonemes_of(clip, dataset.language, card)) for clip in wordiest)
    return Features.blank(frames, min(tokens, frames, card.architecture.bert.max_tokens))
