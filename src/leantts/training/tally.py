"""Adding up a step's losses without waiting for the device."""

from torch import Tensor


class Tally:
    def __init__(self) -> None:
        self.totals: dict[str, Tensor] = {}

    def add(self, name: str, share: Tensor) -> Tensor:
        """Count a scalar `share` of the loss `name`, and hand it back."""
        self.totals[name] = self.totals.get(name, 0) + share.detach()
        return share
