"""Whether speech sounds like a speaker, by Resemblyzer's encoder (GE2E; Wan et al., 2018)."""

from collections.abc import Iterable
from functools import cache

import numpy as np
import torch
from torch import nn
from torch.nn.functional import normalize

from leantts.errors import LeanTTSError
from leantts.evaluation.encoder_weights import encoder_weights
from leantts.evaluation.extra import require
from leantts.evaluation.features import HOP, RATE, at_16_khz, mel_power

# Every figure here is Resemblyzer's, so that scores can be compared with published ones.
_BANDS = 40
_WIDTH = 256
_LEAST_RMS = 10 ** (-30 / 20)
_VAD_SAMPLES = 480
_SPAN_FRAMES = 160
_STRIDE_FRAMES = 77
_LEAST_LAST_SPAN = 0.75


class Likeness:
    """The cosine between a clip and the centroid of a speaker's recordings, from 0 to 1.

    Recordings and clips are mono samples with their rate. A clip without speech scores 0.
    """

    def __init__(self, recordings: Iterable[tuple[np.ndarray, int]]) -> None:
        self._embeddings = [e for e in (embed(*each) for each in recordings) if e.any()]
        if not self._embeddings:
            raise LeanTTSError(
                "No speech was found in the speaker's recordings, so likeness cannot be "
                "measured. Check that they are not silent."
            )
        self._total = torch.stack(self._embeddings).sum(0)

    def __call__(self, samples: np.ndarray, rate: int) -> float:
        return float(embed(samples, rate) @ normalize(self._total, dim=0))

    def ceiling(self) -> float | None:
        """The mean likeness of each recording to the others; None if there is only one."""
        if len(self._embeddings) < 2:
            return None
        return float(np.mean([e @ normalize(self._total - e, dim=0) for e in self._embeddings]))


def embed(samples: np.ndarray, rate: int) -> torch.Tensor:
    """A unit vector of shape (256,) for the voice in a clip; zeros if it holds no speech."""
    speech = _speech(at_16_khz(samples, rate))
    if not len(speech):
        return torch.zeros(_WIDTH)
    frames = len(speech) // HOP + 1
    starts = list(range(0, max(1, frames - _SPAN_FRAMES + _STRIDE_FRAMES + 1), _STRIDE_FRAMES))
    if len(starts) > 1 and len(speech) / HOP - starts[-1] < _LEAST_LAST_SPAN * _SPAN_FRAMES:
        starts.pop()
    mel = mel_power(np.pad(speech, (0, _SPAN_FRAMES * HOP)), window=400, bands=_BANDS)
    spans = np.stack([mel[start : start + _SPAN_FRAMES] for start in starts])
    with torch.no_grad():
        return normalize(_encoder()(torch.from_numpy(spans)).mean(0), dim=0)


def _speech(audio: np.ndarray) -> np.ndarray:
    """`audio`, raised to -30 dBFS if it is quieter, with its long pauses cut short."""
    blocks = len(audio) // _VAD_SAMPLES
    if not blocks or not audio.any():
        return audio[:0]
    gain = max(1.0, _LEAST_RMS / float(np.sqrt(np.mean(np.square(audio, dtype=np.float64)))))
    pieces = gain * audio[: blocks * _VAD_SAMPLES].reshape(blocks, _VAD_SAMPLES)
    detector = require("webrtcvad").Vad(3)
    pcm = np.round(np.clip(pieces, -1, 1) * 32767).astype(np.int16)
    voiced = [detector.is_speech(piece.tobytes(), RATE) for piece in pcm]
    # Keep the blocks where most of eight neighbours are voiced, and three more on each side.
    mostly_voiced = np.convolve(voiced, np.ones(8))[4 : 4 + blocks] > 4
    kept = np.convolve(mostly_voiced, np.ones(7))[3 : 3 + blocks] > 0
    return pieces[kept].ravel()


class _Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(_BANDS, _WIDTH, num_layers=3, batch_first=True)
        self.linear = nn.Linear(_WIDTH, _WIDTH)

    def forward(self, spans: torch.Tensor) -> torch.Tensor:
        """Mel power (spans, frames, bands) to unit vectors (spans, width)."""
        return normalize(self.linear(self.lstm(spans)[0][:, -1]).relu(), dim=1)


@cache
def _encoder() -> _Encoder:
    encoder = _Encoder()
    encoder.load_state_dict(encoder_weights())
    return encoder.eval()
