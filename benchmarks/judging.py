"""Scores for likeness.py and cloning.py, by networks that take no part in making a voice.

They come from `judge.py` in the shared folder, which lists the packages that it needs: CAM++ for
similarity, Distill-MOS for naturalness and Whisper base for word errors.
"""

import argparse
import re
import runpy
import subprocess
import sys
import time
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np
import torch

from leantts import Speaker
from leantts.audio.io import read_audio, resample

RATE = 16000
SENTENCES = files("leantts.evaluation").joinpath("english.txt").read_text().splitlines()


def parser_with_shared(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--shared", type=Path, default=Path(__file__).parents[2] / "shared")
    return parser


def recording(path: Path) -> np.ndarray:
    return resample(*read_audio(path), RATE)


def spoken(speaker: Speaker, sentences: Sequence[str], **options: object) -> list[np.ndarray]:
    speeches = (speaker.say(sentence, **options) for sentence in sentences)
    return [resample(speech.samples, speech.sample_rate, RATE) for speech in speeches]


def run_leantts(*arguments: object) -> dict[str, float]:
    """Run a command, and return its seconds and its peak resident GiB. For Linux."""
    began = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "leantts", *map(str, arguments)])
    peak = 0
    # `ru_maxrss` would start from this process's own.
    while process.poll() is None:
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        peak = int(found[1]) if found else peak
        time.sleep(0.2)
    if process.returncode:
        sys.exit(f"leantts {arguments[0]} failed.")
    return {"seconds": time.monotonic() - began, "gib": peak / 2**20}


def row(title: str, scores: dict[str, float]) -> None:
    print(title, *(f"{name} {value:.3f}" for name, value in scores.items()), sep=" | ", flush=True)


class Judge:
    def __init__(self, shared: Path) -> None:
        self._judge = runpy.run_path(str(shared / "judge.py"))
        self._embed, self._naturalness = self._judge["campplus"](), self._judge["distill_mos"]()

    @torch.no_grad()
    def score(
        self, waves: list[np.ndarray], references: list[np.ndarray], texts: Sequence[str] = ()
    ) -> dict[str, float]:
        scores = self._judge["closeness"]("similarity", self._embed, waves, references)
        scores["naturalness"] = self._naturalness(waves)
        if texts:
            scores["word_errors"] = self._judge["word_errors"](waves, list(texts), "en")["wer"]
        return scores
