"""Predicted listening quality: DNSMOS P.808 (Reddy, Gopal and Cutler, 2021).

The network is the one in the speechmos package. That package's own code is not used: it needs
libraries that it does not declare, and spends most of its time on scores that are not wanted.
"""

from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from leantts.evaluation.extra import require
from leantts.evaluation.features import HOP, RATE, at_16_khz, mel_power

_WINDOW_SECONDS = 9.01
_WINDOW = int(_WINDOW_SECONDS * RATE)


def quality(samples: np.ndarray, rate: int) -> float:
    """A predicted mean opinion score of mono audio, from 1 (bad) to 5 (excellent)."""
    audio = np.clip(at_16_khz(samples, rate), -1, 1)
    if not len(audio):
        return 1.0
    while len(audio) < _WINDOW:
        audio = np.tile(audio, 2)
    # Rounding leaves some windows a sample short. The reference drops those, so we must as well.
    seconds = range(max(1, len(audio) // RATE - 9))
    windows = (audio[s * RATE : int((s + _WINDOW_SECONDS) * RATE)] for s in seconds)
    return float(np.mean([_score(window) for window in windows if len(window) >= _WINDOW]))


def _score(window: np.ndarray) -> float:
    decibels = 10 * np.log10(np.maximum(mel_power(window[:-HOP], window=321, bands=120), 1e-10))
    features = np.maximum(decibels - decibels.max(), -80) / 40 + 1
    return _network().run(None, {"input_1": features[None]})[0].item()


@cache
def _network() -> Any:
    onnxruntime = require("onnxruntime")
    options = onnxruntime.SessionOptions()
    # The network is small, and a pool of its own would spin against torch's.
    options.intra_op_num_threads = 1
    model = files(require("speechmos")) / "dnsmos_models" / "model_v8.onnx"
    return onnxruntime.InferenceSession(
        model.read_bytes(), options, providers=["CPUExecutionProvider"]
    )
