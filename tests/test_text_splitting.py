import random

import pytest

from leantts.text.splitting import split_text


@pytest.mark.parametrize(
    "sentences",
    [
        ["Hello."],
        ["One.", "Two!", "Three?", "four."],
        ["Mr. Smith met Dr. J. R. King, e.g. at No. 5.", "It cost $3.50."],
        ["I said no.", "So did I.", "Nobody came."],
        ["The U.S. Army has tanks, guns, etc.", "They left at 5 p.m.", "We stayed."],
        ['"Really?" he asked.', '"Yes."', "Well... maybe."],
        ["1. Mix the flour.", "2. Bake it."],
        ["Am 3. Oktober kam u. a. der 2. Zug.", "Berlin, 9. Mai.", "I am 5.", "Tom is 6."],
        ["डॉ. शर्मा आए।", "यह भारत है।", "मैं ठीक हूँ।"],
        ["həlˈO.", "plˈæn ˈA.", "wˌʌt ɪz ɪt?"],
        ["həlˈoʊ .", "wˌʌt ɪz ɪt ? !"],
    ],
)
def test_text_is_cut_at_the_ends_of_sentences(sentences):
    assert split_text(" ".join(sentences)) == sentences


def test_sentences_need_no_space_between_them_in_chinese():
    assert split_text("你好。再见！") == ["你好。", "再见！"]


def test_a_blank_line_ends_a_sentence_and_a_line_break_does_not():
    assert split_text("Chapter One\r\n\r\nIt was\r\nlate.") == ["Chapter One", "It was late."]


def test_a_long_sentence_is_cut_at_a_clause():
    clauses = ["When the rain had stopped at last,", "we walked 1,000 steps down to the river."]
    assert split_text(" ".join(clauses), 60) == clauses


def test_a_sentence_without_clauses_is_cut_evenly_between_words():
    assert [len(piece.split()) for piece in split_text("word " * 22, 100)] == [11, 11]


def test_no_text_gives_no_pieces():
    assert split_text(" \n\n ") == []


@pytest.mark.parametrize("seed", range(20))
def test_pieces_fit_and_nothing_is_lost(seed):
    rng = random.Random(seed)
    words = ["a", "Mr.", "U.S.", "3.14", "and", "end.", "what?!", '"so,"', "...", "—", "ðˈɛn;"]
    words += ["x" * 70, "好。", ",", ".", "The", "(no)", "\n", "\n\n", "\t"]
    for _ in range(50):
        text = " ".join(rng.choices(words, k=rng.randrange(80)))
        limit = rng.choice([1, 2, 7, 30, 80, 300])
        pieces = split_text(text, limit)
        assert all(0 < len(piece) <= limit and piece == piece.strip() for piece in pieces)
        assert "".join("".join(pieces).split()) == "".join(text.split())
        if limit >= 300:
            assert " ".join(pieces).count("x" * 70) == text.count("x" * 70)
