"""English telephone numbers, ranges, times, dates and fractions."""

import re
import unicodedata

from leantts.text import english_amounts
from leantts.text.abbreviations import closing_stop
from leantts.text.english_amounts import DECIMAL, SCALE, UNIT
from leantts.text.rules import CURRENCY, Rule, any_of, join_thousands

_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
_MONTH_OF = {month[:3]: month for month in _MONTHS if month != "May"} | {"Sept": "September"}
_DECADES = "tens twenties thirties forties fifties sixties seventies eighties nineties"
_PARTS = {
    **{"2": "half", "3": "third", "4": "quarter", "5": "fifth", "6": "sixth"},
    **{"8": "eighth", "10": "tenth"},
}


def ordinal(number: int | str) -> str:
    number = int(number)
    teen = 10 < number % 100 < 14
    return f"{number}{'th' if teen else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"


def _dialled(match: re.Match[str]) -> str:
    groups = [" ".join(digits) for digits in re.findall(r"\d+", match[0])]
    return "plus " * match[0].startswith("+") + ", ".join(groups)


def _international(match: re.Match[str]) -> str:
    """A shorter one is more likely a gain, such as "+1 000 000"."""
    return _dialled(match) if sum(map(str.isdigit, match[0])) >= 10 else match[0]


def _two_digits(digits: str) -> str:
    return f"oh {digits[1]}" if digits[0] == "0" else digits


def _year(match: re.Match[str]) -> str:
    century, rest = match[0][:2], match[0][2:]
    if century == "20" and rest < "10":
        return match[0]
    return f"{century} {'hundred' if rest == '00' else _two_digits(rest)}"


def _decade(match: re.Match[str]) -> str:
    century, tens = match[1] or "", int(match[2])
    if tens:
        return f"{century} {_DECADES.split()[tens - 1]}"
    return "2 thousands" if century == "20" else f"{century} hundreds"


def _time(match: re.Match[str]) -> str:
    hour, minutes, half = int(match[1]), match[2] or "00", match[3]
    spoken = "" if half else "o'clock" if hour <= 12 else "hundred"
    if minutes != "00":
        spoken = _two_digits(minutes)
    return f"{hour} {spoken} {half.upper() + '.M' if half else ''}".rstrip()


def _fraction(match: re.Match[str]) -> str:
    whole, above, below = match.groups()
    if int(above) >= int(below):
        return match[0].replace("/", " ")
    if not whole:
        return f"{above} {_PARTS[below]}{'' if above == '1' else 's'}"
    count = above if above != "1" else "an" if below == "8" else "a"
    return f"{whole} and {count} {_PARTS[below]}{'' if above == '1' else 's'}"


_MONTH = f"({any_of(_MONTHS)})"
_SHORT_MONTH = f"({any_of(_MONTH_OF)})"
_DAY = r"([0-3]?\d)"
_HALF_OF_DAY = r" ?[aApP]\.?[mM]\b\.?"
_CLOCK = rf"\d\d?(?::\d\d(?:{_HALF_OF_DAY})?|{_HALF_OF_DAY})"
# A hyphen beside a number makes it one link of a chain, such as a serial number.
_STARTS_NUMBER = r"(?<![\w–-])(?<!\d[.,:])"
_SUFFIX = rf"{_HALF_OF_DAY}| ?(?:%|{UNIT}|°|{CURRENCY})|{SCALE}|st|nd|rd|th|'?s|g"
# Round numbers, pages, prices and measures make "500-1000" a range.
_NOT_DIALLED = rf"(?<!{CURRENCY})(?<!pp\. )(?<!pages )(?![1-9]\d0-[1-9]\d\d0|[\d-]{{8}} ?{UNIT})"

