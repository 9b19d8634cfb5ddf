"""A tiny base model with random weights, and a few made-up recordings to train it on."""

import numpy as np
import soundfile
import torch

from leantts.formats.styletts2.kokoro import KOKORO
from leantts.models.base import Base
from leantts.models.styletts2.card import Card, Model, TextSettings
from leantts.models.styletts2.model import StyleTTS2
from leantts.models.styletts2.sizes import Architecture, BertSizes, DecoderSizes
from leantts.text.symbols import KOKORO_SYMBOLS

SIZES = Architecture(
    hidden=8,
    layers=1,
    style=4,
    max_duration=6,
    bert=BertSizes(embedding=4, hidden=8, heads=2, feed_forward=8, layers=2, max_tokens=128),
    decoder=DecoderSizes(trunk=12, text_skip=2, channels=8, kernels=(3,), dilations=(1,)),
)

# Text, seconds, speaker. The last clip is shorter than any crop.
CLIPS = [
    ("The river runs past the mill.", 2.6, "ann"),
    ("Nobody came to the door.", 2.0, "ann"),
    ("We walked home in the rain at night.", 3.0, "bob"),
    ("Bring a lamp.", 1.4, "bob"),
    ("It is late now.", 1.7, "ann"),
    ("Yes.", 0.5, "ann"),
]


def tiny_model():
    torch.manual_seed(0)
    network = StyleTTS2(SIZES).eval()
    card = Card(
        base=Base(name="tiny", licence="MIT"),
        architecture=SIZES,
        text=TextSettings(alphabet="misaki"),
        symbols=KOKORO_SYMBOLS,
        voices={"plain": (0.1,) * 8, "other": (-0.5, 0.5) * 4},
    )
    return Model(card, network)


def tiny_kokoro():
    """The tiny model, passing for a descendant of Kokoro."""
    model = tiny_model()
    return Model(model.card.model_copy(update={"base": KOKORO}), model.network)


def hum(seconds, hz, rate):
    """A vowel-like tone that swells four times a second."""
    time = np.arange(round(seconds * rate)) / rate
    phase = 2 * np.pi * hz * (time + 0.01 * np.sin(5 * time))
    tone = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 12))
    return (0.1 * tone * (1.1 + np.sin(25 * time))).astype(np.float32)


def write_recordings(folder):
    folder.mkdir(exist_ok=True)
    lines = []
    for number, (text, seconds, speaker) in enumerate(CLIPS):
        hz, rate = (210, 22050) if speaker == "ann" else (110, 16000)
        soundfile.write(folder / f"{number}.wav", hum(seconds, hz + number, rate), rate)
        lines.append(f"{number}.wav|{text}|{speaker}\n")
    (folder / "list.txt").write_text("".join(lines))
    return folder
