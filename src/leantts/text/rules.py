"""Rewriting a text by a list of patterns."""

import re
from collections.abc import Callable, Iterable

Rule = tuple[str, str | Callable[[re.Match[str]], str]]


def rewrite(text: str, rules: Iterable[Rule]) -> str:
    for pattern, replacement in rules:
        text = re.sub(pattern, replacement, text)
    return text


def any_of(words: Iterable[str]) -> str:
    """A pattern for these words, which prefers the longest."""
    return "|".join(sorted(map(re.escape, words), key=len, reverse=True))
