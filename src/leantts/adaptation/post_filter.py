"""Fits a voice's post-filter to recordings.

The decoder speaks each clip with its true durations, pitch and energy. A ridge regression then
predicts the difference from the recording's cepstrum. A regression shrinks towards the mean, which
sounds muffled, so a linear optimal transport map gives its output the recordings' covariance.

Noise and reverberation are not to be learnt, and they hide the speech that lies below them. That
makes it a censored regression, which is solved by expectation-maximisation: the speech's levels are
estimated from the recording and the filter so far, and the filter is fitted to them again.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from leantts.adaptation.alignment import aligned_text
from leantts.audio.cepstra import cosine_basis
from leantts.audio.mel import HOP, PAUSE_DEPTH, SAMPLE_RATE, bands_within
from leantts.data.features import Features
from leantts.models.styletts2.model import StyleTTS2
from leantts.models.styletts2.post_filter import BANDS, band_leakage, band_levels, filter_inputs
from leantts.runtime.rng import KeyedRNG

# Of a clip: 13 s, which need less memory than a training step.
_MOST_FRAMES = 520
# More speech gives the envelope more detail. With little, that detail would be single harmonics.
_SECONDS, _CEPSTRA_A_BAND = (40, 120), (0.58, 0.75)
# Bands overlap, which blurs the gains. Deconvolving them, with this ridge, gives that detail too.
_DECONVOLUTION_RIDGE = 0.01
# In frames, on standardised inputs.
_RIDGE = 1000
# The regression's shrinkage leaves some of the decoder's own voice, which this makes up for.
_GAIN = 1.15
# Added to that in a band that is all noise. More, or the same for reverberation, would gain
# similarity and lose naturalness.
_GAIN_IN_NOISE = 1.0
_LEAST_VARIANCE = 0.02
# Below about 200 Hz, a gain that varies would modulate the fundamental.
_STEADY_BANDS = 6
# The bands above a recording's bandwidth get the mean gain of so many below it.
_EDGE_BANDS = 4
# Durations are only roughly right, so a frame is paired with the best one this near, as judged
# over a window of frames.
_MOST_SHIFT, _SHIFT_WINDOW = 3, 7
# Of the regression. Under noise, each one closes only a part of the difference.
_ROUNDS, _ROUNDS_IN_NOISE = 2, 12
# Standard deviations, as logarithms of a power: of the speech's level about its prediction, and of
# a recording's level about that of its speech and steady noise. Babble needs the second this large.
_SPEECH_DEVIATION, _RECORDING_DEVIATION = 1.3, 0.8
# The points at which the first is integrated over, in deviations.
_QUADRATURE = torch.linspace(-4, 4, 17)[:, None, None]


@dataclass(frozen=True)
class Rendition:
    """A recording beside the decoder's version of it, with a row for each mel frame."""

    inputs: Tensor  # the post-filter's
    recorded: Tensor  # the recording's `band_levels`
    weights: Tensor  # from 0 in pauses to 1 in the loudest frames
    bands: int  # how many of them the recording holds
    noise: Tensor | None = None  # its usual power in each band, if it is not clean
    decay: Tensor | None = None  # the share of a frame's power that each later frame then gets

    @classmethod
    @torch.no_grad()
    def of(cls, clip: Features, network: StyleTTS2, style: Tensor) -> "Rendition":
        frames, device = min(clip.frames, _MOST_FRAMES), style.device
        pitch, energy, real = (each[None] for each in clip.crop(0, frames))
        text, acoustic = aligned_text(network, clip, device)[..., :frames], style.chunk(2)[0][None]
        wave, features = network.decoder.render(
            text, pitch.to(device), energy.to(device), acoustic, KeyedRNG((0,))
        )
        inputs = filter_inputs(features, band_levels(wave))[0].T[:-1].cpu()
        weights = 1 + (energy[0] - energy.quantile(0.95)) / PAUSE_DEPTH
        bands = bands_within(BANDS, SAMPLE_RATE / 2, clip.bandwidth[None])
        noise = decay = None
        if environment := clip.crop_environment(0, frames, real.device):
            real, noise = environment.recording[None], band_levels(environment.noise[None])
            noise = noise[0].mean(1).exp()
            # Each frame is centred on its first sample.
            power = F.pad(environment.response.square(), (HOP // 2, HOP))
            decay = power.unfold(0, HOP, HOP).sum(1)
        recorded = band_levels(real)[0].T[:-1]
        return cls(inputs, recorded, weights.clamp(0, 1), int(bands.sum()), noise, decay)

    def in_environment(self, levels: Tensor) -> Tensor:
        """The `levels` of speech, (frames, first bands), in this recording's noise and room."""
        if self.noise is None or self.decay is None:
            return levels
        power = F.pad(levels.exp().T[:, None], (len(self.decay) - 1, 0))
        power = F.conv1d(power, self.decay.flip(0).to(power)[None, None])[:, 0].T
        return (power + self.noise[: levels.shape[1]]).log()

    def noise_shares(self, bands: int) -> Tensor:
        """The noise's share of the power, (frames, bands), if the speech is not filtered."""
        levels = _unfiltered_levels(self.inputs, bands).double()
        if self.noise is None:
            return torch.zeros_like(levels)
        return self.noise[:bands] / self.in_environment(levels).exp()

    def speech_error(self, levels: Tensor, excess: Tensor) -> Tensor:
        """How far the speech is above `levels`, if the recording is `excess` above what they imply.

        It is the posterior mean, so a recording that shows only noise counts as an upper bound.
        """
        if self.decay is None:
            return excess
        expected, direct = self.in_environment(levels), self.decay[0] * levels.exp()
        errors = _SPEECH_DEVIATION * _QUADRATURE
        implied = (direct / expected.exp() * errors.expm1()).log1p()
        surprise = _QUADRATURE.square() + ((excess - implied) / _RECORDING_DEVIATION).square()
        mean = ((-surprise / 2).softmax(0) * errors).sum(0)
        # The prior's shrinkage is undone, so that audible speech counts as in a clean recording.
        return mean * (1 + (_RECORDING_DEVIATION / _SPEECH_DEVIATION) ** 2)


def fit_post_filter(renditions: Sequence[Rendition]) -> Tensor:
    """The matrix of the post-filter that brings these renditions closest to their recordings."""
    bands = min(each.bands for each in renditions)
    seconds = sum(len(each.inputs) for each in renditions) * HOP / SAMPLE_RATE
    cepstra = round(float(np.interp(seconds, _SECONDS, _CEPSTRA_A_BAND)) * bands)
    basis = torch.from_numpy(cosine_basis(bands, range(cepstra)))
    basis = basis / basis.norm(dim=0)
    inputs = torch.cat([each.inputs for each in renditions]).double()
    target = torch.cat([each.recorded for each in renditions])[:, :bands].double() @ basis
    weights = torch.cat([each.weights for each in renditions]).double()
    speech, shares = weights > 0, weights / weights.sum()

    # Each step is a matrix on `inputs`, whose last column is 1. So all of them fold into one.
    identity = torch.eye(inputs.shape[1]).double()
    own, constant = _unfiltered_levels(identity, bands) @ basis, identity[:, -1:]
    regressors = torch.cat([identity[:, : -1 - BANDS], own], dim=1)
    regressors = regressors - constant * (shares @ inputs @ regressors)
    regressors = regressors / (inputs[speech] @ regressors).std(0).clamp(min=1e-3)
    design, spoken = inputs @ regressors, inputs @ own
    gram = design.T @ (weights[:, None] * design) + _RIDGE * torch.eye(design.shape[1])

    def regress(wanted: Tensor) -> tuple[Tensor, Tensor]:
        """The varying and the steady part of the gain."""
        slopes = torch.linalg.solve(gram, design.T @ (weights[:, None] * (wanted - spoken)))
        return regressors @ slopes, constant * (shares @ (wanted - spoken))

    unfiltered = _unfiltered_levels(inputs, bands)
    levels, is_clean = unfiltered, all(each.noise is None for each in renditions)
    for index in range(_ROUNDS if is_clean else _ROUNDS_IN_NOISE):
        wanted = _speech_in(target, levels, renditions, basis, realign=index > 0)
        varying, steady = regress(wanted)
        levels = unfiltered + inputs @ (varying + steady) @ basis.T
    filtered, wanted = own + varying + steady, _speech_in(target, levels, renditions, basis)
    predicted = inputs[speech] @ filtered
    stretch = _transport(predicted, wanted[speech]) - torch.eye(cepstra)
    varying = varying + (filtered - constant * predicted.mean(0)) @ stretch

    taper = (torch.arange(bands) / _STEADY_BANDS).clamp(max=1)
    # The less of a band's speech is audible, the more the regression has shrunk its gain.
    hidden = shares @ torch.cat([each.noise_shares(bands) for each in renditions])
    gain = taper * (_GAIN + _GAIN_IN_NOISE * hidden)
    matrix = (gain * (varying @ basis.T) + steady @ basis.T).T
    matrix = torch.cat([matrix, matrix[-_EDGE_BANDS:].mean(0).expand(BANDS - bands, -1)])
    return matrix.lerp(_deconvolved(matrix), float(np.interp(seconds, _SECONDS, (0, 1)))).float()


def _unfiltered_levels(inputs: Tensor, bands: int) -> Tensor:
    """The columns of the filter's `inputs` that are the vocoder's levels in the first `bands`."""
    return inputs[:, -1 - BANDS : -1][:, :bands]


def _deconvolved(gains: Tensor) -> Tensor:
    """The gains, (BANDS, n), that change the bands' levels by `gains`."""
    leakage, ridge = band_leakage().to(gains), _DECONVOLUTION_RIDGE * torch.eye(BANDS)
    return torch.linalg.solve(leakage.T @ leakage + ridge, (leakage.T + ridge) @ gains)


def _speech_in(
    target: Tensor,
    levels: Tensor,
    renditions: Sequence[Rendition],
    basis: Tensor,
    realign: bool = False,
) -> Tensor:
    """The cepstra of the speech alone, from the recordings' `target` and the `levels` so far."""
    sizes = [len(each.inputs) for each in renditions]
    parts = levels.split(sizes)
    expected = torch.cat(list(map(Rendition.in_environment, renditions, parts))) @ basis
    excess = ((_realigned(target, expected) if realign else target) - expected) @ basis.T
    errors = map(Rendition.speech_error, renditions, parts, excess.split(sizes))
    return (levels + torch.cat(list(errors))) @ basis


def _realigned(target: Tensor, predicted: Tensor) -> Tensor:
    """For each row of `predicted`, the nearby row of `target` that matches it best."""
    frames, scale = len(target), target.std(0).sqrt() + 1e-6
    shifts = torch.arange(-_MOST_SHIFT, _MOST_SHIFT + 1)[:, None]
    candidates = (torch.arange(frames) + shifts).clamp(0, frames - 1)
    costs = ((target[candidates] - predicted) / scale).square().sum(-1)
    window = torch.hann_window(_SHIFT_WINDOW + 2, periodic=False).to(costs)
    costs = F.conv1d(costs[:, None], window[None, None], padding="same")[:, 0]
    return target[candidates.gather(0, costs.argmin(0, keepdim=True))[0]]


def _transport(source: Tensor, target: Tensor) -> Tensor:
    """The matrix that gives the rows `source` the covariance of `target`, and moves them least."""
    floor = _LEAST_VARIANCE * torch.eye(source.shape[1])
    own, wanted = source.T.cov() + floor, target.T.cov() + floor
    root, inverse_root = _power(own, 0.5), _power(own, -0.5)
    return inverse_root @ _power(root @ wanted @ root, 0.5) @ inverse_root


def _power(symmetric: Tensor, exponent: float) -> Tensor:
    values, vectors = torch.linalg.eigh(symmetric)
    return vectors * values**exponent @ vectors.T
