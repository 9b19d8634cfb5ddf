"""Rewrites what espeak would misread, and leaves plain numbers for it to spell out."""

import html
import re
import unicodedata

from leantts.text import german
from leantts.text.abbreviations import only_abbreviates
from leantts.text.rules import Rule, any_of, rewrite

_LOOKALIKES = {
    **{"'": "’‘ʼ´`‚", '"': "“”„‟«»「」『』", "-": "‐‑−", "—": "―", "(": "[{（", ")": "]}）"},
    **{".": "。।॥", ",": "，、،", "!": "！", "?": "？؟", ";": "；", ":": "："},
}
_MARKS = {ord(other): mark for mark, others in _LOOKALIKES.items() for other in others}
# What a text keeps of the web page or the terminal that it was copied from.
_MARKUP: list[Rule] = [
    (r"\x1b\[[\d;]*m|</?(?:b|i|u|em|strong|span)>", ""),
    (r"</?(?:p|br|div|li) ?/?>", " "),
    (r"&#?\w{1,8};", lambda m: html.unescape(m[0])),
]
_TYPOGRAPHY: list[Rule] = [
    # Invisible characters, but not the joiners that Indic and Persian spelling needs.
    (r"[\x00-\x08\x0e-\x1b\x7f\u00ad\u200b\u200e\u200f\u2060\ufeff\ud800-\udfff]", ""),
    (r"\s+", " "),
    # Ligatures, full-width letters and one-character units, which espeak passes over.
    (r"[\ufb00-\ufb06\uff10-\uff5a℃℉\u3380-\u33df]", lambda m: unicodedata.normalize("NFKC", m[0])),
    (r"\.(?: ?\.){2,}", "…"),
    (r"-{2,}|(?<!\S)[-–](?!\S)|(?<!\d)–|–(?!\d)", "—"),
    # Other stars and underscores are Markdown's emphasis.
    (r"(?<=\d) ?\* ?(?=\d)", " × "),
    (r"(?<=\w)[*_]+(?=\w)", " "),
    (r"[*_]+|^#+ ", ""),
    (r" +(?=[ ,.;:!?](?!\d))", ""),
]

_CURRENCIES = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "€": ("euro", "euros", "cent", "cents"),
    "¥": ("yen", "yen", "sen", "sen"),
    "₹": ("rupee", "rupees", "paisa", "paise"),
}
_SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion"}
_UNITS = {
    **{"km": "kilometer", "cm": "centimeter", "mm": "millimeter", "kg": "kilogram"},
    **{"mg": "milligram", "ml": "milliliter", "lb": "pound", "lbs": "pound", "oz": "ounce"},
    **{"KB": "kilobyte", "MB": "megabyte", "GB": "gigabyte", "TB": "terabyte"},
    **{"mph": "mile per hour", "km/h": "kilometer per hour"},
    **{"°C": "degree Celsius", "°F": "degree Fahrenheit"},
}
_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
_MONTH_OF = {month[:3]: month for month in _MONTHS}
_WORDS = {
    **{"Ms": "Miz", "Prof": "Professor", "Jr": "Junior"},
    **{"Sr": "Senior", "Mt": "Mount", "Capt": "Captain", "Lt": "Lieutenant", "Sgt": "Sergeant"},
    **{"Dr": "Doctor", "Ave": "Avenue", "Rd": "Road", "Ltd": "Limited", "Dept": "Department"},
    **{"vs": "versus", "approx": "approximately", "etc": "etcetera"},
}
# These are words or names too, and abbreviations only with their stop.
_TITLES = {
    **{"Rev": "Reverend", "Gen": "General", "Col": "Colonel", "Maj": "Major"},
    **{"Gov": "Governor", "Sen": "Senator", "Rep": "Representative", "Hon": "Honorable"},
}
_BEFORE_NUMBERS = {"no": "number", "vol": "volume", "fig": "figure", "p": "page", "pp": "pages"}
_COUNTED = "act appendix article book chapter class level part phase scene section type volume war"
_REGNAL = (
    "Alexander Benedict Catherine Charles Edward Elizabeth Frederick George Gregory Henry James "
    "John Leo Louis Napoleon Nicholas Paul Peter Philip Pius Ramesses Richard Wilhelm William"
)
_DECADES = "tens twenties thirties forties fifties sixties seventies eighties nineties"
_FRACTIONS = {"2": ("half", "halves"), "4": ("quarter", "quarters")}
_AMOUNT = r"\d+(?:,\d{3})*"
_DECIMAL = rf"{_AMOUNT}(?:\.\d+)?"
_CURRENCY = f"[{''.join(_CURRENCIES)}]"


