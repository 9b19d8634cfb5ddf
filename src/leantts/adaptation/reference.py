"""Reads the recording that `--like` names, and checks that a voice can be cloned from it."""

import logging
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from leantts.audio.denoise import denoise
from leantts.audio.io import AudioError, read_audio, resample
from leantts.audio.mel import SAMPLE_RATE
from leantts.audio.quality import measure
from leantts.audio.spectra import moving_mean
from leantts.data.ingest.other_speakers import has_two_voices

logger = logging.getLogger(__name__)

# The original's notebooks trim a reference with these three.
_WINDOW, _STRIDE, _RANGE_DB = 2048, 512, 30
_SILENT_RMS = 1e-4
# More adds time and memory, and little else.
_USED_SECONDS = 30
_LONGEST_FILE_SECONDS = 3600
# What is left of a clip of 3 s without its pauses.
_LEAST_SECONDS = 1.5
# On each side of a sound: 0.3 s.
_KEPT_WINDOWS = 14
# A piece must fit the text encoders, and bounds the memory.
_LONGEST_PIECE_SECONDS = 12


def read_reference(path: Path) -> np.ndarray:
    """For style encoders: the first 30 s of a recording, without the silence at its ends."""
    samples, power = _read(path)
    loud = np.flatnonzero(power > power.max() * 10 ** (-_RANGE_DB / 10))
    return samples[loud[0] * _STRIDE : (loud[-1] + 1) * _STRIDE][: _USED_SECONDS * SAMPLE_RATE]


def read_speech(path: Path) -> np.ndarray:
    """For cloning: the first 30 s of a recording, once its pauses have been shortened."""
    samples, power = _read(path)
    # Not from the loudest window, which may be a knock on the microphone.
    usual = np.quantile(power[power >= _SILENT_RMS**2], 0.95)
    loud = power > usual * 10 ** (-_RANGE_DB / 10)
    if (seconds := loud.sum() * _STRIDE / SAMPLE_RATE) < _LEAST_SECONDS:
        raise AudioError(
            path, f"is too short: it has {seconds:.1f} s of sound. Give 3 to 30 s of speech"
        )
    kept = sliding_window_view(np.pad(loud, _KEPT_WINDOWS), 2 * _KEPT_WINDOWS + 1).any(axis=1)
    return samples[kept.repeat(_STRIDE)[: len(samples)]][: _USED_SECONDS * SAMPLE_RATE]


def _read(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """A recording at 24 kHz, and its power in each window."""
    samples, rate = read_audio(path, max_seconds=_LONGEST_FILE_SECONDS)
    samples = resample(samples, rate, SAMPLE_RATE)
    power = _power(samples)
    if power.max() < _SILENT_RMS**2:
        raise AudioError(path, "is silent. Give a recording of a few seconds of speech")
    return samples, power


def clean_pieces(samples: np.ndarray, path: Path) -> tuple[list[np.ndarray], float]:
    """Speech, denoised if it is noisy and cut at its quietest points, and its bandwidth."""
    quality = measure(samples, SAMPLE_RATE)
    if (quality.excess or 0) > 0:
        logger.info("%s is noisy or reverberant, so a denoised copy is used.", path)
        samples = denoise(samples, SAMPLE_RATE)
    return _split(samples), quality.bandwidth_hz


def warn_of_second_voice(samples: np.ndarray, path: Path) -> None:
    """Only a warning, since one person who acts two parts sounds like two."""
    if has_two_voices(samples, SAMPLE_RATE):
        logger.warning(
            "Two people seem to speak in %s, so the voice will be like neither. "
            "Cut it down to one of them.",
            path,
        )


def _power(samples: np.ndarray) -> np.ndarray:
    squares = np.pad(np.square(samples), _WINDOW // 2)
    return sliding_window_view(squares, _WINDOW)[::_STRIDE].mean(axis=1)


def _split(samples: np.ndarray) -> list[np.ndarray]:
    if len(samples) <= _LONGEST_PIECE_SECONDS * SAMPLE_RATE:
        return [samples]
    power = moving_mean(_power(samples), 5)
    third = len(power) // 3
    cut = _STRIDE * (third + int(power[third:-third].argmin()))
    return [*_split(samples[:cut]), *_split(samples[cut:])]
