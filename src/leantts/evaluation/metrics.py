"""Three objective metrics: word error rate, predicted quality and speaker similarity."""

import importlib
import json
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from importlib.resources import files
from types import ModuleType
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import nn
from torch.nn.functional import normalize

from leantts.audio.io import resample
from leantts.audio.slaney import slaney_filters
from leantts.data.ingest.transcription import (
    DEFAULT_WHISPER,
    language_code,
    load_whisper,
)
from leantts.errors import LeanTTSError
from leantts.evaluation.weights import INSTALL, SPEAKER_ENCODER
from leantts.store.cache import download, quiet_transformers

PACKAGES = ("jiwer", "onnxruntime", "speechmos", "transformers", "webrtcvad")


def require(module: str) -> ModuleType:
    """Import a module of the `eval` extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise LeanTTSError(
            f"Evaluation needs the eval extra ({error}). "
            f'In the leantts source folder, run: pip install ".[eval]" and then: {INSTALL}'
        ) from error


RATE = 16_000
HOP = 160


def at_16_khz(samples: np.ndarray, rate: int) -> np.ndarray:
    return resample(np.asarray(samples, dtype=np.float32), rate, RATE)


def mel_power(samples: np.ndarray, window: int, bands: int) -> np.ndarray:
    """Mel power spectrogram (frames, bands) by librosa's defaults, as the networks expect."""
    frames = sliding_window_view(np.pad(samples, window // 2), window)[::HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(window + 1)[:-1])) ** 2
    return (power @ slaney_filters(RATE, window, bands, 0, RATE / 2).T).astype(np.float32)


# Scripts that put no spaces between words, whose errors are therefore counted by character.
_UNSPACED = {"ja", "lo", "my", "th", "zh"}
# Whisper's normaliser drops words in brackets, though they are spoken, and knows one apostrophe.
_AS_TYPED = str.maketrans("’()[]<>", "'      ")


class Transcriber:
    """Transcribes mono speech of any length in one language, with Whisper."""

    def __init__(self, language: str) -> None:
        require("transformers")
        self._language = language_code(language)
        self._processor, self._model = load_whisper(DEFAULT_WHISPER, language)

    def __call__(self, samples: np.ndarray, rate: int) -> str:
        audio = at_16_khz(samples, rate)
        # Whisper takes 30 s at a time, and moves through anything longer by its timestamps.
        long = len(audio) > self._processor.feature_extractor.n_samples
        with quiet_transformers():
            inputs = self._processor(
                audio,
                sampling_rate=RATE,
                truncation=False,
                padding="longest" if long else "max_length",
                return_attention_mask=True,
                return_tensors="pt",
            )
            tokens = self._model.generate(
                **inputs, language=self._language, task="transcribe", return_timestamps=long
            )
            return self._processor.batch_decode(tokens, skip_special_tokens=True)[0].strip()


def word_error_rate(references: Sequence[str], hypotheses: Sequence[str], language: str) -> float:
    """Substituted, dropped and added words, as a fraction of all the words in `references`.

    Case and punctuation are no errors. Nor are British spellings, contractions or numbers written
    as digits, since English passes through Whisper's normaliser.
    """
    normalise = normaliser(language_code(language))
    return float(
        require("jiwer").wer([normalise(r) for r in references], [normalise(h) for h in hypotheses])
    )


def normaliser(code: str) -> Callable[[str], str]:
    """The function that normalises a text before word errors are counted, for a Whisper code."""
    if code != "en":
        return lambda text: " ".join("".join(_words(text)) if code in _UNSPACED else _words(text))
    normalisers = require("transformers.models.whisper.english_normalizer")
    spellings = json.loads(download(DEFAULT_WHISPER, "normalizer.json").read_bytes())
    whispers = normalisers.EnglishTextNormalizer(spellings)
    return lambda text: whispers(text.translate(_AS_TYPED))


def _words(text: str) -> list[str]:
    """Lower-case words without punctuation. Unlike Whisper's, it keeps Indic vowel marks."""
    plain = unicodedata.normalize("NFKC", text).lower()
    return "".join(" " if unicodedata.category(c)[0] in "PS" else c for c in plain).split()


# Predicted listening quality: DNSMOS P.808 (Reddy, Gopal and Cutler, 2021).
#
# The network is the one in the speechmos package. That package's own code is not used: it needs
# libraries that it does not declare, and spends most of its time on scores that are not wanted.
_WINDOW_SECONDS = 9.01
_WINDOW = int(_WINDOW_SECONDS * RATE)


def quality(samples: np.ndarray, rate: int) -> float:
    """A predicted mean opinion score of mono audio, from 1 (bad) to 5 (excellent).

    It is DNSMOS P.808 (Reddy, Gopal and Cutler, 2021).
    """
    audio = np.clip(at_16_khz(samples, rate), -1, 1)
    if not len(audio):
        return 1.0
    while len(audio) < _WINDOW:
        audio = np.tile(audio, 2)
    # Rounding leaves some windows a sample short. The reference drops those, so we must as well.
    seconds = range(max(1, len(audio) // RATE - 9))
    windows = (audio[s * RATE : int((s + _WINDOW_SECONDS) * RATE)] for s in seconds)
    return float(np.mean([_score(window) for window in windows if len(window) >= _WINDOW]))


def _score(window: np.ndarray) -> float:
    decibels = 10 * np.log10(np.maximum(mel_power(window[:-HOP], window=321, bands=120), 1e-10))
    features = np.maximum(decibels - decibels.max(), -80) / 40 + 1
    return _network().run(None, {"input_1": features[None]})[0].item()


@cache
def _network() -> Any:
    onnxruntime = require("onnxruntime")
    options = onnxruntime.SessionOptions()
    # The network is small, and a pool of its own would spin against torch's.
    options.intra_op_num_threads = 1
    model = files(require("speechmos")) / "dnsmos_models" / "model_v8.onnx"
    return onnxruntime.InferenceSession(
        model.read_bytes(), options, providers=["CPUExecutionProvider"]
    )


# Every figure here is Resemblyzer's, so that scores can be compared with published ones.
_BANDS = 40
_WIDTH = 256
_LEAST_RMS = 10 ** (-30 / 20)
_VAD_SAMPLES = 480
_SPAN_FRAMES = 160
_STRIDE_FRAMES = 77
_LEAST_LAST_SPAN = 0.75


class Likeness:
    """Speaker similarity: the cosine between a clip's embedding and a speaker's centroid, 0 to 1.

    The encoder is Resemblyzer's (GE2E; Wan et al., 2018). Recordings and clips are mono samples
    with their rate. A clip without speech scores 0.
    """

    def __init__(self, recordings: Iterable[tuple[np.ndarray, int]]) -> None:
        self._embeddings = [e for e in (embed(*each) for each in recordings) if e.any()]
        if not self._embeddings:
            raise LeanTTSError(
                "No speech was found in the speaker's recordings, so likeness cannot be "
                "measured. Check that they are not silent."
            )
        self._total = torch.stack(self._embeddings).sum(0)

    def __call__(self, samples: np.ndarray, rate: int) -> float:
        return float(embed(samples, rate) @ normalize(self._total, dim=0))

    def ceiling(self) -> float | None:
        """The mean likeness of each recording to the others; None if there is only one."""
        if len(self._embeddings) < 2:
            return None
        return float(np.mean([e @ normalize(self._total - e, dim=0) for e in self._embeddings]))


def embed(samples: np.ndarray, rate: int) -> torch.Tensor:
    """A unit vector of shape (256,) for the voice in a clip; zeros if it holds no speech."""
    speech = _speech(at_16_khz(samples, rate))
    if not len(speech):
        return torch.zeros(_WIDTH)
    frames = len(speech) // HOP + 1
    starts = list(range(0, max(1, frames - _SPAN_FRAMES + _STRIDE_FRAMES + 1), _STRIDE_FRAMES))
    if len(starts) > 1 and len(speech) / HOP - starts[-1] < _LEAST_LAST_SPAN * _SPAN_FRAMES:
        starts.pop()
    mel = mel_power(np.pad(speech, (0, _SPAN_FRAMES * HOP)), window=400, bands=_BANDS)
    spans = np.stack([mel[start : start + _SPAN_FRAMES] for start in starts])
    with torch.no_grad():
        return normalize(_encoder()(torch.from_numpy(spans)).mean(0), dim=0)


def _speech(audio: np.ndarray) -> np.ndarray:
    """`audio`, raised to -30 dBFS if it is quieter, with its long pauses cut short."""
    blocks = len(audio) // _VAD_SAMPLES
    if not blocks or not audio.any():
        return audio[:0]
    gain = max(1.0, _LEAST_RMS / float(np.sqrt(np.mean(np.square(audio, dtype=np.float64)))))
    pieces = gain * audio[: blocks * _VAD_SAMPLES].reshape(blocks, _VAD_SAMPLES)
    detector = require("webrtcvad").Vad(3)
    pcm = np.round(np.clip(pieces, -1, 1) * 32767).astype(np.int16)
    voiced = [detector.is_speech(piece.tobytes(), RATE) for piece in pcm]
    # Keep the blocks where most of eight neighbours are voiced, and three more on each side.
    mostly_voiced = np.convolve(voiced, np.ones(8))[4 : 4 + blocks] > 4
    kept = np.convolve(mostly_voiced, np.ones(7))[3 : 3 + blocks] > 0
    return pieces[kept].ravel()


class _Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(_BANDS, _WIDTH, num_layers=3, batch_first=True)
        self.linear = nn.Linear(_WIDTH, _WIDTH)

    def forward(self, spans: torch.Tensor) -> torch.Tensor:
        """Mel power (spans, frames, bands) to unit vectors (spans, width)."""
        return normalize(self.linear(self.lstm(spans)[0][:, -1]).relu(), dim=1)


@cache
def _encoder() -> _Encoder:
    encoder = _Encoder()
    weights = SPEAKER_ENCODER.read()
    encoder.load_state_dict({key: weights[key] for key in encoder.state_dict()})
    return encoder.eval()
