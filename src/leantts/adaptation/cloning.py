"""Clones a voice from one recording, for a model that has no style encoders.

The recording is transcribed and aligned. A few gradient steps fit the two halves of a style, and a
post-filter makes up what a style cannot hold. The model's weights stay as they are.
"""

import hashlib
import logging
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from leantts.adaptation.alignment import WarpAligner, aligned_text
from leantts.adaptation.post_filter import Rendition, fit_post_filter
from leantts.adaptation.recognition import transcribe
from leantts.adaptation.reference import clean_pieces, read_speech, warn_of_second_voice
from leantts.adaptation.starting_style import TYPICAL_PHONEMES, is_low, low_style
from leantts.audio.io import AudioError
from leantts.audio.mel import SAMPLE_RATE
from leantts.catalog.voice_file import read_voice_file, write_voice_file
from leantts.catalog.voices import find_voice
from leantts.data.features import Features
from leantts.errors import LeanTTSError, MismatchError
from leantts.losses.styletts2 import duration_losses, energy_loss, pitch_loss
from leantts.losses.timbre import cepstral_loss, timbre_losses
from leantts.models.styletts2.card import KOKORO_NAME, Model
from leantts.models.styletts2.model import BOUNDARY_TOKEN, StyleTTS2
from leantts.models.styletts2.voice import Voice
from leantts.progress import progress_bar
from leantts.runtime.memory import release_unused
from leantts.runtime.rng import KeyedRNG
from leantts.store.cache import cache_folder, ensure_cached
from leantts.text.phonemes import phonemize
from leantts.text.symbols import SymbolTable

logger = logging.getLogger(__name__)

# Raise it whenever a voice would come out differently, so that cached ones are not used.
_METHOD = 1
_LEVEL_DB = -23
# Speech has over ten letters a second. Music gives the recogniser hardly any.
_LEAST_LETTERS_A_SECOND, _LEAST_LETTERS = 3, 12

_PROSODY_STEPS, _PROSODY_RATE, _PROSODY_BETAS = 16, 0.02, (0.7, 0.99)
_ENTROPY_WEIGHT = 20
_TIMBRE_STEPS, _TIMBRE_RATE, _TIMBRE_MOMENTUM = 12, 0.025, 0.5
# Of the way that the steps went. The rest would add little similarity, and cost naturalness.
_TIMBRE_SHARE = 0.55
_CROP_FRAMES = 48
_ONSET_WEIGHT = 2
# Multiples of it spread any number of crops evenly over a clip.
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


def clone_voice(model: Model, path: Path) -> Voice:
    """The voice of the recording `path`. It is fitted once for each model, and then cached."""
    if not model.card.voices:
        raise LeanTTSError(
            "This model has neither trained style encoders nor a stored voice to start from, so it "
            "cannot take a voice from a recording. Train it further, or give another --model."
        )
    samples = read_speech(path)
    warn_of_second_voice(samples, path)
    start = find_voice(model, None).style_for(TYPICAL_PHONEMES)
    key = hashlib.blake2b(samples.tobytes() + start.numpy().tobytes(), digest_size=12).hexdigest()
    file = cache_folder("voices") / f"{_METHOD}-{model.fingerprint()}-{key}.voice"

    def make() -> None:
        with torch.inference_mode(False), torch.enable_grad():
            write_voice_file(file, _fit(model, samples, start, path), model)
        release_unused()

    return read_voice_file(ensure_cached(file, make), model)


def _fit(model: Model, samples: np.ndarray, start: Tensor, path: Path) -> Voice:
    network = model.network.requires_grad_(False)
    pieces, bandwidth = clean_pieces(samples, path)
    logger.info("Cloning the voice of %s. Do that only with its speaker's consent.", path)
    with progress_bar("Cloning the voice") as bar:
        bar.show(0, "transcribing", None)
        spoken = _transcribed(pieces, path)
        release_unused(cycles=True)
        bar.show(0.2, "aligning", None)
        style = _starting_style(model, samples, start).to(next(network.parameters()).device)
        clips = _aligned(model, style, spoken, bandwidth, path)
        acoustic, prosodic = style[None].chunk(2, dim=1)
        prosodic = _fit_prosodic_style(
            network, clips, prosodic, lambda done: bar.update(0.35 + 0.15 * done, "prosody")
        )
        release_unused()
        acoustic = _fit_acoustic_style(
            network, clips, acoustic, lambda done: bar.update(0.5 + 0.35 * done, "timbre")
        )
        style = torch.cat([acoustic, prosodic], dim=1)
        release_unused()
        bar.update(0.85, "post-filter")
        post_filter = fit_post_filter([Rendition.of(clip, network, style[0]) for clip in clips])
    if not (style.isfinite().all() and post_filter.isfinite().all()):
        raise AudioError(path, "gave a voice that is not finite. Check that the model speaks")
    return Voice(style.cpu(), post_filter=post_filter)


