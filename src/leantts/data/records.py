"""Lists in JSON: an object a line, as NeMo and Hugging Face write them, or one array."""

import json
import re
from collections.abc import Iterator

from leantts.data.limits import MAX_LINE_CHARACTERS, line_problem
from leantts.data.rows import Row

_OPENING = re.compile(r'^[ \t]*(?:\[\s*)?\{\s*"', re.MULTILINE)
_UP_TO_A_RECORD = re.compile(r"(?:[\s,\[\]]|(?:#|//|```).*)*+(?=.)")
_LAST_COMMA = re.compile(r",(?=\s*\})")
# Numbers stay as they are written, since a speaker is a label.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
_LINES_SEARCHED = 5
# A table has no use for more, and each key costs every row a cell.
_MOST_KEYS = 100


def is_json(text: str) -> bool:
    return bool(_OPENING.search("\n".join(text[:5000].lstrip().split("\n")[:_LINES_SEARCHED])))


def json_rows(text: str) -> list[Row]:
    """A header of the keys, then a row for each object. One that is no JSON has a `problem`."""
    columns: dict[str, int] = {}
    rows = []
    for line, record in _records(text):
        if isinstance(record, str):
            rows.append(Row(line, [], record))
            continue
        for key in record:
            if len(columns) < _MOST_KEYS:
                columns.setdefault(key.strip().casefold(), len(columns))
        values = {key.strip().casefold(): value for key, value in record.items()}
        rows.append(Row(line, [_cell(values.get(key)) for key in columns]))
    return [Row(0, list(columns)), *rows]


def _records(text: str) -> Iterator[tuple[int, dict[str, object] | str]]:
    position, line = 0, 1
    while between := _UP_TO_A_RECORD.match(text, position):
        start = between.end()
        line += text.count("\n", position, start)
        # An error's message counts the lines before it, so the decoder gets only a slice.
        window = text[start : start + MAX_LINE_CHARACTERS]
        record, length = _decode(window) or _decode(_LAST_COMMA.sub(" ", window)) or (None, 0)
        if isinstance(record, dict):
            position = start + length
            yield line, record
        else:
            position = text.find("\n", start) % (len(text) + 1)
            yield line, line_problem(position - start) or "The line is not a JSON object. Mend it."
        line += text.count("\n", start, position)


def _decode(text: str) -> tuple[object, int] | None:
    try:
        return _DECODER.raw_decode(text)
    except (ValueError, RecursionError):
        return None


def _cell(value: object) -> str:
    if isinstance(value, dict):  # Hugging Face's audio column.
        value = value.get("path")
    return " ".join(value.split()) if isinstance(value, str) else ""
