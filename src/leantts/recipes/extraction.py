"""Computing a clip's features for a base, once."""

import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from leantts.audio.io import read_audio, resample
from leantts.audio.mel import FRAME, SAMPLE_RATE, frame_energy, model_mel
from leantts.audio.pitch import track_pitch
from leantts.audio.shaping import standardize
from leantts.catalog.folder import Model
from leantts.data.dataset import Clip
from leantts.data.features import Features
from leantts.models.styletts2.model import BOUNDARY_TOKEN
from leantts.recipes.alignment import MismatchError, WarpAligner
from leantts.runtime.draws import seed_of
from leantts.store.cache import cache_folder
from leantts.text.phonemes import phonemize, respell
from leantts.text.symbols import SymbolTable

# Raise it whenever features would come out differently, so that old ones are not used.
_METHOD = 1
# Below this energy Kokoro's own pitch curves are zero.
_QUIETEST_VOICED = -2.0


def _fingerprint(base: Model, style: Tensor) -> int:
    checksum = 0
    for tensor in (style, *base.network.state_dict().values()):
        checksum = zlib.crc32(tensor.detach().cpu().contiguous().numpy().data, checksum)
    return checksum


class Extractor:
    """Features for one base. Use it before training changes the base's weights."""

    def __init__(self, base: Model, style: Tensor, language: str) -> None:
        self._card = base.card
        self._language = language
        self._symbols = SymbolTable(base.card.symbols)
        self._aligner = WarpAligner(base, style)
        self._folder = cache_folder("features") / f"{_METHOD}-{_fingerprint(base, style):08x}"
        self.unknown_symbols: Counter[str] = Counter()

    def features_file(self, clip: Clip) -> Path:
        """Where the clip's `Features` are, computed now if they are not in the cache."""
        spell = respell if clip.phonemized else phonemize
        phonemes = spell(clip.text, self._language, self._card.text.alphabet)
        self.unknown_symbols += self._symbols.unknown(phonemes)
        ids = self._symbols.encode(phonemes)
        path = self._folder / f"{seed_of(clip.id, ids):016x}.safetensors"
        if not path.exists():
            self._compute(clip, ids).save(path)
        return path

    def _compute(self, clip: Clip, ids: list[int]) -> Features:
        limit = self._card.architecture.bert.max_tokens - 2
        if not 0 < len(ids) <= limit:
            raise MismatchError(f"it has {len(ids)} phonemes, and the model takes 1 to {limit}")
        samples, rate = read_audio(clip.audio)
        samples = standardize(resample(samples, rate, SAMPLE_RATE), SAMPLE_RATE)
        samples = samples[: len(samples) // FRAME * FRAME]
        wave = torch.from_numpy(samples)
        mel = model_mel(wave)[:, :-1]
        energy = frame_energy(mel)
        tokens = torch.tensor([BOUNDARY_TOKEN, *ids, BOUNDARY_TOKEN])
        durations, base_voices = self._aligner.align(tokens, mel)
        pitch, heard = track_pitch(samples)
        # The base learnt from curves that run on through most consonants, and a pitch tracker's
        # do not. Following the base there keeps its decoder on familiar input.
        voiced = heard | (base_voices & (energy.numpy() > _QUIETEST_VOICED))
        return Features(
            wave=wave,
            tokens=tokens,
            durations=durations,
            pitch=torch.from_numpy(np.where(voiced, pitch, np.float32(0))),
            energy=energy,
            bandwidth=torch.tensor(min(rate, SAMPLE_RATE) / 2),
        )
