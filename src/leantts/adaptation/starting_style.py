"""Where the search for a speaker's style starts."""

import json
from importlib.resources import files

import numpy as np
import torch
from torch import Tensor

from leantts.audio.pitch import track_pitch

# The row of a Kokoro voice for a sentence of ordinary length.
TYPICAL_PHONEMES = 90
_LOW_HZ = 160


def is_low(samples: np.ndarray) -> bool:
    """Whether speech at 24 kHz has the median pitch of a man's."""
    pitch, voiced = track_pitch(samples)
    return bool(voiced.any() and np.median(pitch[voiced]) < _LOW_HZ)


def low_style() -> Tensor:
    """The mean of Kokoro's English male voices (hexgrad, Apache-2.0)."""
    return torch.tensor(json.loads(files(__package__).joinpath("low_start.json").read_bytes()))
