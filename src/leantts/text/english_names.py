"""English titles, streets, initials and Roman numerals."""

import re

from leantts.text import roman
from leantts.text.abbreviations import DEGREES, SENTENCE_OPENER, STREET_NAME, TITLES, closing_stop
from leantts.text.english_numbers import ordinal
from leantts.text.rules import Rule, any_of

_WORDS = {
    **{"Ms": "Miz", "Prof": "Professor", "Jr": "Junior"},
    **{"Sr": "Senior", "Mt": "Mount", "Capt": "Captain", "Lt": "Lieutenant", "Sgt": "Sergeant"},
    **{"Dr": "Doctor", "Ave": "Avenue", "Rd": "Road", "Ltd": "Limited", "Dept": "Department"},
    **{"vs": "versus", "approx": "approximately", "etc": "etcetera"},
}
# These are words or names too, and abbreviations only with their stop.
_RANKS = {
    **{"Rev": "Reverend", "Gen": "General", "Col": "Colonel", "Maj": "Major"},
    **{"Gov": "Governor", "Sen": "Senator", "Rep": "Representative", "Hon": "Honorable"},
}
_BEFORE_NUMBERS = {"no": "number", "vol": "volume", "fig": "figure", "p": "page", "pp": "pages"}
# espeak takes a lone A before a word for the article, but reads this as the letter.
_LETTER_A = "Eigh"
_LETTERED = "appendix|class|exhibit|grade|group|option|plan|section|type|vitamin"
# Words with a capital that name no street, and the small words that begin a surname.
_NO_STREET = "(?!(?:The|A|Dear|My|Our|Hi|Hello|Thanks|Yes|No|Professor) )"
_SURNAME = r" (?:[A-Z]|(?:v[ao]n|de[nrl]?|d[aiu]|l[ae]|te[nr]|bin)\b|(?:al|el)-|d')"
_CROWNED = re.compile(r"(?i)\b(?:king|queen|pope|tsar|emperor|empress|under|reign of) $")
# The pronoun needs a verb, and takes none of these.
_NO_PRONOUN = re.compile(r"$|[.,;:!?)]|'s\b| (?:is|has|of|reigned|ruled|died)\b")
_REIGNED = re.compile(
    r" (?:was|became) (?:the )?(?i:king|queen|pope|tsar|emperor|empress|crowned)\b"
)
# As in "I'm" and "X-ray", but not the range "I-V".
_REST_OF_WORD = re.compile(r"'(?!s)\w|-[A-Za-z][a-z]")
_NEXT_NAME = re.compile(r"\.? [A-Z]")


def _is_numeral(match: re.Match[str], word: str, numeral: str) -> bool:
    """Capitals are mostly something else: I the pronoun, X a letter, IV a drip and XL a size."""
    text, start, end = match.string, match.start(), match.end("numeral")
    counted, ruler = word.lower() in roman.COUNTED, word.title() in roman.RULERS
    if numeral in ("L", "C") or (len(numeral) == 1 and _REST_OF_WORD.match(text, end)):
        return False
    if "L" in numeral or "C" in numeral:
        return counted or (len(numeral) > 2 and numeral[0] != "C" and numeral != "LIV")
    if len(numeral) > 1:
        return numeral != "IV" or counted or ruler
    before = text[max(start - 12, 0) : start]
    if counted and word.isupper() and numeral == "I":
        return word == "CHAPTER" or before.endswith("WORLD ") or bool(_NO_PRONOUN.match(text, end))
    if not ruler:
        return counted and not word.islower()
    if word.islower() or (_NEXT_NAME.match(text, end) and not _ends_sentence(text, end)):
        return False
    is_monarch = _CROWNED.search(before) or _REIGNED.match(text, end)
    return bool(numeral != "I" or is_monarch or _NO_PRONOUN.match(text, end))


def _ends_sentence(text: str, stop: int) -> bool:
    return bool(SENTENCE_OPENER.match(text, stop + 2)) and text[stop] == "."


def _roman(match: re.Match[str]) -> str:
    word, numeral = (match["word"] or "").strip(), match["numeral"]
    if not _is_numeral(match, word, numeral):
        return match[0].replace("IV", "I.V") if numeral == "IV" else match[0]
    number = roman.value_of(numeral)
    spoken = f"the {ordinal(number)}" if word.title() in roman.RULERS else number
    return f"{word} {spoken}{closing_stop(match)}"


def _if_it_abbreviates(match: re.Match[str], spoken: str) -> str:
    return match[0] if closing_stop(match) else spoken


def _letters(capitals: str) -> str:
    return _LETTER_A if capitals == "A" else ".".join(capitals)


WITH_STOPS: list[Rule] = [
    (r"\b([A-Z]{1,2})&([A-Z]{1,2})\b", lambda m: f"{_letters(m[1])} and {_letters(m[2])}"),
    (r" ?& ?", " and "),
    (
        r"(?i)\b(no|vol|fig|pp?)\.(?= ?\d)",
        lambda m: _if_it_abbreviates(m, f"{_BEFORE_NUMBERS[m[1].lower()]} "),
    ),
    (rf"\b(?P<word>[A-Za-z]++ )?(?<!\w\.)(?P<numeral>{roman.NUMERAL})(?!\.\w)\.?", _roman),
    (rf"\b(?:{TITLES.upper()}|ST)\.(?= [A-Z])", lambda m: _if_it_abbreviates(m, m[0].title())),
    (rf"\b({any_of(_RANKS)})\.(?= [A-Z])", lambda m: _RANKS[m[1]]),
    (r"(?<![\w.'-])A\.(?= )", lambda m: _if_it_abbreviates(m, _LETTER_A)),
    (rf"\b((?i:{_LETTERED})) A(?= [a-z])", rf"\1 {_LETTER_A}"),
]
WITHOUT_STOPS: list[Rule] = [
    (rf"({STREET_NAME}) St\b", r"\1 Street"),
    (rf"\b({_NO_STREET}[A-Z][a-z]++|\d++(?:st|nd|rd|th)) St\b(?! [A-Z])", r"\1 Street"),
    (r"\bSt\b", "Saint"),
    (rf"\b({_NO_STREET}[A-Z][a-z]++) Dr\b(?!{_SURNAME})", r"\1 Drive"),
    (rf"\b({any_of(_WORDS)})\b", lambda m: _WORDS[m[1]]),
    (r"\b[Ee]\.g\b", "for example"),
    (r"\b[Ii]\.e\b", "that is"),
    # espeak says "dot" inside these.
    (rf"\b(?:{DEGREES})(?=s?\b)", lambda m: m[0].replace(".", "")),
    (r"(?<![\w.])(?:[A-Z]\.){1,6}[A-Z](?='s\b)", lambda m: m[0].replace(".", "-")),
]
