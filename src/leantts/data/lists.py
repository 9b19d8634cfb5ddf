"""Reads a list of recordings: which column is the audio, the transcript and the speaker."""

import logging
import re
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from leantts.data.dataset import DEFAULT_SPEAKER, Rejection
from leantts.data.entries import Entry, Item
from leantts.data.locate import AudioFinder, has_audio_suffix
from leantts.data.records import is_json, json_rows
from leantts.data.rows import Row, split_rows
from leantts.errors import LeanTTSError
from leantts.text.files import read_text

logger = logging.getLogger(__name__)

# Headings without case, spaces or underscores, the preferred one first.
_TEXT_HEADINGS = (
    *("normalizedtext", "normalisedtext", "textnormalized", "normalizedtranscription"),
    *("normalized", "normalised", "text", "transcript", "transcription", "sentence"),
    *("phonemes", "ipa"),
)
_SPEAKER_HEADINGS = ("speaker", "speakername", "speakerid", "spk", "voice", "clientid")
_SAMPLED_ROWS = 1000
_CODE = re.compile(r"[A-Za-z]+[\d_][\w-]*")  # p225, speaker_a
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")


class NotAListError(LeanTTSError):
    """A file in which no row names a recording."""

    def __init__(self, message: str, looks_like_one: bool = False) -> None:
        super().__init__(message)
        self.looks_like_one = looks_like_one


@dataclass(frozen=True)
class _Layout:
    texts: list[int]  # A row's transcript is the first of these that it fills.
    speaker: int | None
    width: int
    offset: int | None = None


def read_list(
    path: Path, language: str, root: Path | None = None, columns: str | None = None
) -> list[Item]:
    """One item for each row of the list, in order. `columns` stands in for its header."""
    finder = AudioFinder(path.parent, root)
    given = _given_header(columns) if columns else None
    text = read_text(path, language)
    if in_json := is_json(text):
        rows, separator = json_rows(text), ","
    else:
        rows, separator = split_rows(text, lambda cell: finder.find(cell) is not None)
    del text
    if not rows:
        raise NotAListError(f"{path} is empty. Give it a line for each clip: audio|text")
    audio = _audio_column(path, rows, finder)
    first = 1 if in_json else next(i for i, r in enumerate(rows) if _is_clip(r, audio, finder))
    header = next((row for row in reversed(rows[:first]) if _headings(row, _TEXT_HEADINGS)), None)
    for row in rows[:first]:
        if row is not header and not in_json:
            logger.warning("%s, line %d names no recording: taken for a title.", path, row.line)
    rows = [row for row in rows[first:] if header is None or row.cells != header.cells]

    if given and given.cell(audio) != "audio":
        raise LeanTTSError(f"The recordings are in column {audio + 1} of {path}. Mend --columns.")
    header = given or header
    layout = _named_layout(header) if header else _guessed_layout(path, rows, audio)
    roles = {audio: "audio", layout.texts[0]: "text", layout.speaker: "speaker"}
    described = "|".join(roles.get(column, "unused") for column in range(layout.width))
    logger.info("Reading %s as %s.", path, described)
    return [_item(row, audio, layout, separator, finder) for row in rows]


def _given_header(columns: str) -> Row:
    names = [name.strip().lower() for name in re.split("[,|]", columns)]
    named = sorted(name for name in names if name not in ("", "-"))
    if named not in (["audio", "text"], ["audio", "speaker", "text"]):
        raise LeanTTSError(
            f"Cannot read --columns {columns!r}. Name audio, text and perhaps speaker in the "
            "list's order, with - for any other column: audio,speaker,-,text"
        )
    return Row(0, names)


def _item(
    row: Row, audio_column: int, layout: _Layout, separator: str, finder: AudioFinder
) -> Item:
    name = row.cell(audio_column).replace("\\", "/")
    if row.problem:
        return Rejection(name, row.line, row.problem)
    audio = finder.find(name)
    if audio is None:
        reason = "No such recording. Correct the path, which starts from the list's folder."
        return Rejection(name[:200], row.line, reason)
    if any(row.cells[layout.width :]):
        reason = (
            f"The row has {len(row.cells)} columns where the list has {layout.width}. "
            f"Take {separator!r} out of its text."
        )
        return Rejection(name, row.line, reason)
    if row.cell(layout.offset).strip("0.,"):
        reason = "It has an offset into its recording. Save that part as a file of its own."
        return Rejection(name, row.line, reason)
    text = next(filter(None, map(row.cell, layout.texts)), "")
    speaker = sys.intern(row.cell(layout.speaker) or DEFAULT_SPEAKER)
    return Entry(name, row.line, audio, text, speaker)


