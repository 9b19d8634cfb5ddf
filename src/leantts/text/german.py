"""German dates, ordinals, money and abbreviations, which espeak reads sign by sign."""

import re

from leantts.text.rules import Rule, any_of

MONTHS = (
    *("Januar", "Februar", "März", "April", "Mai", "Juni", "Juli"),
    *("August", "September", "Oktober", "November", "Dezember"),
)
# After these words a number with a stop is an ordinal. They decide its ending.
_ENDINGS = {
    **dict.fromkeys(("am", "im", "vom", "zum", "zur", "beim", "dem", "den", "des"), "en"),
    **dict.fromkeys(("der", "die", "das"), "e"),
}
BEFORE_ORDINALS = any_of(_ENDINGS)
_BEFORE_DATIVE = "an|auf|aus|bei|in|mit|nach|seit|von|vor|zu"
_SMALL_ORDINALS = (
    *("nullt", "erst", "zweit", "dritt", "viert", "fünft", "sechst", "siebt", "acht", "neunt"),
    *("zehnt", "elft", "zwölft", "dreizehnt", "vierzehnt", "fünfzehnt", "sechzehnt"),
    *("siebzehnt", "achtzehnt", "neunzehnt"),
)
_ONES = ("ein", "zwei", "drei", "vier", "fünf", "sechs", "sieben", "acht", "neun")
_TENS = ("zwanzig", "dreißig", "vierzig", "fünfzig", "sechzig", "siebzig", "achtzig", "neunzig")
_CURRENCIES = {"€": "Euro", "EUR": "Euro", "Euro": "Euro", "$": "Dollar", "£": "Pfund"}
_UNITS = {
    **{"km": "Kilometer", "m": "Meter", "cm": "Zentimeter", "mm": "Millimeter"},
    **{"kg": "Kilogramm", "km/h": "Kilometer pro Stunde", "°C": "Grad Celsius"},
}
_WORDS = {
    **{"Dr": "Doktor", "Prof": "Professor", "Hr": "Herr", "Nr": "Nummer", "ca": "circa"},
    **{"bzw": "beziehungsweise", "usw": "und so weiter", "vgl": "vergleiche", "Str": "Straße"},
    **{"Mio": "Millionen", "Mrd": "Milliarden", "ggf": "gegebenenfalls", "evtl": "eventuell"},
}
_AMOUNT = r"(?<![\d.,])(\d{1,9}(?:\.\d{3}){0,3})"


def _ordinal(before: str, number: int) -> str:
    """`before` is the article, if any, with its preposition and the space after it."""
    words = before.lower().split()
    ending = "en" if len(words) > 1 else _ENDINGS[words[0]] if words else "er"
    if number < len(_SMALL_ORDINALS):
        return f"{before}{_SMALL_ORDINALS[number]}{ending}"
    tens, ones = divmod(number, 10)
    return f"{before}{_ONES[ones - 1] + 'und' if ones else ''}{_TENS[tens - 2]}st{ending}"


def _counted(amount: str) -> str:
    return "ein" if amount == "1" else amount


def _money(match: re.Match[str]) -> str:
    cents = int(match[2]) if match[2] and match[2].isdigit() else ""
    return f"{_counted(match[1])} {_CURRENCIES[match[3]]} {cents or ''}".rstrip()


_ARTICLE = rf"((?i:\b(?:(?:{_BEFORE_DATIVE}) der|{BEFORE_ORDINALS}) ))"
# These still see every full stop.
WITH_STOPS: list[Rule] = [
    (r"\bz\. ?B\.", "zum Beispiel"),
    (r"\bd\. ?h\.", "das heißt"),
    (r"\bu\. ?a\.", "unter anderem"),
    (
        r"(?<![\d.])([0-3]?\d)\. ?(1[0-2]|0?[1-9])\.(\d{4}\b)?(?!\d)",
        lambda m: f"{m[1]}. {MONTHS[int(m[2]) - 1]} {m[3] or ''}".rstrip(),
    ),
    (rf"{_ARTICLE}(\d\d?)\.(?= \w)", lambda m: _ordinal(m[1], int(m[2]))),
    (rf"(?<![\d.])(\d\d?)\.(?= (?:{any_of(MONTHS)})\b)", lambda m: _ordinal("", int(m[1]))),
    (rf"{_AMOUNT}(?:,(\d\d|-))? ?(€|EUR\b|Euro\b|\$|£)", _money),
    (
        rf"{_AMOUNT}(,\d+)? ?({any_of(_UNITS)})\b",
        lambda m: f"{_counted(m[1] + (m[2] or ''))} {_UNITS[m[3]]}",
    ),
    (
        r"\b([0-2]?\d)[:.]([0-5]\d) Uhr\b",
        lambda m: f"{_counted(str(int(m[1])))} Uhr {int(m[2]) or ''}".rstrip(),
    ),
    (
        r"(?<![\w.,])(1[1-9])(\d\d)\b(?![.,]\d| ?%| (?:Euro|Dollar|Pfund|Kilo|Meter))",
        lambda m: f"{m[1]} hundert {int(m[2]) or ''}".rstrip(),
    ),
]
WITHOUT_STOPS: list[Rule] = [
    (r"\bz[. ]B\b", "zum Beispiel"),
    (rf"\b({any_of(_WORDS)})\b", lambda m: _WORDS[m[1]]),
]
