"""The two checkpoints that the authors of StyleTTS 2 published."""

from typing import NamedTuple

from leantts.catalog.card import Base

_TERMS = (
    "StyleTTS 2 pretrained model terms: tell listeners that the speech is synthesized, unless "
    "the speaker has permitted the use of their voice. See https://github.com/yl4579/StyleTTS2"
)


class Published(NamedTuple):
    base: Base
    repo: str
    checkpoint: str
    config: str


PUBLISHED = (
    Published(
        Base(name="libritts", licence=_TERMS),
        "yl4579/StyleTTS2-LibriTTS",
        "Models/LibriTTS/epochs_2nd_00020.pth",
        "Models/LibriTTS/config.yml",
    ),
    Published(
        Base(name="ljspeech", licence=_TERMS),
        "yl4579/StyleTTS2-LJSpeech",
        "Models/LJSpeech/epoch_2nd_00100.pth",
        "Models/LJSpeech/config.yml",
    ),
)
