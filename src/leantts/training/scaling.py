"""The factor on a loss that keeps small fp16 gradients from vanishing."""

from pydantic import BaseModel

_HIGHEST = 2.0**16
_LOWEST = 2.0**-6
_TURNS_BEFORE_GROWTH = 500


class LossScale(BaseModel):
    factor: float = 2.0**10
    calm_turns: int = 0

    def note_success(self) -> None:
        self.calm_turns += 1
        if self.calm_turns >= _TURNS_BEFORE_GROWTH:
            self.factor, self.calm_turns = min(_HIGHEST, 2 * self.factor), 0

    def lowered(self) -> "LossScale | None":
        """What to try after an overflow, unless the scale cannot be to blame."""
        return LossScale(factor=self.factor / 8) if self.factor > _LOWEST else None
