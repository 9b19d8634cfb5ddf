"""Decodes a sentence in chunks, to start its audio sooner and to bound its memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby

import numpy as np
import torch
from torch import Tensor

from leantts.audio.mel import FRAME, PAUSE_DEPTH, SAMPLE_RATE, frame_energy, model_mel
from leantts.audio.waveform import fade_ends
from leantts.errors import LeanTTSError
from leantts.models.styletts2.model import Prosody, StyleTTS2
from leantts.models.styletts2.post_filter import apply_post_filter
from leantts.runtime.rng import KeyedRNG

# In aligner frames of 25 ms. The closure of a stop consonant is shorter.
_SHORTEST_PAUSE = 5
# The vocoder normalises what it is given, and would amplify a piece that is mostly silence.
_LEAST_SPEECH = 12
# A chunk with less would be played before the rest is ready.
_LEAST_SPEECH_BEFORE_PAUSE = 30
# A shorter sentence is soon ready anyway.
_LEAST_SPEECH_TO_CUT = 60
# The first chunk's share of its sentence. The rest is then ready before that has been played.
_OPENING_SHARE = 0.3
# A pause is the better place, and worth waiting for until this share.
_LATEST_PAUSE = 0.5
# The frames beyond the cut that each side is decoded with.
_CONTEXT = 3
# As the logarithm of an amplitude: 4 dB.
_LARGEST_CORRECTION = 0.46
# 30 s, which the longest sentences stay under at their normal speed.
_LONGEST_WHOLE = 1200
_LONGEST_PART = 600


def opening_cut(prosody: Prosody, word_starts: Sequence[int]) -> int | None:
    """The frame at which to end a reading's first chunk, or None if the sentence is too short.

    It is the middle of a pause if one comes early, or else one of the frames `word_starts`.
    """
    energy = _energy(prosody)
    loud = (energy > energy.max() - PAUSE_DEPTH).tolist()
    spoken = list(accumulate(loud, initial=0))
    if spoken[-1] < _LEAST_SPEECH_TO_CUT:
        return None

    def has_speech_on_both_sides(cut: int) -> bool:
        return cut < len(loud) and min(spoken[cut], spoken[-1] - spoken[cut]) >= _LEAST_SPEECH

    pauses, start = [], 0
    for is_loud, run in groupby(loud):
        frames = len(list(run))
        if not is_loud and frames >= _SHORTEST_PAUSE:
            pauses.append(start + frames // 2)
        start += frames
    aim, latest = _OPENING_SHARE * len(loud), _LATEST_PAUSE * len(loud)
    early = [cut for cut in pauses if cut <= latest and spoken[cut] >= _LEAST_SPEECH_BEFORE_PAUSE]
    others = sorted([*pauses, *word_starts], key=lambda cut: abs(cut - aim))
    return next(filter(has_speech_on_both_sides, [*early, *others]), None)


def split_if_long(prosody: Prosody, limit: int = _LONGEST_WHOLE) -> list[Prosody]:
    """Split a prosody of over `limit` frames at quiet frames, into parts of 5 to 15 s.

    The decoder's memory and time grow with the frames, which a low speed multiplies.
    """
    energy = _energy(prosody)
    if len(energy) <= limit:
        return [prosody]
    third = len(energy) // 3
    halves = _halves(prosody, third + int(energy[third:-third].argmin()))
    return [part for half in halves for part in split_if_long(half, _LONGEST_PART)]


def _energy(prosody: Prosody) -> Tensor:
    return prosody.energy.view(-1, 2).amax(1)


def _halves(prosody: Prosody, cut: int) -> list[Prosody]:
    return [
        replace(
            prosody,
            text=prosody.text[..., start:end],
            pitch=prosody.pitch[..., 2 * start : 2 * end],
            energy=prosody.energy[..., 2 * start : 2 * end],
        )
        for start, end in ((0, cut), (cut, prosody.text.shape[-1]))
    ]


@dataclass(frozen=True)
class ChunkDecoder:
    """Turns prosody into samples. `trim` of them are dropped from the end of each waveform."""

    network: StyleTTS2
    trim: int
    post_filter: Tensor | None = None

    @torch.no_grad()
    def chunks(
        self, prosody: Prosody, style: Tensor, rng: KeyedRNG, word_starts: Sequence[int] | None
    ) -> Iterator[tuple[np.ndarray, int]]:
        """Each chunk's samples, and the frame at which it ends.

        With the frames `word_starts`, the first chunk is a short one, so that audio starts sooner.
        """
        start = 0
        for part in split_if_long(prosody):
            cut = None if start or word_starts is None else opening_cut(part, word_starts)
            end = start + part.text.shape[-1]
            if cut is None:
                yield self._finish(self.network.decode(part, style, rng, self.post_filter)), end
            else:
                yield from zip(self._in_two(part, style, rng, cut), (cut, end), strict=True)
            start = end

    def _in_two(
        self, prosody: Prosody, style: Tensor, rng: KeyedRNG, cut: int
    ) -> Iterator[np.ndarray]:
        """Only the vocoder runs on each part. They share an excitation, so their phases meet."""
        decoder, acoustic = self.network.decoder, style.chunk(2)[0][None]
        features = decoder.trunk(prosody.text, prosody.pitch, prosody.energy, acoustic)
        excitation = decoder.excitation(prosody.pitch, rng)

        def vocode(start: int, end: int) -> tuple[Tensor, Tensor]:
            """The waveform, and the logarithm of its power over the power that was predicted."""
            source = decoder.vocoder.analyse(excitation[:, FRAME * start : FRAME * end])
            part = features[..., 2 * start : 2 * end]
            wave = decoder.vocoder(part, source, acoustic)
            wave = apply_post_filter(wave, part, self.post_filter)[0]
            energy = frame_energy(model_mel(wave)[:, :-1])
            return wave, energy.logsumexp(0) - prosody.energy[0, 2 * start : 2 * end].logsumexp(0)

        wave, first_excess = vocode(0, cut + _CONTEXT)
        first = self._finish(wave)
        overlap = first[FRAME * cut : FRAME * (cut + 1)]
        yield first[: FRAME * cut]
        wave, excess = vocode(cut - _CONTEXT, prosody.text.shape[-1])
        # The vocoder's norms give each part a level of its own.
        gain = ((first_excess - excess) / 2).clamp(-_LARGEST_CORRECTION, _LARGEST_CORRECTION).exp()
        second = self._finish(gain * wave)[FRAME * _CONTEXT :]
        second[:FRAME] += (overlap - second[:FRAME]) * np.linspace(1, 0, FRAME)
        yield second

    def _finish(self, wave: Tensor) -> np.ndarray:
        wave = wave[: len(wave) - self.trim]
        if not wave.isfinite().all():
            raise LeanTTSError(
                "This model's output is not finite. Use an earlier checkpoint of it."
            )
        # A sentence that would clip is turned down as a whole, which does not distort it.
        wave = wave / wave.abs().max().clamp(min=1)
        return fade_ends(wave.cpu().numpy(), SAMPLE_RATE)
