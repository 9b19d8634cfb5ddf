"""What the two helpers' recipes share."""

from torch import nn

from leantts.recipes.learner import Learner
from leantts.training.phase import Item, MeanPhase
from leantts.training.schedule import warm_then_decay


class HelperPhase(MeanPhase[Item]):
    """A run's only phase."""

    share = 1.0
    keeps_best = True
    learner: Learner

    def recomputable(self) -> dict[str, list[nn.Module]]:
        return {"encoders": self.learner.recomputable()["encoders"]}

    def narrow_blocks(self) -> list[nn.Module]:
        return self.learner.narrow_blocks()

    def rate_factor(self, step: int, progress: float) -> float:
        return warm_then_decay(step, progress)
