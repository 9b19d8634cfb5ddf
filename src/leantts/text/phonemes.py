"""From written text to the phonemes that a model learnt."""

import re
from functools import cache
from typing import Any, Literal

Alphabet = Literal["misaki", "ipa"]
DEFAULT_LANGUAGE = "en-us"


def canonical_language(code: str) -> str:
    code = code.strip().lower().replace("_", "-")
    return DEFAULT_LANGUAGE if code == "en" else code


@cache
def _backend(language: str) -> Any:
    import espeakng_loader
    from phonemizer.backend import EspeakBackend
    from phonemizer.backend.espeak.wrapper import EspeakWrapper

    EspeakWrapper.set_library(espeakng_loader.get_library_path())
    EspeakWrapper.set_data_path(espeakng_loader.get_data_path())
    return EspeakBackend(
        language,
        preserve_punctuation=True,
        with_stress=True,
        tie="^",
        language_switch="remove-flags",
    )


def phonemize(text: str, language: str, alphabet: Alphabet) -> str:
    language = canonical_language(language)
    text = re.sub(r"\b(Mr|Mrs|Dr)\.", r"\1", " ".join(text.split()))
    tied = "".join(_backend(language).phonemize([text], strip=True))
    if alphabet == "misaki":
        pairs = "a^ɪ>I a^ʊ>W e^ɪ>A o^ʊ>O ə^ʊ>Q ɔ^ɪ>Y d^ʒ>ʤ t^ʃ>ʧ ə^l>ᵊl"
        if language.startswith("en"):
            pairs += " ɚ>əɹ r>ɹ x>k ç>k ɬ>l ʔn̩>tn ɾ>T ʔ>t ɜːɹ>ɜɹ ɜː>ɜɹ ː>"
            tied = re.sub(r"(?<=\w)ɐ|ɐ(?!n?\b)", "ə", tied)
        for pair in pairs.split():
            tied = tied.replace(*pair.split(">"))
    return tied.replace("^", "")
