"""English money and measures."""

import re

from leantts.text.abbreviations import closing_stop
from leantts.text.rules import CURRENCY, Rule, any_of

_CURRENCIES = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "€": ("euro", "euros", "cent", "cents"),
    "¥": ("yen", "yen", "sen", "sen"),
    "₹": ("rupee", "rupees", "paisa", "paise"),
}
_SCALES = {
    **{"k": "thousand", "m": "million", "mn": "million", "b": "billion", "bn": "billion"},
    **{"t": "trillion", "tn": "trillion", "mm": "million", "cr": "crore"},
}
_UNITS = {
    **{"km": "kilometer", "cm": "centimeter", "mm": "millimeter", "kg": "kilogram"},
    **{"mg": "milligram", "ml": "milliliter", "lb": "pound", "lbs": "pound", "oz": "ounce"},
    **{"ft": "foot", "yd": "yard", "yds": "yard", "mi": "mile", "gal": "gallon"},
    **{"tsp": "teaspoon", "tbsp": "tablespoon", "kW": "kilowatt", "kWh": "kilowatt-hour"},
    **{"hr": "hour", "hrs": "hour", "min": "minute", "mins": "minute", "yr": "year"},
    **{"yrs": "year", "sec": "second", "secs": "second", "ms": "millisecond"},
    **{"Hz": "hertz", "kHz": "kilohertz", "MHz": "megahertz", "GHz": "gigahertz"},
    **{"KB": "kilobyte", "MB": "megabyte", "GB": "gigabyte", "TB": "terabyte"},
    **{"mph": "mile per hour", "km/h": "kilometer per hour"},
    **{"°C": "degree Celsius", "°F": "degree Fahrenheit"},
}
# Alone these are no units: "5 m" may be millions, and "5 in" is mostly followed by a place.
_LENGTHS = {"m": "meter", "in": "inch"} | {
    u: _UNITS[u] for u in ("km", "cm", "mm", "ft", "yd", "mi")
}
_PLURALS = {"foot": "feet", "inch": "inches"}
_AMOUNT = r"\d++(?:,\d{3})*"
DECIMAL = rf"{_AMOUNT}(?:\.\d++)?"
UNIT = rf"(?:{any_of(_UNITS)})\b"
# A single letter must touch its amount, or a $5 T-shirt would cost trillions.
SCALE = (
    r"(?i:(?:[ -](?:thousand|[mb]illion|trillion|lakhs?|crores?)\b){1,2}"
    r"| ?(?:[mbt]n|cr)\b|(?:mm|[kmbt])\b)"
)


def _not_a_year(amount: str) -> str:
    return re.sub(r"^([1-9])(\d{3})$", r"\1,\2", amount)


def _money(match: re.Match[str]) -> str:
    symbol, whole, fraction, scale = match.groups()
    one, many, small, smalls = _CURRENCIES[symbol]
    if scale or (fraction and len(fraction) != 2):
        scale = (scale or "").strip(" -").lower()
        amount = f"{whole}.{fraction}" if fraction else _not_a_year(whole)
        return f" {amount} {_SCALES.get(scale, scale)} {many}"
    cents = int(fraction or 0)
    amount = f"{_not_a_year(whole)} {one if whole == '1' else many}"
    parts = [amount] if whole != "0" or not cents else []
    if cents:
        parts.append(f"{cents} {small if cents == 1 else smalls}")
    return " " + " and ".join(parts)


def _measure(match: re.Match[str], name: str, shape: str = "") -> str:
    unit, space, rest = name.partition(" ")
    if match[1] != "1" and not unit.endswith("hertz"):
        unit = _PLURALS.get(unit, f"{unit}s")
    return f"{_not_a_year(match[1])} {shape}{unit}{space}{rest}{closing_stop(match)}"


_MEASURED = rf"(?<![\w.,])({DECIMAL}) ?"
_LENGTH = f"({any_of(_LENGTHS)})"
_STOP = r"(?:\.(?![\w.]))?"
RULES: list[Rule] = [
    (rf"({CURRENCY})\.(?=\d)", r"\g<1>0."),
    (rf"{_MEASURED}({CURRENCY})(?! ?\d)", r"\2\1"),
    (rf"({CURRENCY}) ?({_AMOUNT})(?:\.(\d+))?({SCALE})?", _money),
    (rf"{_MEASURED}{_LENGTH}²", lambda m: _measure(m, _LENGTHS[m[2]], "square ")),
    (rf"{_MEASURED}{_LENGTH}³", lambda m: _measure(m, _LENGTHS[m[2]], "cubic ")),
    (rf"{_MEASURED}sq\.? ?{_LENGTH}\b{_STOP}", lambda m: _measure(m, _LENGTHS[m[2]], "square ")),
    (rf"{_MEASURED}in\.(?= [a-z]|,)", lambda m: _measure(m, "inch")),
    (rf"{_MEASURED}({UNIT}){_STOP}", lambda m: _measure(m, _UNITS[m[2]])),
]
