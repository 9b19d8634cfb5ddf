"""Style diffusion: the preconditioning, loss and noise levels of EDM (Karras et al., 2022).

Styles are (batch, 2 * style) and noise levels (batch,).
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from leantts.models.styletts2.denoiser import Denoiser
from leantts.runtime.draws import Draws, branch

# What the original assumes until it has measured the styles.
DEFAULT_SIGMA_DATA = 0.2

_HIGHEST_SIGMA, _LOWEST_SIGMA, _RHO = 3.0, 1e-4, 9


class Scales(NamedTuple):
    """EDM's coefficients, each (batch,)."""

    skip: Tensor
    output: Tensor
    input: Tensor
    time: Tensor


def preconditioning(sigma: Tensor, sigma_data: Tensor | float) -> Scales:
    variance = sigma.square() + sigma_data**2
    inverse = variance.rsqrt()
    return Scales(sigma_data**2 / variance, sigma * sigma_data * inverse, inverse, sigma.log() / 4)


def estimate_sigma_data(styles: Tensor) -> Tensor:
    """A scalar. Give it the styles of the whole batch, before that is split."""
    return styles.std(dim=-1).mean()


def draw_sigma(draws: Draws, device: torch.device, mean: float = -3, std: float = 1) -> Tensor:
    """Log-normal noise levels for training."""
    return (mean + std * draws.normal((), device)).exp()


def sampling_sigmas(steps: int) -> list[float]:
    """The falling noise levels that the sampler visits. The last is small, but is not 0."""
    if steps < 2:
        raise ValueError(f"sampling needs at least 2 steps, not {steps}")
    first, last = _HIGHEST_SIGMA ** (1 / _RHO), _LOWEST_SIGMA ** (1 / _RHO)
    return [(first + (last - first) * step / (steps - 1)) ** _RHO for step in range(steps)]


@dataclass(frozen=True)
class StyleDiffusion:
    """A denoiser together with what it is conditioned on.

    `draws` is needed only with `text_dropout`, the chance that one call hides an item's text.
    """

    denoiser: Denoiser
    text: Tensor  # PL-BERT's states, (batch, tokens, hidden)
    reference: Tensor | None = None  # for a multispeaker denoiser
    sigma_data: Tensor | float = DEFAULT_SIGMA_DATA
    guidance: float = 1.0
    text_dropout: float = 0.0

    def predict(self, x: Tensor, time: Tensor, draws: Draws | None = None) -> Tensor:
        """The network's output under classifier-free guidance (Ho and Salimans, 2022)."""
        text, blank = self.text, self.denoiser.blank(self.text)
        if self.text_dropout:
            if draws is None:
                raise ValueError("text dropout needs draws")
            kept = draws.at("text").dropout(text.new_ones(len(text), 1, 1), self.text_dropout) > 0
            text = torch.where(kept, text, blank)
        told = self.denoiser(x, time, text, self.reference)
        if self.guidance == 1:
            return told
        return self.denoiser(x, time, blank, self.reference).lerp(told, self.guidance)

    def denoise(self, noisy: Tensor, sigma: Tensor, draws: Draws | None = None) -> Tensor:
        """The best guess at the clean styles."""
        scales = preconditioning(sigma, self.sigma_data)
        predicted = self.predict(scales.input[:, None] * noisy, scales.time, draws)
        return scales.skip[:, None] * noisy + scales.output[:, None] * predicted

    def loss(
        self, clean: Tensor, noise: Tensor, sigma: Tensor, draws: Draws | None = None
    ) -> Tensor:
        """The diff loss, shape (batch,). `noise` is standard normal."""
        error = self.denoise(clean + sigma[:, None] * noise, sigma, draws) - clean
        return error.square().mean(1) / preconditioning(sigma, self.sigma_data).output.square()

    def sample(self, noise: Tensor, draws: Draws | None = None) -> Tensor:
        """Styles by the ancestral second-order sampler (ADPM2). A gradient passes every step.

        `noise` is standard normal, (batch, steps, 2 * style): the start, then one for each move.
        """
        sigmas = sampling_sigmas(noise.shape[1])
        x = sigmas[0] * noise[:, 0]
        for move, (sigma, target) in enumerate(pairwise(sigmas), 1):
            # Step below the target level, and return to it with fresh noise.
            below = target**2 / sigma
            middle = (sigma + below) / 2
            halfway = x + (middle - sigma) * self._slope(x, sigma, branch(draws, move, "start"))
            x = x + (below - sigma) * self._slope(halfway, middle, branch(draws, move, "middle"))
            x = x + math.sqrt(target**2 - below**2) * noise[:, move]
        return x

    def _slope(self, x: Tensor, sigma: float, draws: Draws | None) -> Tensor:
        return (x - self.denoise(x, x.new_full((len(x),), sigma), draws)) / sigma
