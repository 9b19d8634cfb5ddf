"""Makes the report's samples of a saved model: audio, spectrograms and alignments.

Everything runs on the CPU, on weights of its own, and with random streams of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from leantts.audio.io import read_audio, resample
from leantts.audio.mel import FRAME, SAMPLE_RATE, model_mel
from leantts.audio.slaney import slaney_mel
from leantts.catalog.families import require_family
from leantts.catalog.folder import read_any, read_model
from leantts.data.dataset import Clip
from leantts.data.features import Features
from leantts.errors import LeanTTSError
from leantts.layers.alignment import monotonic_path
from leantts.models.styletts2.card import Model
from leantts.models.styletts2.inference import with_boundary
from leantts.models.styletts2.model import BOUNDARY_TOKEN, Prosody
from leantts.models.styletts2.support import STYLE_MODULES
from leantts.models.tacotron2.card import TacotronModel
from leantts.models.waveglow.card import WaveGlowModel
from leantts.report.media import alignment_picture, picture, sample_of
from leantts.report.records import Sample
from leantts.runtime.rng import KeyedRNG
from leantts.synthesis.speaker import corrections_for
from leantts.synthesis.styles import Sampling, StyleSelector, needs_reference
from leantts.synthesis.vocoder import Vocoder
from leantts.text.phonemes import phonemize, respell
from leantts.text.symbols import SymbolTable
from leantts.text.tacotron2 import ids_of, pieces_of

_MOST_VOCODED_SECONDS = 2
_MOST_SYMBOLS = 120
_QUIETEST_MEL, _LOUDEST_MEL = -11.5, 1.0
_CPU = torch.device("cpu")
_RNG = KeyedRNG((0,))


@dataclass(frozen=True)
class SampleInputs:
    """The texts and the recording that a run's samples are made from.

    Each of `sentences` comes with whether it is IPA. `features` is the file of `clip`'s.
    `most_seconds` bounds memory and time, whatever durations a model in training predicts.
    """

    language: str
    sentences: tuple[tuple[str, bool], ...]
    clip: Clip
    features: Path
    most_seconds: float = 5.0


# From a model folder to its samples, and their caption.
SampleMaker = Callable[[Path, SampleInputs], tuple[list[Sample], str]]


@torch.no_grad()
def waveglow_samples(folder: Path, inputs: SampleInputs) -> tuple[list[Sample], str]:
    """A `SampleMaker` that vocodes a recording."""
    model = require_family(read_any(folder), WaveGlowModel, folder)
    return [_vocoded(model, inputs.clip)], "The recording, rebuilt from its mel."


@torch.no_grad()
def tacotron2_samples(folder: Path, inputs: SampleInputs) -> tuple[list[Sample], str]:
    """A `SampleMaker` that draws the mel and the attention of each sentence."""
    model = require_family(read_any(folder), TacotronModel, folder)
    samples = [_attended(model, text, inputs.most_seconds) for text, _ in inputs.sentences]
    return samples, "A Tacotron 2 makes mels. To hear them: leantts say --vocoder."


@torch.no_grad()
def styletts2_samples(folder: Path, inputs: SampleInputs) -> tuple[list[Sample], str]:
    """A `SampleMaker` that speaks, or reconstructs a recording if the model cannot speak yet."""
    model = read_model(folder, (*STYLE_MODULES, "text_aligner"))
    if not {"predictor", "decoder"} & set(model.card.untrained):
        return [_spoken(model, inputs, *sentence) for sentence in inputs.sentences], ""
    features = Features.read(inputs.features)
    if not model.card.has_trained("text_aligner") or not len(features.wave):
        return [], "The model cannot speak at this point."
    return [_rebuilt(model, inputs, features)], "It cannot speak yet: this is a recording."


def _spoken(model: Model, inputs: SampleInputs, text: str, in_ipa: bool) -> Sample:
    card, network, selector = model.card, model.network, StyleSelector(model, _CPU)
    phonemes = (respell if in_ipa else phonemize)(text, inputs.language, card.text.alphabet)
    most = min(_MOST_SYMBOLS, card.architecture.bert.max_tokens - 2)
    ids = SymbolTable(card.symbols).encode(phonemes)[:most]
    tokens = with_boundary(ids if card.current_habits() else [*ids, BOUNDARY_TOKEN], _CPU)
    name = inputs.clip.speaker if inputs.clip.speaker in card.voices else None
    voice = selector.voice(name, inputs.clip.audio if needs_reference(card) else None)
    reference = voice.style_for(len(ids)) if voice else None
    style = selector.style(tokens, reference, None, Sampling(), _RNG)
    _require_finite(style)
    prosody = corrections_for(card).predict_prosody(network, tokens, style)
    alignment = F.one_hot(torch.repeat_interleave(prosody.durations)).T
    post_filter = voice.post_filter if voice else None
    return _rendered(model, text, prosody, style, alignment, inputs.most_seconds, post_filter)


def _rebuilt(model: Model, inputs: SampleInputs, features: Features) -> Sample:
    """A recording's alignment and, once the first stage has begun, its sound from the decoder."""
    assert model.support is not None
    mel, tokens = model_mel(features.wave)[None, :, :-1], features.tokens[None]
    frames, lengths = [features.frames], [tokens.shape[1]]
    soft = model.support.text_aligner(mel, frames, tokens, lengths).soft_alignment(lengths)
    _require_finite(soft)
    if "decoder" in model.card.untrained or not model.card.has_trained("style_encoder"):
        seconds = features.frames * FRAME / SAMPLE_RATE
        return Sample(text=inputs.clip.text, seconds=seconds, alignment=alignment_picture(soft[0]))
    hard = monotonic_path(soft, lengths, frames)
    text, durations = model.network.text_encoder(tokens, lengths) @ hard, hard[0].sum(-1)
    curves = features.pitch[None], features.energy[None]
    style = model.support.style_encoder(mel)[0].repeat(2)
    prosody = Prosody(durations.long(), text, *curves, durations)
    return _rendered(model, inputs.clip.text, prosody, style, soft[0], inputs.most_seconds)


