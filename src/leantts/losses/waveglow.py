"""WaveGlow's loss."""

from torch import Tensor


def negative_log_likelihood(
    noise: Tensor, log_scales: Tensor, log_determinants: Tensor, sigma: float
) -> Tensor:
    """For each item, in nats a sample. It omits the Gaussian's constant, and can be negative."""
    energy = noise.square().sum((1, 2)) / (2 * sigma**2)
    return (energy - log_scales.sum(1) - log_determinants.sum()) / noise[0].numel()