def _audio_column(path: Path, rows: list[Row], finder: AudioFinder) -> int:
    for start in range(0, len(rows), _SAMPLED_ROWS):
        # A row number or a one-word transcript may equal a file's stem; a suffix is surer.
        votes = Counter[int]()
        for row in rows[start : start + _SAMPLED_ROWS]:
            for column, cell in enumerate(row.cells):
                if finder.find(cell):
                    votes[column] += 1 + has_audio_suffix(cell)
        if votes:
            return max(sorted(votes), key=votes.__getitem__)
    named = ((row, cell) for row in rows for cell in row.cells if has_audio_suffix(cell))
    row, name = next(named, (rows[-1], rows[-1].cell(0)))
    if row.problem:
        raise NotAListError(f"{path}, line {row.line}: {row.problem}", has_audio_suffix(name))
    raise NotAListError(
        f"No line of {path} names a recording that exists: line {row.line} has {name[:80]!r}. "
        "Write each line as audio|text, with a path that is absolute or starts from the list's "
        "folder.",
        looks_like_one=has_audio_suffix(name),
    )


def _is_clip(row: Row, audio: int, finder: AudioFinder) -> bool:
    """Tells the first clip, even one whose file is missing, from the titles above it."""
    name = row.cell(audio)
    if finder.find(name) or has_audio_suffix(name):
        return True
    has_text = sum(map(bool, row.cells)) > 1
    return has_text and " " not in name and any(map(str.isdigit, name))


def _headings(row: Row, wanted: tuple[str, ...]) -> list[int]:
    headings = [re.sub(r"[\W_]", "", cell.lower()) for cell in row.cells]
    return [headings.index(heading) for heading in wanted if heading in headings]


def _named_layout(header: Row) -> _Layout:
    speaker = next(iter(_headings(header, _SPEAKER_HEADINGS)), None)
    offset = next(iter(_headings(header, ("offset",))), None)
    return _Layout(_headings(header, _TEXT_HEADINGS), speaker, len(header.cells), offset)


def _guessed_layout(path: Path, rows: list[Row], audio: int) -> _Layout:
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > max(audio, 1))
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    sample = rows[:: len(rows) // _SAMPLED_ROWS + 1]
    columns = {
        column: cells
        for column in range(width)
        if column != audio and (cells := [row.cell(column) for row in sample if row.cell(column)])
    }
    if all(all(map(_CODE.fullmatch, cells)) for cells in columns.values()):
        raise LeanTTSError(f"{path} has no transcripts. Write each line as audio|text")
    ambiguous = LeanTTSError(
        f"Cannot tell which columns of {path} hold the transcript and the speaker. "
        "Add a first line that names them, such as audio|text|speaker, or prepare it with "
        "--columns audio,text,speaker"
    )
    scores = {column: _prose_score(cells) for column, cells in columns.items()}
    best = max(scores, key=scores.__getitem__)
    # LJ Speech gives the text twice, and the later column spells out its numbers.
    texts = [column for column in reversed(columns) if _is_same_text(sample, column, best)]
    labels = [
        column
        for column, cells in columns.items()
        if column not in texts and not _is_count_or_measure(cells)
    ]
    if len(labels) > 1:
        raise ambiguous
    for column in labels:
        sentences = fmean(len(cell.split()) for cell in columns[column]) > 3.5
        if sentences or scores[best] - scores[column] < 0.25:
            raise ambiguous
    return _Layout(texts, labels[0] if labels else None, width)


def _prose_score(cells: list[str]) -> float:
    """Transcripts have more words than names do, end in punctuation and seldom repeat."""
    if all(map(_NUMBER.fullmatch, cells)):
        return 0.0
    words = fmean(len(cell.split()) for cell in cells)
    punctuated = fmean(cell[-1] in '.,!?…"”。！？।' for cell in cells)
    coded = fmean(bool(_CODE.fullmatch(cell)) for cell in cells)
    return words + punctuated + len(set(cells)) / len(cells) - coded


def _is_same_text(rows: list[Row], column: int, other: int) -> bool:
    def words(cell: str) -> set[str]:
        return set(re.findall(r"\w+", cell.lower()))

    pairs = [(words(row.cell(column)), words(row.cell(other))) for row in rows]
    overlaps = [len(a & b) / max(len(a), len(b)) for a, b in pairs if a and b]
    return column == other or (bool(overlaps) and fmean(overlaps) > 0.3)


def _is_count_or_measure(cells: list[str]) -> bool:
    """Row numbers and durations, which would give every clip a speaker of its own."""
    if not all(map(_NUMBER.fullmatch, cells)):
        return False
    return not all(map(str.isdigit, cells)) or len(set(cells)) == len(cells) > 10