_TELEPHONES: list[Rule] = [
    (
        r"(?<![\w+])\+\d{1,15}+(?:[-. ]?\(\d{1,4}\) ?\d{1,8}+|[-. ]\d{1,8}+){0,5}(?![.,]?\d)",
        _international,
    ),
    (rf"{_STARTS_NUMBER}(?:1[-. ]?)?(?:\(\d{{3}}\) ?|\d{{3}}[-. ])\d{{3}}-\d{{4}}\b", _dialled),
    (
        rf"{_STARTS_NUMBER}(?:1[-. ]?)?(?:\(\d{{3}}\) ?\d{{3}}[. ]|\d{{3}}\.\d{{3}}\.)\d{{4}}\b",
        _dialled,
    ),
    (rf"{_STARTS_NUMBER}(?=\d{{3}}-){_NOT_DIALLED}\d{{3}}-\d{{4}}\b", _dialled),
]
_GROUPING: list[Rule] = [
    join_thousands(","),
    # India groups by twos above the thousands, which espeak reads as separate numbers.
    (
        r"(?<![\d.,])[1-9]\d?(?:,\d\d){1,6},\d{3}(?!,?\d)",
        lambda m: f"{int(m[0].replace(',', '')):,}",
    ),
    (r"(?<=\d) ?([¼-¾⅓-⅞])", lambda m: " " + unicodedata.normalize("NFKC", m[1]).replace("⁄", "/")),
]
_DATES: list[Rule] = [
    (
        r"\b(\d{4})-(0[1-9]|1[0-2])-([0-3]\d)\b",
        lambda m: f"{_MONTHS[int(m[2]) - 1]} {ordinal(m[3])}, {m[1]}",
    ),
    (rf"\b{_SHORT_MONTH}\.? (?=\d)", lambda m: f"{_MONTH_OF[m[1]]} "),
    (
        rf"\b(\d\d?(?:(?:st|nd|rd|th)(?: of)?)?) {_SHORT_MONTH}\b(?! [A-Z][a-z])\.?",
        lambda m: f"{m[1]} {_MONTH_OF[m[2]]}{closing_stop(m)}",
    ),
    (rf"\b({_MONTH} \d\d?|\d\d? {_MONTH})[-–](?={_MONTH} \d|\d\d? {_MONTH})", r"\1 to "),
    (
        rf"\b{_MONTH} {_DAY}[-–]{_DAY}\b(?![-.,:]?\d)",
        lambda m: f"{m[1]} {ordinal(m[2])} to {ordinal(m[3])}",
    ),
    (
        rf"(?i:\bthe )?(?<![\w.,:-]){_DAY}[-–]{_DAY} {_MONTH}\b",
        lambda m: f"the {ordinal(m[1])} to the {ordinal(m[2])} of {m[3]}",
    ),
]
_RANGES: list[Rule] = [
    # No range, but a way to write one and a half.
    (rf"{_STARTS_NUMBER}(\d{{1,3}})-(?=\d/\d\b(?!/))", r"\1 "),
    # Between other numbers, a dash with spaces around it is as likely a pause.
    (rf"{_STARTS_NUMBER}({_CLOCK}) — (?={_CLOCK})", r"\1 to "),
    (r"(?<=[\d%CF])–-(?=\d)", " to minus "),
    (rf"({CURRENCY})({DECIMAL})[-–]\1?(?=\d)", r"\2 to \1"),
    (
        rf"{_STARTS_NUMBER}(\d++(?:[.,:]\d++)*+(?:{_SUFFIX})?)[-–](?={CURRENCY}?\d++(?!-\d))",
        r"\1 to ",
    ),
]
# Order matters: amounts, times and dates claim their digits before years do.
RULES: list[Rule] = [
    *_TELEPHONES,
    *_GROUPING,
    (rf"(?<![^\s(=])(\"?)-(?={CURRENCY}?\.?\d)", r"\1minus "),
    *_DATES,
    *_RANGES,
    *english_amounts.RULES,
    (r"(?<![\d:.])\b(1[0-2]|0?\d)(?:[:.]([0-5]\d))? ?([aApP])\.?[mM]\b", _time),
    (r"(?<![\d:])\b(2[0-3]|[01]?\d):([0-5]\d)()\b(?!:\d)", _time),
    (rf"\b{_MONTH} {_DAY}\b(?![.,:]?\d)", lambda m: f"{m[1]} {ordinal(m[2])}"),
    (rf"(?i:\bthe )?(?<![\w.,:-]){_DAY} {_MONTH}\b", lambda m: f"the {ordinal(m[1])} of {m[2]}"),
    (r"(?<=\d) ?< ?(?=\d)", " less than "),
    (r"(?<=\d) ?> ?(?=\d)", " greater than "),
    (r"(?<!\S)~(?=\d)", "about "),
    (r"(?<=\w)[²³]", lambda m: " squared" if m[0] == "²" else " cubed"),
    (r"(?:(?<![\w.,/])(\d{1,3}) )?(?<![\d/])\b(\d)/([2-68]|10)\b(?!/)", _fraction),
    (r"(?<=\d)[-/–](?=\d)", " "),
    (r"(?<![\w.,])'?(1[1-9]|20)?(\d)0'?s\b", _decade),
    (r"(?<![\w#])(?<!\d[.,])(?:1[1-9]|20)\d\d\b(?![.,]\d|%)", _year),
    (r"(?<![\w.])\.(?=\d)", "point "),
    (r"#(?=\d)|№ ?", "number "),
]
