"""A prepared dataset: checked clips and their text, for any model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

DEFAULT_SPEAKER = "default"


@dataclass(frozen=True)
class Clip:
    id: str
    audio: Path
    text: str
    speaker: str
    seconds: float
    phonemized: bool


@dataclass(frozen=True)
class Dataset:
    clips: Sequence[Clip]
    language: str
