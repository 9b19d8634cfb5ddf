"""The length of audio that a decoder sees in a step."""

from typing import Annotated

from pydantic import AfterValidator, Field

from leantts.audio.mel import FRAME, SAMPLE_RATE

SHORTEST = 1.0


def _long_enough(seconds: float) -> float:
    if seconds < SHORTEST:
        raise ValueError(
            f"{seconds} s is too short to learn from. Give {SHORTEST} s or more; "
            "--memory is the way to save memory"
        )
    return seconds


Crop = Annotated[float, Field(le=60), AfterValidator(_long_enough)]


def frames_in(seconds: float) -> int:
    return round(seconds * SAMPLE_RATE / FRAME)
