"""Features for a base without an aligner, whose own speech is time-warped onto each recording."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from leantts.audio.dtw import LONGEST_MOVE, carry_durations, warp
from leantts.audio.environment import Environment
from leantts.audio.mel import FRAME, HOP, SAMPLE_RATE, frame_energy, model_mel
from leantts.audio.pitch import track_pitch
from leantts.audio.waveform import speech_level, standardize
from leantts.data.features import Features
from leantts.errors import MismatchError
from leantts.models.styletts2.card import Model
from leantts.models.styletts2.decoder import VOICED_ABOVE_HZ
from leantts.models.styletts2.model import BOUNDARY_TOKEN, Prosody, StyleTTS2
from leantts.runtime.device import to_device
from leantts.runtime.rng import KeyedRNG, seed_of
from leantts.text.phonemes import phonemize
from leantts.text.symbols import SymbolTable

# Between them they have every sound of English.
_CALIBRATION = (
    "The young judge, who chose beige shoes, thought that our noisy voyage was a pleasure.",
    "How could five sheep, three geese and a big yellow dog march up this wet road?",
    "Zoe, please bring her cousin some fresh jam; each boy must wash with cool water.",
)
_RIDGE = 0.05
_LONGEST_STRETCH = 4
# Below this energy Kokoro's own pitch curves are zero.
_QUIETEST_VOICED = -2.0


class WarpAligner:
    """Finds token durations in a recording by dynamic time warping against the base's speech.

    Warping needs only the rendition's mel. That is nearly a linear function of the decoder
    trunk's output, so a regression stands in for the vocoder, which is nine tenths of the work.
    """

    def __init__(self, base: Model, style: Tensor) -> None:
        self._base = base
        self._network = base.network
        self._style = style

    def features(
        self,
        samples: np.ndarray,
        tokens: Tensor,
        level: float,
        bandwidth: float,
        original: np.ndarray | None = None,
        reverberation: float = 0,
    ) -> Features:
        """The features of 24 kHz speech that says `tokens`, trimmed and brought to `level` dBFS.

        If the speech is denoised, `original` is its recording, with so many seconds of
        `reverberation`.
        """
        speech = standardize(samples, SAMPLE_RATE, level)
        speech = speech[: len(speech) // FRAME * FRAME]
        wave = torch.from_numpy(speech)
        mel = model_mel(wave)[:, :-1]
        energy = frame_energy(mel)
        durations, base_voices = self.align(tokens, mel)
        environment = None
        if original is not None:
            recorded = standardize(original, SAMPLE_RATE, level, like=samples)[: len(speech)]
            gain = 10 ** ((level - speech_level(samples, SAMPLE_RATE)) / 20)
            seed = seed_of(tokens.tolist())
            environment = Environment.of(recorded, gain * original, reverberation, seed)
        if environment:
            # Where the noise was the louder, the tracker would follow what is left of a hum.
            floor = frame_energy(model_mel(environment.noise)).median()
            speech = speech * (energy > floor).numpy().repeat(HOP)
        pitch, tracked = track_pitch(speech)
        # The base learnt from curves that run on through most consonants, and a pitch tracker's
        # do not. Following the base there keeps its decoder on familiar input.
        voiced = tracked | (base_voices & (energy.numpy() > _QUIETEST_VOICED))
        return Features(
            wave=wave,
            tokens=tokens,
            durations=durations,
            pitch=torch.from_numpy(np.where(voiced, pitch, np.float32(0))),
            energy=energy,
            bandwidth=torch.tensor(bandwidth),
            environment=environment,
        )

    @torch.no_grad()
    def align(self, tokens: Tensor, mel: Tensor) -> tuple[Tensor, np.ndarray]:
        """Each token's frames in `mel`, and for each mel frame whether the base voices it."""
        frames = mel.shape[1]
        if len(tokens) > frames // 2:
            raise MismatchError("the transcript is much too long for the recording")
        tokens = tokens.to(self._style.device)
        prosody = self._network.predict_prosody(tokens, self._style)
        expected = prosody.pitch.shape[1]
        if expected > (LONGEST_MOVE - 1) * frames:
            # The base is so much slower than the speaker that the warp could hardly keep up.
            prosody = self._network.predict_prosody(tokens, self._style, speed=expected / frames)
        if frames > _LONGEST_STRETCH * expected:
            raise MismatchError("the transcript is much too short for the recording")
        path = warp(mel.numpy(), (self._trunk(prosody) @ self._to_mel).T.numpy())
        durations = carry_durations(prosody.durations.cpu().numpy(), path)
        voiced = prosody.pitch[0].cpu().numpy() > 5 * VOICED_ABOVE_HZ
        return torch.from_numpy(durations), voiced[path]

    def _trunk(self, prosody: Prosody) -> Tensor:
        """Shape (mel frames, channels + 2): the trunk's output, the energy and a constant."""
        acoustic, energy = self._style.chunk(2)[0][None], prosody.energy
        output = self._network.decoder.trunk(prosody.text, prosody.pitch, energy, acoustic)
        return torch.cat([output[0], energy, torch.ones_like(energy)]).T.cpu().double()

    @cached_property
    def _to_mel(self) -> Tensor:
        """The ridge regression from `_trunk` to the mel, fitted on three sentences."""
        card = self._base.card
        inputs, mels = [], []
        for sentence in _CALIBRATION:
            ids = SymbolTable(card.symbols).encode(phonemize(sentence, "en-us", card.text.alphabet))
            tokens = torch.tensor([BOUNDARY_TOKEN, *ids, BOUNDARY_TOKEN], device=self._style.device)
            prosody = self._network.predict_prosody(tokens, self._style)
            inputs.append(self._trunk(prosody))
            wave = self._network.decode(prosody, self._style, KeyedRNG((0,)))
            mels.append(model_mel(wave)[:, :-1].T.cpu())
        x, y = torch.cat(inputs), torch.cat(mels).double()
        penalty = _RIDGE * len(x) * x.var(0) + 1e-6
        return torch.linalg.solve(x.T @ x + penalty.diag(), x.T @ y)


def aligned_text(network: StyleTTS2, clip: Features, device: torch.device) -> Tensor:
    """The text encoder's output at each frame of `clip`, shape (1, hidden, frames)."""
    text = network.text_encoder(to_device(clip.tokens[None], device), [len(clip.tokens)])
    return text[..., to_device(torch.repeat_interleave(clip.durations), device)]
