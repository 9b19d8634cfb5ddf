"""Caches the features of a corpus for a base without an aligner."""

from collections import defaultdict
from statistics import median

from torch import Tensor

from leantts.adaptation.alignment import WarpAligner
from leantts.audio.io import read_audio, resample
from leantts.audio.mel import SAMPLE_RATE
from leantts.audio.quality import measure
from leantts.audio.waveform import speech_level
from leantts.data.dataset import Clip, Dataset
from leantts.data.denoising import SURE_SECONDS, qualities_of
from leantts.data.features import Features
from leantts.data.sampler import interleave_speakers
from leantts.models.styletts2.card import Model
from leantts.recipes.styletts2.features import FeatureExtractor

# A voice is as loud as its recordings, short of being hard to hear or clipping.
_QUIETEST_DB, _LOUDEST_DB = -29, -18
_CLIPS_BEHIND_USUAL = 15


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
        self._rooms: dict[str, float] = {}

    def context(self, clip: Clip) -> object:
        return (self._level(clip), self._room(clip)) if clip.original else self._level(clip)

    def _level(self, clip: Clip) -> int:
        """The speaker's usual level, in dB. All their clips are brought to it."""
        if clip.speaker not in self._levels:
            sample = self._clips_of[clip.speaker][:_CLIPS_BEHIND_USUAL]
            usual = median(speech_level(*read_audio(each.audio)) for each in sample)
            self._levels[clip.speaker] = min(max(round(usual), _QUIETEST_DB), _LOUDEST_DB)
        return self._levels[clip.speaker]

    def _room(self, clip: Clip) -> float:
        """The usual reverberation time of the speaker's denoised clips."""
        if clip.speaker not in self._rooms:
            originals = [each.original for each in self._clips_of[clip.speaker] if each.original]
            qualities = qualities_of(originals[:_CLIPS_BEHIND_USUAL]).values()
            times = [quality.reverberation_seconds for quality in qualities]
            self._rooms[clip.speaker] = round(median([t for t in times if t] or [0]), 2)
        return self._rooms[clip.speaker]

    def compute(self, clip: Clip, tokens: Tensor) -> Features:
        samples, rate = read_audio(clip.audio)
        samples, bandwidth = resample(samples, rate, SAMPLE_RATE), min(rate, SAMPLE_RATE) / 2
        if clip.original is None:
            return self._aligner.features(samples, tokens, self._level(clip), bandwidth)
        recording = read_audio(clip.original)
        original = resample(*recording, SAMPLE_RATE)
        own = measure(*recording).reverberation_seconds if clip.seconds >= SURE_SECONDS else None
        return self._aligner.features(
            samples, tokens, self._level(clip), bandwidth, original, own or self._room(clip)
        )