def _transcribed(pieces: Sequence[np.ndarray], path: Path) -> list[tuple[np.ndarray, str]]:
    """The pieces that hold speech, each with its text."""
    spoken = [
        (piece, text)
        for piece, text in zip(pieces, transcribe(pieces), strict=True)
        if sum(map(str.isalpha, text))
        >= max(_LEAST_LETTERS, _LEAST_LETTERS_A_SECOND * len(piece) / SAMPLE_RATE)
    ]
    if not spoken:
        raise AudioError(
            path,
            "holds too little speech: it may be music or noise. Give 3 to 30 s of one person "
            "talking",
        )
    return spoken


def _starting_style(model: Model, samples: np.ndarray, default: Tensor) -> Tensor:
    if model.card.base.name != KOKORO_NAME:
        return default
    if is_low(samples):
        return low_style()
    # Halfway between two timbres, a style has further to go before it stops sounding natural.
    return torch.cat([default.lerp(low_style(), 0.5).chunk(2)[0], default.chunk(2)[1]])


def _aligned(
    model: Model,
    style: Tensor,
    spoken: Sequence[tuple[np.ndarray, str]],
    bandwidth: float,
    path: Path,
) -> list[Features]:
    card, aligner, clips = model.card, WarpAligner(model, style), []
    for piece, text in spoken:
        ids = SymbolTable(card.symbols).encode(phonemize(text, "en-us", card.text.alphabet))
        ids = ids[: card.architecture.bert.max_tokens - 2]
        tokens = torch.tensor([BOUNDARY_TOKEN, *ids, BOUNDARY_TOKEN])
        try:
            clips.append(aligner.features(piece, tokens, _LEVEL_DB, bandwidth))
        except MismatchError:
            logger.info("Left out %.0f s of %s that are unclear.", len(piece) / SAMPLE_RATE, path)
    if not clips:
        raise AudioError(path, "has speech that cannot be followed. Give a clearer recording")
    return clips


def _fit_prosodic_style(
    network: StyleTTS2, clips: Sequence[Features], start: Tensor, report: Callable[[float], None]
) -> Tensor:
    style, predictor, device = start.clone().requires_grad_(), network.predictor, start.device
    texts = [network.prosodic_text(c.tokens[None].to(device), [len(c.tokens)]) for c in clips]
    optimizer = torch.optim.Adam([style], betas=_PROSODY_BETAS)
    for step in range(_PROSODY_STEPS):
        clip, text = clips[step % len(clips)], texts[step % len(clips)]
        lengths, durations = [len(clip.tokens)], clip.durations.to(device)
        encoded = predictor.encode(text, style, lengths)
        logits = predictor.duration_logits(encoded, lengths)
        duration, entropy = duration_losses(logits, durations[None], lengths)
        pitch, energy = predictor.curves(encoded.mT[..., torch.repeat_interleave(durations)], style)
        loss = duration + _ENTROPY_WEIGHT * entropy
        loss = loss + pitch_loss(pitch[0], clip.pitch.to(device))
        (loss + energy_loss(energy[0], clip.energy.to(device))).backward()
        optimizer.param_groups[0]["lr"] = _PROSODY_RATE * _decay(step / _PROSODY_STEPS)
        optimizer.step()
        optimizer.zero_grad()
        report((step + 1) / _PROSODY_STEPS)
    return style.detach()


def _fit_acoustic_style(
    network: StyleTTS2, clips: Sequence[Features], start: Tensor, report: Callable[[float], None]
) -> Tensor:
    """By normalised gradient descent. Adam would move every coordinate, needed or not."""
    style, velocity, device = start.clone().requires_grad_(), torch.zeros_like(start), start.device
    texts = [aligned_text(network, clip, device) for clip in clips]
    for step in range(_TIMBRE_STEPS):
        clip, text = clips[step % len(clips)], texts[step % len(clips)]
        frames = min(_CROP_FRAMES, clip.frames)
        first = round((step + 1) * _GOLDEN_RATIO % 1 * (clip.frames - frames))
        pitch, energy, real = (each[None].to(device) for each in clip.crop(first, frames))
        text, bandwidth = text[..., first : first + frames], clip.bandwidth[None].to(device)
        generated = network.decoder(text, pitch, energy, style, KeyedRNG((step,)))
        loss = cepstral_loss(generated[0], real[0], float(clip.bandwidth))
        loss = loss + _ONSET_WEIGHT * timbre_losses(generated, real, bandwidth)["onsets"]
        (gradient,) = torch.autograd.grad(loss, style)
        direction = gradient / gradient.square().mean().sqrt().clamp(min=1e-12)
        velocity = direction.lerp(velocity, _TIMBRE_MOMENTUM)
        style.data -= _TIMBRE_RATE * _decay(step / _TIMBRE_STEPS) * velocity
        report((step + 1) / _TIMBRE_STEPS)
    return start.lerp(style.detach(), _TIMBRE_SHARE)


def _decay(progress: float) -> float:
    return min(1, 2 * (1 - progress))
