"""Caches the features of a corpus for a base without an aligner."""

from collections import defaultdict
from statistics import median

from torch import Tensor

from leantts.adaptation.alignment import WarpAligner
from leantts.audio.io import read_audio, resample
from leantts.audio.mel import SAMPLE_RATE
from leantts.audio.waveform import speech_level
from leantts.data.dataset import Clip, Dataset
from leantts.data.features import Features
from leantts.data.sampler import interleave_speakers
from leantts.models.styletts2.card import Model
from leantts.recipes.styletts2.features import FeatureExtractor

# A voice is as loud as its recordings, short of being hard to hear or clipping.
_QUIETEST_DB, _LOUDEST_DB = -29, -18
_CLIPS_BEHIND_LEVEL = 15


class WarpExtractor(FeatureExtractor):
    """Features with durations from `WarpAligner`. The base speaks the transcripts in `style`."""

    def __init__(self, base: Model, style: Tensor, dataset: Dataset) -> None:
        weights = (style, *base.network.state_dict().values())
        super().__init__(base.card, dataset.language, "warp-1", weights)
        self._aligner = WarpAligner(base, style)
        self._clips_of = defaultdict(list)
        for clip in interleave_speakers(dataset.clips):
            self._clips_of[clip.speaker].append(clip)
        self._levels: dict[str, int] = {}

    def context(self, clip: Clip) -> object:
        # Earlier releases cached the features of denoised clips without their environment.
        return (self._level(clip), "environment") if clip.original else self._level(clip)

    def _level(self, clip: Clip) -> int:
        """The speaker's usual level, in dB. All their clips are brought to it."""
        if clip.speaker not in self._levels:
            sample = self._clips_of[clip.speaker][:_CLIPS_BEHIND_LEVEL]
            usual = median(speech_level(*read_audio(each.audio)) for each in sample)
            self._levels[clip.speaker] = min(max(round(usual), _QUIETEST_DB), _LOUDEST_DB)
        return self._levels[clip.speaker]

    def compute(self, clip: Clip, tokens: Tensor) -> Features:
        samples, rate = read_audio(clip.audio)
        samples, bandwidth = resample(samples, rate, SAMPLE_RATE), min(rate, SAMPLE_RATE) / 2
        original = resample(*read_audio(clip.original), SAMPLE_RATE) if clip.original else None
        return self._aligner.features(samples, tokens, self._level(clip), bandwidth, original)
