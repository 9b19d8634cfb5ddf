"""What Tacotron 2 reads: letters, with ARPAbet in braces as in `{HH AH0 L OW1} there`."""

import re
import string
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from leantts.text.cleaners import Cleaner, clean
from leantts.text.splitting import split_text

_VOWELS = "AA AE AH AO AW AY EH ER EY IH IY OW OY UH UW"
_CONSONANTS = "B CH D DH F G HH JH K L M N NG P R S SH T TH V W Y Z ZH"
_ARPABET = sorted(
    [vowel + stress for vowel in _VOWELS.split() for stress in ("", "0", "1", "2")]
    + _CONSONANTS.split()
)

# Published weights depend on every position. A phoneme is told from a letter by its "@".
TACOTRON_SYMBOLS = (
    *"_-!'(),.:;? ",
    *string.ascii_uppercase,
    *string.ascii_lowercase,
    *(f"@{phoneme}" for phoneme in _ARPABET),
)


def spell(text: str, cleaner: Cleaner) -> list[str]:
    """The symbols of `text`, whether or not a model knows them."""
    symbols: list[str] = []
    for index, piece in enumerate(re.split(r"\{([^{}]+)\}", unicodedata.normalize("NFC", text))):
        symbols += [f"@{name}" for name in piece.split()] if index % 2 else clean(piece, cleaner)
    return symbols


def ids_of(spelt: Iterable[str], symbols: Sequence[str]) -> list[int]:
    """Places in `symbols`. What is not there is left out, which the caller reports."""
    places = {symbol: place for place, symbol in enumerate(symbols)}
    return [places[symbol] for symbol in spelt if symbol in places]


def pieces_of(text: str, cleaner: Cleaner, most_symbols: int) -> Iterator[list[str]]:
    """The symbols of each sentence, with long ones cut at clauses, then words."""
    for sentence in split_text(text, len(text) + 1):
        spelt = spell(sentence, cleaner)
        # Braces around nothing but a space leave two spaces in a row.
        spelt = [s for i, s in enumerate(spelt) if s != " " or spelt[i - 1 : i] != [" "]]
        # Cut once it is spelt, since numbers grow, and with one character for each phoneme.
        outline = "".join(symbol if len(symbol) == 1 else "x" for symbol in spelt)
        if len(outline) <= most_symbols:
            yield spelt
            continue
        start = 0
        for piece in split_text(outline, most_symbols):
            start = outline.index(piece, start)
            yield spelt[start : start + len(piece)]
            start += len(piece)