def _money(match: re.Match[str]) -> str:
    symbol, whole, fraction, scale = match.groups()
    one, many, small, smalls = _CURRENCIES[symbol]
    if scale or (fraction and len(fraction) != 2):
        scale = (scale or "").strip().lower()
        amount = f"{whole}.{fraction}" if fraction else whole
        return f" {amount} {_SCALES.get(scale, scale)} {many}"
    cents = int(fraction or 0)
    # The comma keeps an amount from being read as a year.
    amount = re.sub(r"^(\d)(\d{3})$", r"\1,\2", whole)
    parts = [f"{amount} {one if whole == '1' else many}"] if whole != "0" or not cents else []
    if cents:
        parts.append(f"{cents} {small if cents == 1 else smalls}")
    return " " + " and ".join(parts)


def _measure(match: re.Match[str]) -> str:
    amount, (unit, _, rest) = match[1], _UNITS[match[2]].partition(" ")
    amount = re.sub(r"^(\d)(\d{3})$", r"\1,\2", amount)
    return f"{amount} {unit}{'' if amount == '1' else 's'} {rest}".rstrip()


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


def _ordinal(number: int) -> str:
    teen = 10 < number % 100 < 14
    return f"{number}{'th' if teen else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"


def _fraction(match: re.Match[str]) -> str:
    above, below = match.groups()
    if int(above) >= int(below):
        return f"{above} {below}"
    named = {"3": "third", "5": "fifth", "6": "sixth", "8": "eighth", "10": "tenth"}.get(below)
    one, many = _FRACTIONS.get(below) or (named, f"{named}s")
    return f"{above} {one if above == '1' else many}"


def _roman(match: re.Match[str]) -> str:
    word, numeral = (match[1] or "").strip(), match[2]
    counted, regnal = word.lower() in _COUNTED.split(), word in _REGNAL.split()
    # "I" is mostly the pronoun, "X" a letter and "IV" a drip.
    if len(numeral) == 1 and not (counted and word.istitle()):
        return match[0]
    if numeral == "IV" and not (counted or regnal):
        return f"{word} I.V"
    values = [{"I": 1, "V": 5, "X": 10}[letter] for letter in numeral]
    number = sum(-a if a < b else a for a, b in zip(values, [*values[1:], 0], strict=True))
    return f"{word} the {_ordinal(number)}" if regnal else f"{word} {number}"


