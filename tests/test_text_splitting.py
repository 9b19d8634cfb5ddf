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
        ["I. M. Pei met J. I. Rodale and É. Zola.", "We chose plan B.", "It failed."],
        ["He said no.", "20 minutes passed.", "Come in.", "Sit down."],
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


@pytest.mark.parametrize(
    "blocks",
    [
        ["Steps:", "1. Mix the flour", "2. Bake it", "3. Eat it"],
        ["Steps", "1) Mix the\n   flour", "2) Bake it"],
        ["1. Mix", "1. Bake"],
        ["* milk", "* eggs"],
        ["Shopping", "- milk", "- brown\n  eggs", "  * large"],
        ["Buy", "• milk"],
        ["Intro", "## 1. Title", "Some text here."],
        ["Title\n=====", "Some text here."],
        ["The cat\n- a big one - sat on the\nmat, and the dog\n- a small one - did not."],
        ["They walked for\n20 miles, paid\n3.50 each and were\n#1 at\n-5 degrees."],
        ["Er kam am\n3. Oktober und ging am\n9. Mai."],
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_line_break_ends_only_a_heading_or_a_list_item(blocks, line_end):
    text = "\n".join(blocks).replace("\n", line_end)
    assert split_text(text) == [" ".join(block.split()) for block in blocks]


def test_a_wrapped_line_may_begin_with_the_number_that_ends_a_sentence():
    assert split_text("She was only\n12. He was older.") == ["She was only 12.", "He was older."]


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
    words += ["\n- ", "\n1. ", "\n2. ", "\n# ", "\n===\n", "\n•", "a:", "።"]
    for _ in range(50):
        text = " ".join(rng.choices(words, k=rng.randrange(80)))
        limit = rng.choice([1, 2, 7, 30, 80, 300])
        pieces = split_text(text, limit)
        assert all(0 < len(piece) <= limit and piece == piece.strip() for piece in pieces)
        assert "".join("".join(pieces).split()) == "".join(text.split())
        if limit >= 300:
            assert " ".join(pieces).count("x" * 70) == text.count("x" * 70)
