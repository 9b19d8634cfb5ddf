"""Which full stops shorten a word, and which end a sentence."""

import re

from leantts.text.german import BEFORE_ORDINALS, MONTHS

# These lead into the next word, so their stop never ends a sentence.
_LEADING = re.compile(
    r"Mr|Mrs|Ms|Messrs|Dr|Prof|Rev|Fr|Hon|Gen|Col|Maj|Capt|Lt|Sgt|Gov|Sen|Rep|Pres|Mt"
    r"|[Ee]\.g|[Ii]\.e|vs?|cf|viz|approx"
    r"|Hr|Nr|bzw|ca|vgl|z\.B|d\.h|u\.a|z|ggf|evtl|Mme|Mlle|Sra|Srta|Sig"
)
# These lead into a number, and are ordinary words elsewhere: "No. 5", but "No. I will not."
_NUMBERING = re.compile(
    r"[Nn]os?|[Vv]ol|[Ff]ig|pp?|[Cc]h|Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec|Str"
)
# These may close a sentence too, so the next word decides. A lone capital is an initial.
_AMBIGUOUS = re.compile(
    r"etc|usw|Mio|Mrd|al|Jr|Sr|St|Ave|Rd|Inc|Ltd|Co|Corp|Bros|Dept|Esq|Ph\.D"
    r"|(?:[A-Za-z]\.)+[A-Za-z]|[A-HJ-Z]"
)
_SENTENCE_OPENER = re.compile(
    r"[\"“‘(]?(?:The|An?|I|He|She|It|We|You|They|This|That|These|There|Then|But|And|So|If|In|On"
    r"|At|When|What|Who|Why|How|His|Her|My|Our|Their|Please|Der|Die|Das|Er|Sie|Es|Ich|Wir)\b(?!\.)"
)
_LAST_WORD = re.compile(r"[^\W\d_]+(?:\.[^\W\d_]+)*$")
# German writes an ordinal with a stop: "am 3. Oktober", but not "I am 5. He is 6."
_BEFORE_ORDINAL = re.compile(
    rf"(?<!\bI )\b(?:{BEFORE_ORDINALS}) (?:\d\d?\. ?)?\d\d?$", re.IGNORECASE
)
_DAY = re.compile(r"(?<![\d.,])\d\d?$")
# Those with a space inside, and Hindi's, whose vowel signs are no letters to `re`.
_OTHERS = re.compile(r"(?<![^\s(])(?:d\. h|u\. a|z\. B|डॉ|प्रो|रु)$")
_HALVES = re.compile(r"(?<![^\s(])(?:d\. h|u\. a)\.")
_LOOK = 16


def only_abbreviates(text: str, stop: int) -> bool:
    """Whether the full stop at `text[stop]` belongs to its word and the sentence goes on."""
    before, after = text[max(stop - _LOOK, 0) : stop], text[stop + 1 : stop + _LOOK].lstrip()
    if after and (_OTHERS.search(before) or _HALVES.match(text, max(stop - 1, 0))):
        return True
    if after and before[-1:].isdigit():
        in_date = _DAY.search(before) and after.startswith(MONTHS)
        return bool(in_date or _BEFORE_ORDINAL.search(before)) and not _SENTENCE_OPENER.match(after)
    match = _LAST_WORD.search(before)
    if match is None or not after or before[: match.start()].endswith(("'", "’", "°")):
        return False
    word = match[0]
    if _NUMBERING.fullmatch(word):
        return after[0].isdigit()
    if _LEADING.fullmatch(word):
        return True
    return bool(_AMBIGUOUS.fullmatch(word)) and not _SENTENCE_OPENER.match(after)
