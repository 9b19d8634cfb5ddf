"""Cuts a text of any length into pieces that a model can speak in one breath."""

import re


def split_text(text: str, max_characters: int = 300) -> list[str]:
    import textwrap

    sentences = re.split(r"(?<=[.!?])(?<!Mr\.)(?<!Dr\.)(?<!Mrs\.)\s+", text)
    return [part for s in sentences for part in textwrap.wrap(s, max_characters)]
