import numpy as np
from support import shared

from leantts.text.symbols import KOKORO_SYMBOLS, STYLETTS2_SYMBOLS, SymbolTable


def test_styletts2_ids_are_the_originals():
    vectors = np.load(shared("reference/styletts2/vectors-ljspeech.npz"))
    assert tuple(map(chr, vectors["text.symbols"])) == STYLETTS2_SYMBOLS
    ids = SymbolTable(STYLETTS2_SYMBOLS).encode(str(vectors["text.string"]))
    assert ids == vectors["text.ids"].tolist()


def test_kokoro_ids_are_its_tokenizers():
    assert (len(KOKORO_SYMBOLS), sum(map(bool, KOKORO_SYMBOLS))) == (178, 115)
    ids = SymbolTable(KOKORO_SYMBOLS).encode("həlˈO, \u0303Tʤᵻ")
    assert ids == [50, 83, 54, 156, 31, 3, 16, 17, 36, 82, 177]


def test_what_is_left_out_is_counted():
    table = SymbolTable(["", "a", "b"])
    assert table.encode("a_b9_") == [1, 2]
    assert table.unknown("a_b9_") == {"_": 2, "9": 1}
