"""Computes and caches the features of each clip for StyleTTS 2."""

import zlib
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from leantts.audio.io import read_audio, resample
from leantts.audio.mel import FRAME, HOP, SAMPLE_RATE, frame_energy, model_mel
from leantts.audio.pitch import track_pitch
from leantts.data.dataset import Clip, Dataset
from leantts.data.features import Features
from leantts.errors import MismatchError
from leantts.models.styletts2.card import Card
from leantts.models.styletts2.model import BOUNDARY_TOKEN
from leantts.models.styletts2.pitch_extractor import PitchExtractor
from leantts.recipes.corpus import FeatureCache
from leantts.recipes.source import PLACEHOLDER_TOKENS, PlaceholderDataset
from leantts.recipes.styletts2.config import frames_in
from leantts.recipes.styletts2.model import TrainableStyleTTS2
from leantts.runtime.rng import seed_of
from leantts.store.cache import cache_folder, ensure_cached
from leantts.text.phonemes import phonemize, respell
from leantts.text.pronouncing import pronounce
from leantts.text.symbols import SymbolTable

MARGIN_SAMPLES = 5000
# The most tokens are looked for among this many of the longest transcripts.
_LONGEST_TEXTS_SPELT = 50
# Shorter clips are filled up with silence, so that a crop of them still suits the style encoders.
_FEWEST_FRAMES = 41


def phonemes_of(clip: Clip, language: str, card: Card) -> str:
    """The clip's transcript in the model's alphabet."""
    if clip.reading:
        return pronounce(clip.reading, language, card.text.alphabet)
    spell = respell if clip.phonemized else phonemize
    return spell(clip.text, language, card.text.alphabet)


def features_folder(method: str, weights: Iterable[Tensor]) -> Path:
    """The cache's folder for the features that `method` computes with these `weights`."""
    checksum = 0
    for tensor in weights:
        checksum = zlib.crc32(tensor.detach().cpu().contiguous().numpy().data, checksum)
    return cache_folder("features") / f"{method}-{checksum:08x}"


class FeatureExtractor(FeatureCache):
    """Caches `Features` for one base. Use it before training changes the base's weights.

    `method` names the way they are computed: change it whenever they would come out differently.
    `weights` are the tensors that they depend on.
    """

    def __init__(self, card: Card, language: str, method: str, weights: Iterable[Tensor]) -> None:
        super().__init__()
        self._card = card
        self._language = language
        self._symbols = SymbolTable(card.symbols)
        self._folder = features_folder(method, weights)

    @abstractmethod
    def compute(self, clip: Clip, tokens: Tensor) -> Features:
        """The clip's features. Raises `MismatchError` for a clip that cannot be used."""

    def context(self, clip: Clip) -> object:
        """Whatever else the clip's features depend on, as a part of the cache's key."""
        return None

    def find_or_compute(self, clip: Clip) -> Path:
        phonemes = phonemes_of(clip, self._language, self._card)
        self.unknown_symbols += self._symbols.unknown(phonemes)
        ids = self._symbols.encode(phonemes)
        limit = self._card.architecture.bert.max_tokens - 2
        if not 0 < len(ids) <= limit:
            raise MismatchError(f"it has {len(ids)} phonemes, and the model takes 1 to {limit}")
        path = self._folder / f"{seed_of(clip.id, ids, self.context(clip)):016x}.safetensors"
        tokens = torch.tensor([BOUNDARY_TOKEN, *ids, BOUNDARY_TOKEN])
        return ensure_cached(path, lambda: self.compute(clip, tokens).save(path))


class PlainExtractor(FeatureExtractor):
    """Features as the published recipes define them, without durations: the aligner finds those.

    Pitch comes from `pitch_extractor`, or without one from SwiftF0.
    """

    def __init__(self, card: Card, language: str, pitch_extractor: PitchExtractor | None) -> None:
        weights = {} if pitch_extractor is None else pitch_extractor.state_dict()
        super().__init__(card, language, "plain-1", weights.values())
        self._pitch_extractor = pitch_extractor

    @classmethod
    def of(cls, model: TrainableStyleTTS2, language: str) -> "PlainExtractor":
        """With the model's own pitch extractor, if that is trained."""
        trained = model.card.has_trained("pitch_extractor")
        return cls(model.card, language, model.support.pitch_extractor if trained else None)

    @torch.no_grad()
    def compute(self, clip: Clip, tokens: Tensor) -> Features:
        samples, rate = read_audio(clip.audio)
        samples = np.pad(resample(samples, rate, SAMPLE_RATE), MARGIN_SAMPLES)
        frames = (len(samples) // HOP + 1) // 2
        if len(tokens) > frames:
            raise MismatchError("the transcript is much too long for the recording")
        length = FRAME * max(frames, _FEWEST_FRAMES)
        samples = np.pad(samples[:length], (0, max(0, length - len(samples))))
        wave = torch.from_numpy(samples)
        mel = model_mel(wave)[:, :-1]
        if self._pitch_extractor is None:
            bridged, voiced = track_pitch(samples)
            pitch = torch.from_numpy(bridged * voiced)
        else:
            device = next(self._pitch_extractor.parameters()).device
            pitch = self._pitch_extractor(mel[None].to(device))[0].cpu()
        return Features(
            wave=wave,
            tokens=tokens,
            durations=torch.zeros(0, dtype=torch.long),
            pitch=pitch,
            energy=frame_energy(mel),
            bandwidth=torch.tensor(min(rate, SAMPLE_RATE) / 2),
        )


def largest_features(dataset: Dataset, card: Card) -> Features:
    """A clip of noise as long as the longest recording and the longest transcript together."""
    clips = dataset.with_held_out()
    seconds = max(clip.seconds for clip in clips)
    frames, tokens = frames_in(seconds), PLACEHOLDER_TOKENS
    if not isinstance(dataset, PlaceholderDataset):
        # The extra second covers the margins of silence that a clip is given.
        frames = int((seconds + 1) * SAMPLE_RATE / FRAME)
        wordiest = sorted(clips, key=lambda clip: len(clip.text))[-_LONGEST_TEXTS_SPELT:]
        tokens = 2 + max(len(phonemes_of(clip, dataset.language, card)) for clip in wordiest)
    blank = Features.blank(frames, min(tokens, frames, card.architecture.bert.max_tokens))
    noise = torch.randn(blank.wave.shape, generator=torch.Generator().manual_seed(0))
    return replace(blank, wave=0.05 * noise, pitch=blank.pitch + 150)