# Order matters: amounts, times and dates claim their digits before years and ranges do.
_ENGLISH: list[Rule] = [
    (rf"(?<!\S)-(?={_CURRENCY})", "minus "),
    (rf"({_CURRENCY})\.(?=\d)", r"\g<1>0."),
    (rf"(?<![\w.,])({_DECIMAL}) ?({_CURRENCY})(?! ?\d)", r"\2\1"),
    (rf"({_CURRENCY})({_DECIMAL})[-–]\1?(?=\d)", r"\2 to \1"),
    (
        rf"({_CURRENCY}) ?({_AMOUNT})(?:\.(\d+))?"
        r"( (?:thousand|[mb]illion|trillion)\b|(?:[kKmMB]|bn)\b)?",
        _money,
    ),
    (rf"(?<![\w.,])({_DECIMAL}) ?({any_of(_UNITS)})\b", _measure),
    (r"(?<![\d:.])\b(1[0-2]|0?\d)(?:[:.]([0-5]\d))? ?([aApP])\.?[mM]\b", _time),
    (r"(?<![\d:])\b(2[0-3]|[01]?\d):([0-5]\d)()\b(?!:\d)", _time),
    (
        r"\b(\d{4})-(0[1-9]|1[0-2])-([0-3]\d)\b",
        lambda m: f"{_MONTHS[int(m[2]) - 1]} {_ordinal(int(m[3]))}, {m[1]}",
    ),
    (rf"\b({any_of(_MONTH_OF)})t?\.? (?=\d)", lambda m: f"{_MONTH_OF[m[1]]} "),
    (rf"\b({any_of(_MONTHS)}) ([0-3]?\d)\b(?![.,:]?\d)", lambda m: f"{m[1]} {_ordinal(int(m[2]))}"),
    (
        rf"(?i:\bthe )?(?<![\w.,:-])([0-3]?\d) ({any_of(_MONTHS)})\b",
        lambda m: f"the {_ordinal(int(m[1]))} of {m[2]}",
    ),
    (r"(?<=\d) ?< ?(?=\d)", " less than "),
    (r"(?<=\d) ?> ?(?=\d)", " greater than "),
    (r"(?<!\S)~(?=\d)", "about "),
    (r"(?<=\w)[²³]", lambda m: " squared" if m[0] == "²" else " cubed"),
    # Telephone numbers.
    (r"\b(?:\d{3}-)?\d{3}-\d{4}\b", lambda m: " ".join(m[0]).replace(" -", ",")),
    (r"(?<![\w-])(\d+(?:[.,]\d+)*)[-–](?=\d++(?!-))", r"\1 to "),
    (r"(?<![\d/])\b(\d)/([2-68]|10)\b(?!/)", _fraction),
    (r"(?<=\d)[-/–](?=\d)", " "),
    (r"(?<![\w.,])'?(1[1-9]|20)?(\d)0'?s\b", _decade),
    (r"(?<![\w#])(?<!\d[.,])(?:1[1-9]|20)\d\d\b(?![.,]\d|%)", _year),
    (r"(?<![\w.])\.(?=\d)", "point "),
    (r"#(?=\d)|№ ?", "number "),
    (r" ?& ?", " and "),
    (r"(?i)\b(no|vol|fig|pp?)\. ?(?=\d)", lambda m: f"{_BEFORE_NUMBERS[m[1].lower()]} "),
    (r"\b([A-Za-z]+ )?(?=[IVX])(X{0,3}(?:IX|IV|V?I{0,3}))(?<=[IVX])\b", _roman),
    (rf"\b({any_of(_TITLES)})\.(?= [A-Z])", lambda m: _TITLES[m[1]]),
]
_ENGLISH_WITHOUT_STOPS: list[Rule] = [
    (r"\b((?!The )[A-Z][a-z]+|\d+(?:st|nd|rd|th)) St\b(?! [A-Z])", r"\1 Street"),
    (r"\bSt\b", "Saint"),
    (r"\b([A-Z][a-z]+) Dr\b(?! [A-Z])", r"\1 Drive"),
    (rf"\b({any_of(_WORDS)})\b", lambda m: _WORDS[m[1]]),
    (r"\b[Ee]\.g\b", "for example"),
    (r"\b[Ii]\.e\b", "that is"),
]
# Elsewhere a currency is said after its amount, wherever it is written.
_CURRENCY_LAST: list[Rule] = [(r"(?<!\d)(?<!\d )([$£€¥₹]) ?(\d+(?:[.,]\d+)*)", r"\2 \1")]
_HINDI_WORDS = {"₹": "रुपये", "रु": "रुपये", "डॉ": "डॉक्टर", "प्रो": "प्रोफ़ेसर"}
_HINDI: list[Rule] = [
    (r"(?<!\S)रु\. ?(\d+(?:[.,]\d+)*)", r"\1 ₹"),
    (r"(₹)|(?<!\S)(रु|डॉ|प्रो)[.॰]", lambda m: f" {_HINDI_WORDS[m[1] or m[2]]} "),
]
# The rules that see every full stop, and those that see none after an abbreviation.
_RULES: dict[str, tuple[list[Rule], list[Rule]]] = {
    "en": (_ENGLISH, _ENGLISH_WITHOUT_STOPS),
    "de": (_CURRENCY_LAST + german.WITH_STOPS, german.WITHOUT_STOPS),
    "hi": (_CURRENCY_LAST + _HINDI, []),
}


def normalize(text: str, language: str) -> str:
    """The text in plain typography, in which every mark that is left stands for a pause."""
    with_stops, without_stops = _RULES.get(language.partition("-")[0], (_CURRENCY_LAST, []))
    text = unicodedata.normalize("NFC", rewrite(text, _MARKUP)).translate(_MARKS)
    text = rewrite(text, _TYPOGRAPHY + with_stops)
    text = re.sub(r"\.(?!\w)", lambda m: "" if only_abbreviates(m.string, m.start()) else ".", text)
    text = rewrite(text, without_stops)
    return " ".join(re.sub(r'(\(|(?<!\S)") +(?=\d)', r"\1", text).split())
