"""The fine-tuning recipes. Everything here decides the result, so the planner never changes it."""

from pydantic import Field, NonNegativeFloat, PositiveFloat

from leantts.config import Settings
from leantts.recipes.crop import Crop


class Rates(Settings):
    """Learning rates. A rate of 0 freezes its weights."""

    prosodic_style: PositiveFloat = 1e-2
    predictor: NonNegativeFloat = 1e-4
    acoustic_style: PositiveFloat = 2e-2
    adain: NonNegativeFloat = 3e-3
    trunk: NonNegativeFloat = 1e-4


class Recipe(Settings):
    batch: int = Field(default=1, ge=1, le=4096)
    crop: Crop = 2.0
    rates: Rates = Rates()
    # The voice that the speakers' styles start from; by default the base's own.
    start_voice: str | None = None


RECIPES = {
    "quick": Recipe(),
    "voice": Recipe(rates=Rates(predictor=0, adain=0, trunk=0)),
}
