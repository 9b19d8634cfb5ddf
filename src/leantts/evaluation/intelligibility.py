"""Whether the words can be made out, with Whisper (Radford et al., 2022) as the listener."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from leantts.errors import LeanTTSError
from leantts.evaluation.extra import require
from leantts.evaluation.features import RATE, at_16_khz
from leantts.store.hub import download, download_folder

_WHISPER = "openai/whisper-base"
# The languages that espeak and Whisper name differently.
_WHISPER_CODES = {"cmn": "zh", "nb": "no"}
# Scripts that put no spaces between words, whose errors are therefore counted by character.
_UNSPACED = {"ja", "lo", "my", "th", "zh"}


def language_code(language: str) -> str:
    """Whisper's name for an espeak language: "en" for "en-us"."""
    code = language.lower().replace("_", "-").partition("-")[0]
    return _WHISPER_CODES.get(code, code)


class Transcriber:
    """Writes down what mono speech in one language says."""

    def __init__(self, language: str) -> None:
        transformers = require("transformers")
        self._language = language_code(language)
        folder = download_folder(_WHISPER, ["*.json", "merges.txt", "model.safetensors"])
        with _quiet():
            self._processor = transformers.WhisperProcessor.from_pretrained(folder)
            self._model = transformers.WhisperForConditionalGeneration.from_pretrained(
                folder, use_safetensors=True
            )
        if f"<|{self._language}|>" not in self._model.generation_config.lang_to_id:
            raise LeanTTSError(
                f"Whisper does not know the language {language!r}, so word errors cannot be "
                "counted. If the recordings are in another language, prepare them with --language."
            )

    def __call__(self, samples: np.ndarray, rate: int) -> str:
        audio = at_16_khz(samples, rate)
        # Whisper hears 30 s at a time, and moves through anything longer by its timestamps.
        long = len(audio) > self._processor.feature_extractor.n_samples
        with _quiet():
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

    Both sides pass through Whisper's normaliser, so case and punctuation are no errors; nor, in
    English, are British spellings, contractions or numbers written as digits.
    """
    normalise = _normaliser(language_code(language))
    return float(
        require("jiwer").wer([normalise(r) for r in references], [normalise(h) for h in hypotheses])
    )


def _normaliser(code: str) -> Callable[[str], str]:
    normalisers = require("transformers.models.whisper.english_normalizer")
    if code == "en":
        spellings = json.loads(download(_WHISPER, "normalizer.json").read_bytes())
        return normalisers.EnglishTextNormalizer(spellings)
    return normalisers.BasicTextNormalizer(split_letters=code in _UNSPACED)


@contextmanager
def _quiet() -> Iterator[None]:
    """Hold back transformers' bars, and its advice on settings that the user cannot reach."""
    logging = require("transformers.utils.logging")
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
