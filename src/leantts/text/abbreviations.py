"""Which full stops shorten a word, and which end a sentence."""

import re

# These lead into the next word, so their stop never ends a sentence.
_LEADING = re.compile(
    r"Mr|Mrs|Ms|Messrs|Dr|Prof|Rev|Fr|Hon|Gen|Col|Maj|Capt|Lt|Sgt|Gov|Sen|Rep|Pres|Mt"
    r"|[Ee]\.g|[Ii]\.e|vs?|cf|viz|approx"
    r"|Hr|Nr|bzw|ca|vgl|z\.B|d\.h|u\.a|z|Mme|Mlle|Sra|Srta|Sig"
)
# These lead into a number, and are ordinary words elsewhere: "No. 5", but "No. I will not."
_NUMBERING = re.compile(
    r"[Nn]os?|[Vv]ol|[Ff]ig|pp?|[Cc]h|Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec"
)
# These may close a sentence too, so the next word decides. A lone capital is an initial.
_AMBIGUOUS = re.compile(
    r"etc|usw|al|Jr|Sr|St|Ave|Rd|Inc|Ltd|Co|Corp|Bros|Dept|Esq|Ph\.D"
    r"|(?:[A-Za-z]\.)+[A-Za-z]|[A-HJ-Z]"
)
_SENTENCE_OPENER = re.compile(
    r"[\"“‘(]?(?:The|An?|I|He|She|It|We|You|They|This|That|These|There|Then|But|And|So|If|In|On"
    r"|At|When|What|Who|Why|How|His|Her|My|Our|Their|Please|Der|Die|Das|Er|Sie|Es|Ich|Wir)\b(?!\.)"
)
_LAST_WORD = re.compile(r"[^\W\d_]+(?:\.[^\W\d_]+)*$")
_LOOK = 16


def only_abbreviates(text: str, stop: int) -> bool:
    """Whether the full stop at `text[stop]` belongs to its word and the sentence goes on."""
    before, after = text[max(stop - _LOOK, 0) : stop], text[stop + 1 : stop + _LOOK].lstrip()
    match = _LAST_WORD.search(before)
    if match is None or not after or before[: match.start()].endswith(("'", "’", "°")):
        return False
    word = match[0]
    if _NUMBERING.fullmatch(word):
        return after[0].isdigit()
    if _LEADING.fullmatch(word):
        return True
    return bool(_AMBIGUOUS.fullmatch(word)) and not _SENTENCE_OPENER.match(after)
