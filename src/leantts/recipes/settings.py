"""The fine-tuning recipes. Everything here decides the result, so the planner never changes it."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field, NonNegativeFloat, PositiveFloat

from leantts.config import Settings, override
from leantts.errors import LeanTTSError

_SHORTEST_CROP = 1.0


class Rates(Settings):
    """Learning rates. A rate of 0 freezes its weights."""

    prosodic_style: PositiveFloat = 1e-2
    predictor: NonNegativeFloat = 1e-4
    acoustic_style: PositiveFloat = 2e-2
    adain: NonNegativeFloat = 2e-3
    trunk: NonNegativeFloat = 1e-4


class Recipe(Settings):
    batch: int = Field(default=1, ge=1, le=4096)
    # Seconds of a clip that the decoder sees in a step.
    crop: float = Field(default=2.0, le=60)
    rates: Rates = Rates()
    # The voice that the speakers' styles start from; by default the base's own.
    start_voice: str | None = None


RECIPES = {
    "quick": Recipe(),
    "voice": Recipe(rates=Rates(predictor=0, adain=0, trunk=0)),
}


def choose_recipe(name: str | None, changes: Mapping[str, Any]) -> tuple[str, Recipe]:
    name = name or "quick"
    if name not in RECIPES:
        raise LeanTTSError(f"There is no recipe {name!r}. Choose {' or '.join(RECIPES)}.")
    recipe = override(RECIPES[name], changes)
    if recipe.crop < _SHORTEST_CROP:
        raise LeanTTSError(
            f"A crop of {recipe.crop} s is too short to learn from. "
            f"Give --crop {_SHORTEST_CROP} or more; --memory is the way to save memory."
        )
    return name, recipe
