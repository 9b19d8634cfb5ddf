"""Respells espeak's IPA in misaki's alphabet, which Kokoro learnt."""

import re

from leantts.text.espeak import TIE

# Stress, length and letters that ordinary spelling does not use. Not ə, ɛ, ɔ or ŋ: some do.
_IPA_ONLY = frozenset("ˈˌːɪʊɹʃʒʌɑɐɚɜɾʁᵻ")
_ONE_LETTER = {
    **{"aɪ": "I", "aʊ": "W", "eɪ": "A", "oʊ": "O", "əʊ": "Q", "ɔɪ": "Y"},
    **{"dʒ": "ʤ", "tʃ": "ʧ", "dz": "ʣ", "ts": "ʦ", "ss": "S"},
}
# Sounds that Kokoro has no symbol for. Left out, they would take a syllable with them.
_NEAREST = str.maketrans("ʏʉɵɘɫɭɬɦħʱʐʑʀɱg", "yuəəlllhhʰʒʒʁmɡ")
VOWEL = "[AIOQWYaeiouæɑɒɔəɛɜɪʊʌᵻᵊ]"
_CONSONANT = "[bdfɡhjklmnŋpɹsʃtTvwzʒʤʧðθ]"

# In each list the letters come first. The rules after them follow the habits of misaki's
# dictionary, in which Kokoro saw most words, where they differ from espeak's.
_ENGLISH = [
    (r"ə\^l", "ᵊl"),
    (r"\^|\u0303|ʲ", ""),
    ("ʔˌ?n\u0329", "tᵊn"),
    ("(.)\u0329", r"ᵊ\1"),
    ("r", "ɹ"),
    ("ɚɹ?", "əɹ"),
    ("[xç]", "k"),
    ("ɬ", "l"),
    ("ʔ", "t"),
    (r"(?<=\w)ɐ|ɐ(?!n?\b)", "ə"),
    (rf"(?<=[ɹjw]|{VOWEL}|ː)ᵊl", "əl"),  # several, trial
    (r"\bɛ(?=ks|ɡz|n\w*ˈ)", "ɪ"),  # expense
    (r"(?<=[dz])nt\b", "ᵊnt"),  # didn't
    (r"\b(ˌ?[ɪʌɛ]|kə)ŋ(?=[kɡ]\w*ˈ)", r"\1n"),  # include
    (r"(?<=\w\w\w)ɪ\b", "i"),  # early
]
_AMERICAN = [
    ("ɜːɹ?", "ɜɹ"),
    ("ː", ""),
    ("ɪə", "iə"),
    ("o", "ɔ"),
    ("e", "A"),
    ("ɹɹ", "ɹ"),
    ("ɾ", "T"),
    ("æɹ", "ɛɹ"),  # carry
    (r"ᵻ(?![zd]\b)", "ə"),  # return, but not roses
    (rf"(?<={_CONSONANT})(?<!\b[hm])ɪ(?![ŋʃɹʤʧð]|s{_CONSONANT})(?=\w*[ˈˌ])", "ə"),  # became
    (rf"([ˈˌ]\w*?{_CONSONANT})ɪ(?![ŋʃɹʤʧ]|(?:k|ks|v|vz|vli|z|st|sts|p)\b)", r"\1ə"),  # visit
    (r"(?<=[dtszvfʤ])ən(?![ˈˌ])(?!\w*ˈ)", "ᵊn"),  # prison
    (r"(?<=j)ʊ(?!ɹ)", "ə"),  # popular
    (r"\bʌn(?=\w*ˈ)", "ˌʌn"),  # unfair
    (rf"(ˈ\w*?{_CONSONANT})(?=[AIWYæɑɛ])", r"\1ˌ"),  # always
]
_BRITISH = [
    ("eə", "ɛː"),
    ("iə", "ɪə"),
    ("e", "A"),
    ("o", "ɔ"),
    ("ɾ", "t"),
    (r"(?<=[dtszvfʤʃʒkpw])ən(?![ˈˌ])(?!\w*ˈ)", "ᵊn"),  # nation
    (r"(ˈ\w*?)ˌ", r"\1"),  # exercise
]


def looks_like_ipa(text: str) -> bool:
    """Whether a transcript is phonemes, and not prose that quotes a few."""
    words = [word for word in text.split() if any(map(str.isalpha, word))]
    return 2 * sum(not _IPA_ONLY.isdisjoint(word) for word in words) > len(words)


def is_british(language: str) -> bool:
    return language.startswith("en") and not language.startswith("en-us")


def to_misaki(tied: str, language: str) -> str:
    """`tied` is espeak's output, in which `TIE` joins the letters of one phoneme."""
    for pair, letter in _ONE_LETTER.items():
        tied = tied.replace(TIE.join(pair), letter)
    if not language.startswith("en"):
        # espeak writes a hyphen after French clitics.
        return tied.replace(TIE, "").replace("-", "").translate(_NEAREST)
    for pattern, replacement in _ENGLISH + (_BRITISH if is_british(language) else _AMERICAN):
        tied = re.sub(pattern, replacement, tied)
    return tied


def with_ties(ipa: str, language: str) -> str:
    """Put back the ties that IPA transcripts leave out, where the letters suggest one."""
    pairs = ["aɪ", "aʊ", "eɪ", "oʊ", "əʊ", "ɔɪ", "dʒ", "tʃ"]
    ipa = re.sub("[\u0361\u035c]", TIE, ipa)
    if language.startswith("en"):
        ipa = re.sub("əl(?![ˈˌ]?[aeiouæɑɐɒɔəɚɛɜɪʊʌᵻ])", f"ə{TIE}l", ipa)
    elif language in ("de", "it"):
        pairs += ["ts", "dz"]
    return re.sub("|".join(pairs), lambda pair: TIE.join(pair[0]), ipa)
