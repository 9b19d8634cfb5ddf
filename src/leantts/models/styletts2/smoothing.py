"""The blurring of pitch and energy that prepares a decoder in stage 1 for predicted curves."""

from torch import Tensor
from torch.nn import functional as F

# In mel frames. The recipe draws one of each for a whole batch, with equal odds.
PITCH_WIDTHS = (1, 3, 7)
ENERGY_WIDTHS = (1, 3, 7, 15)


def _moving_average(curve: Tensor, width: int) -> Tensor:
    if width % 2 == 0:
        raise ValueError(f"a centred average needs an odd width, not {width}")
    return F.avg_pool1d(F.pad(curve[:, None], (width // 2, width // 2)), width, stride=1)[:, 0]


def smooth_curves(
    pitch: Tensor, energy: Tensor, pitch_width: int, energy_width: int
) -> tuple[Tensor, Tensor]:
    """Centred moving averages of two (batch, frames) curves, with zeros beyond their ends."""
    return _moving_average(pitch, pitch_width), _moving_average(energy, energy_width)
