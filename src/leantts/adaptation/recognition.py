"""A rough transcript of a reference recording, by wav2vec 2.0 (Baevski et al., 2020).

Only its sounds matter, not its words. A CTC model spells what it hears, in any language, and
makes nothing up where nobody speaks.
"""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch

from leantts.audio.io import resample
from leantts.audio.mel import SAMPLE_RATE
from leantts.store.cache import built_in, download_folder, quiet_transformers

RECOGNISER = "facebook/wav2vec2-base-960h"
_RATE = 16000
# In the recogniser's frames of 20 ms. A longer gap between words becomes a comma.
_LONGEST_GAP = 14


def recogniser_folder() -> Path:
    with built_in(RECOGNISER):
        return download_folder(RECOGNISER, ["config.json", "vocab.json", "model.safetensors"])


@torch.no_grad()
def transcribe(pieces: Sequence[np.ndarray]) -> list[str]:
    """The text of each piece of 24 kHz audio, in lower case and with commas at its pauses."""
    from transformers import Wav2Vec2CTCTokenizer, Wav2Vec2ForCTC

    folder = recogniser_folder()
    with quiet_transformers():
        network: Any = Wav2Vec2ForCTC.from_pretrained(folder)
        tokenizer: Any = Wav2Vec2CTCTokenizer(str(folder / "vocab.json"))
    texts = []
    for piece in pieces:
        wave = torch.from_numpy(resample(piece, SAMPLE_RATE, _RATE))
        logits = network(((wave - wave.mean()) / (wave.std() + 1e-7))[None]).logits[0]
        words = tokenizer.decode(logits.argmax(-1), output_word_offsets=True).word_offsets
        gaps = [after["start_offset"] - word["end_offset"] for word, after in pairwise(words)]
        marks = ["," if gap > _LONGEST_GAP else "" for gap in gaps] + ["."] * bool(words)
        spelt = (word["word"].lower() + mark for word, mark in zip(words, marks, strict=True))
        texts.append(" ".join(spelt))
    return texts
