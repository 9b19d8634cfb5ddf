"""Checking that an exported model's speech matches that of the PyTorch model."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from leantts.audio.mel import model_mel
from leantts.errors import LeanTTSError
from leantts.models.styletts2.card import Card
from leantts.models.styletts2.inference import InferenceCorrections
from leantts.models.styletts2.model import BOUNDARY_TOKEN, StyleTTS2
from leantts.models.styletts2.voice import Voice
from leantts.runtime.rng import KeyedRNG
from leantts.text.symbols import SymbolTable

# Of two lengths, so that an export that is fixed to one fails.
_SAMPLES = ("jˈɛs, ɪt ɪz.", "ðə ɹˈɪvɚ ɹˈʌnz pˈæst ðə mˈɪl.")
_SPEEDS = (1.0, 1.05, 1.1, 1.15)
# The decoder adds noise, so two of our own renderings differ too. An export may be this many
# times as far from one as the other is, plus an allowance for a decoder that ignores its noise.
_MOST_RATIO = 1.5
_ALLOWANCE_DB = 0.1

# From tokens with a boundary at both ends, and a speed, to a waveform.
Speak = Callable[[Tensor, float], Tensor]


def sample_tokens(card: Card) -> list[Tensor]:
    """The token ids of each test sentence, with a boundary token at both ends."""
    table = SymbolTable(card.symbols)
    return [torch.tensor([BOUNDARY_TOKEN, *table.encode(s), BOUNDARY_TOKEN]) for s in _SAMPLES]


def _distances_db(a: Tensor, b: Tensor) -> Tensor:
    """Two mean absolute differences in dB between the waveforms `a` and `b`, shape (2,).

    The first is between their mel spectrograms. The second is between those spectrograms' means
    over time, in which the decoder's noise cancels.
    """
    # The mel is a quarter of the natural logarithm of power.
    difference = (model_mel(a) - model_mel(b)) * 40 / math.log(10)
    return torch.stack([difference.abs().mean(), difference.mean(-1).abs().mean()])


@torch.no_grad()
def check_speech(
    speak: Speak,
    card: Card,
    network: StyleTTS2,
    voice: Voice,
    corrections: InferenceCorrections,
    *,
    closing_boundary: bool,
) -> str:
    """Raise unless `speak` matches `network` in length and spectrum on the test sentences.

    Returns the spectrogram distance, as a phrase for the export's report.
    """
    style, distances, floors = voice.style_for(1), [], []
    for tokens in sample_tokens(card):
        read = tokens if closing_boundary else tokens[:-1]
        speed = _safest_speed(network.predict_prosody(read, style).raw_durations)
        prosody = corrections.predict_prosody(network, read, style, speed)
        ours, again = (
            network.decode(prosody, style, KeyedRNG((seed,)), voice.post_filter) for seed in (0, 1)
        )
        length = len(ours) - corrections.cut
        theirs = speak(tokens, speed)
        if len(theirs) != length:
            raise _failure(f"has {len(theirs)} samples where leantts makes {length}")
        distances.append(_distances_db(theirs, ours[:length]))
        floors.append(_distances_db(again[:length], ours[:length]))
    distance, floor = torch.stack(distances).mean(0), torch.stack(floors).mean(0)
    findings = [
        f"{far:.2f} dB from leantts's {measure}, where noise alone makes {near:.2f} dB"
        for measure, far, near in zip(
            ("spectrogram", "mean spectrum"), distance, floor, strict=True
        )
    ]
    for finding, near in zip(
        findings, distance <= _MOST_RATIO * floor + _ALLOWANCE_DB, strict=True
    ):
        if not near:
            raise _failure(f"is {finding}")
    return findings[0]


def _safest_speed(frames: Tensor) -> float:
    """The speed at which the predicted durations, `frames`, are furthest from a rounding tie.

    Near a tie, PyTorch and the export could round a duration differently and differ in length.
    """
    return max(_SPEEDS, key=lambda speed: float((frames / speed % 1 - 0.5).abs().min()))


def _failure(finding: str) -> LeanTTSError:
    return LeanTTSError(
        f"The export's speech {finding}, so nothing was written. Check that the model speaks "
        "with leantts say, and install the versions in constraints.txt."
    )
