"""The one place that calls espeak-ng. It is GPL, so nothing loads it until text needs it."""

import re
import threading
from functools import cache
from typing import Any

from leantts.errors import LeanTTSError

TIE = "^"
_LANGUAGE_SWITCH = re.compile(r"\([^()]*\)")
# The library keeps its state in globals.
_lock = threading.Lock()


def _engine() -> Any:
    try:
        import espeakng_loader
        from phonemizer.backend.espeak.wrapper import EspeakWrapper
    except ImportError as error:
        raise LeanTTSError(
            "Reading text needs espeak. Run `pip install phonemizer espeakng-loader`, "
            "or give phonemes with --phonemes."
        ) from error
    EspeakWrapper.set_library(espeakng_loader.get_library_path())
    EspeakWrapper.set_data_path(espeakng_loader.get_data_path())
    return EspeakWrapper()


@cache
def _voice(code: str) -> Any:
    engine = _engine()
    engine.set_voice(code)
    return engine


@cache
def languages() -> dict[str, tuple[str, str]]:
    """For each lower-case code, the code as espeak spells it and the language's name."""
    with _lock:
        voices = _engine().available_voices()
    return {voice.language.lower(): (voice.language, voice.name) for voice in voices}


def transcribe(phrase: str, language: str) -> str:
    """Stressed IPA without punctuation. `TIE` joins the letters of one phoneme."""
    code, _ = languages()[language]
    with _lock:
        phonemes = _voice(code).text_to_phonemes(phrase, True)
    return " ".join(_LANGUAGE_SWITCH.sub("", phonemes).replace("\u0361", TIE).split())
