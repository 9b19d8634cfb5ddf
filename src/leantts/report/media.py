"""Sound and pictures, small enough to lie inside the page."""

import base64
import io
import struct
import zlib

import numpy as np
import soundfile
import torch
from torch import Tensor

from leantts.audio.io import resample
from leantts.audio.mel import SAMPLE_RATE, log_mel
from leantts.report.records import Sample

_FFT, _HOP, _BANDS = 1024, 256, 80
# Fixed, so that the pictures of two checkpoints can be compared.
_QUIETEST, _LOUDEST = -1.7, 2.6
_SHADES = 32
# From dark to light, in steadily rising brightness.
_COLOURS = np.array([(8, 8, 28), (70, 20, 110), (180, 55, 95), (245, 140, 50), (252, 250, 190)])


def sample_of(text: str, wave: np.ndarray, rate: int, alignment: Tensor | None = None) -> Sample:
    """`alignment` has shape (tokens, frames)."""
    wave = resample(wave, rate, SAMPLE_RATE)
    wave = np.pad(wave / max(1.0, np.abs(wave).max()), (0, max(0, _FFT - len(wave))))
    mel = log_mel(torch.from_numpy(wave), _FFT, _HOP, _FFT, _BANDS, SAMPLE_RATE / 2)
    encoded = io.BytesIO()
    soundfile.write(
        encoded, wave, SAMPLE_RATE, format="MP3", bitrate_mode="CONSTANT", compression_level=0.4
    )
    return Sample(
        text=text,
        seconds=round(len(wave) / SAMPLE_RATE, 2),
        audio=base64.b64encode(encoded.getvalue()).decode(),
        spectrogram=picture(mel, _QUIETEST, _LOUDEST),
        alignment=None if alignment is None else alignment_picture(alignment),
    )


def alignment_picture(alignment: Tensor) -> str:
    return picture(alignment, 0, max(float(alignment.max()), 1e-6))


def picture(values: Tensor, low: float, high: float) -> str:
    """A PNG in base64, a pixel for each value, with the first row at the bottom."""
    shares = ((values.float().flip(0) - low) / (high - low)).nan_to_num().clamp(0, 1).numpy()
    pixels = np.rint(shares * (_SHADES - 1)).astype(np.uint8)
    places = np.linspace(0, len(_COLOURS) - 1, _SHADES)
    palette = [np.interp(places, range(len(_COLOURS)), channel) for channel in _COLOURS.T]
    height, width = pixels.shape
    chunks = {
        # Eight bits a pixel, which index a palette. Each row starts with its filter, none.
        b"IHDR": struct.pack(">IIBBBBB", width, height, 8, 3, 0, 0, 0),
        b"PLTE": np.stack(palette, axis=1).astype(np.uint8).tobytes(),
        b"IDAT": zlib.compress(np.pad(pixels, ((0, 0), (1, 0))).tobytes()),
        b"IEND": b"",
    }
    content = b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks.items()
    )
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + content).decode()