def _rendered(
    model: Model,
    text: str,
    prosody: Prosody,
    style: Tensor,
    alignment: Tensor,
    seconds: float,
    post_filter: Tensor | None = None,
) -> Sample:
    frames = int(seconds * SAMPLE_RATE / FRAME)
    opening = replace(
        prosody,
        text=prosody.text[..., :frames],
        pitch=prosody.pitch[..., : 2 * frames],
        energy=prosody.energy[..., : 2 * frames],
    )
    wave = model.network.decode(opening, style, _RNG, post_filter)
    _require_finite(wave)
    wave = wave[: len(wave) - corrections_for(model.card).cut]
    return sample_of(text, wave.numpy(), SAMPLE_RATE, alignment[:, :frames])


def _vocoded(model: WaveGlowModel, clip: Clip) -> Sample:
    settings = model.card.audio
    rate = settings.sample_rate
    wave = resample(*read_audio(clip.audio), rate)[: _MOST_VOCODED_SECONDS * rate]
    mel = slaney_mel(torch.from_numpy(wave), settings)
    rebuilt = torch.cat(list(Vocoder(model.network, _CPU).chunks(mel, _RNG)))
    return sample_of(clip.text, rebuilt.numpy(), rate)


def _attended(model: TacotronModel, text: str, seconds: float) -> Sample:
    spelling, audio = model.card.text, model.card.audio
    pieces = pieces_of(text, spelling.cleaner, _MOST_SYMBOLS)
    symbols = [symbol for piece in pieces for symbol in piece if symbol in spelling.symbols]
    ids = torch.tensor([ids_of(symbols[:_MOST_SYMBOLS], spelling.symbols)])
    frames = min(model.card.stopping.most_frames, int(seconds * audio.sample_rate / audio.hop))
    said, _ = model.network.eval().speak(ids, _RNG, model.card.stopping.threshold, frames)
    return Sample(
        text=text,
        seconds=said.mel.shape[2] * audio.hop / audio.sample_rate,
        spectrogram=picture(said.mel[0], _QUIETEST_MEL, _LOUDEST_MEL),
        alignment=alignment_picture(said.attention[0].T),
    )


def _require_finite(tensor: Tensor) -> None:
    if not tensor.isfinite().all():
        raise LeanTTSError("The model's output is not finite.")
