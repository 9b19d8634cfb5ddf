"""Works out what a SOURCE is, and lists the recordings and transcripts in it."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from leantts.data.corpora import read_corpus
from leantts.data.dataset import DEFAULT_SPEAKER, Rejection, is_dataset
from leantts.data.entries import Entry, Item
from leantts.data.limits import MAX_SCRIPT_BYTES
from leantts.data.lists import NotAListError, read_list
from leantts.data.locate import has_audio_suffix
from leantts.errors import LeanTTSError
from leantts.text.files import read_text

logger = logging.getLogger(__name__)

_LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".list", ".jsonl", ".json")
_TRANSCRIPT_SUFFIXES = (".normalized.txt", ".txt", ".lab")
_MAIN_LISTS = ("metadata.csv", "metadata.jsonl")
# Whisper must not stand in for a list that was meant to be read, and cannot be.
_MEANT_AS_LIST = re.compile(r"list|metadata|manifest|\.(csv|tsv|jsonl)$", re.IGNORECASE)


def read_source(
    source: Path, language: str, root: Path | None = None, columns: str | None = None
) -> Sequence[Item]:
    """The items of a list, of a folder's one list, or of recordings and the texts beside them."""
    if not source.exists():
        raise LeanTTSError(f"{source} does not exist. Name a list or a folder of recordings.")
    if source.is_dir():
        return _read_folder(source, language, columns)
    if not has_audio_suffix(source.name):
        return read_list(source, language, root, columns)
    transcript = _transcript_beside(source, _by_name(list(source.parent.iterdir())))
    return [_item(source.parent, source, transcript, DEFAULT_SPEAKER, language)]


def _read_folder(folder: Path, language: str, columns: str | None) -> Sequence[Item]:
    files = _files_under(folder)
    recordings = [path for path in files if has_audio_suffix(path.name)]
    corpus = read_corpus(recordings, files)
    by_name = _by_name(files)
    found = corpus or [(r, _transcript_beside(r, by_name), DEFAULT_SPEAKER) for r in recordings]
    taken = {transcript for _, transcript, _ in found if transcript}
    candidates = [
        path
        for path in files
        if path.suffix.lower() in _LIST_SUFFIXES and path.parent == folder and path not in taken
        # A corpus has tables and texts of its own there.
        if not corpus or path.name.lower() in _MAIN_LISTS
    ]
    lists, not_lists = _read_lists(candidates, language, columns)
    if len(lists) > 1:
        names = ", ".join(path.name for path in lists)
        raise LeanTTSError(f"{folder} holds several lists ({names}). Name the one to use.")
    for path, items in lists.items():
        if (unlisted := len(recordings) - len(items)) > 0:
            logger.info("%s does not name %d of the recordings in its folder.", path, unlisted)
        return items
    if not taken:
        _explain_unread(not_lists, recordings)
    if not recordings:
        raise LeanTTSError(f"{folder} holds no recordings. Name a folder that does, or a list.")
    return [_item(folder, *each, language) for each in found]


def _explain_unread(not_lists: dict[Path, NotAListError], recordings: Sequence[Path]) -> None:
    for path, error in not_lists.items():
        if not recordings or error.looks_like_one or _MEANT_AS_LIST.search(path.name):
            raise error
        logger.warning(
            "%s is not used. If it is a transcript, name it after its recording: %s.txt for %s.",
            path,
            recordings[0].stem,
            recordings[0].name,
        )


def _files_under(folder: Path) -> list[Path]:
    """Without hidden files, such as the ._ twins that macOS leaves, and without our own output."""

    def report(error: OSError) -> None:
        logger.warning("Cannot look into %s: %s.", error.filename, error.strerror)

    files, visited = [], set()
    for parent, folders, names in os.walk(folder, onerror=report, followlinks=True):
        # A link may lead back to where it came from.
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith(".") and not is_dataset(Path(parent, name))
        )
        files += [Path(parent, name) for name in sorted(names) if not name.startswith(".")]
    return files


def _by_name(files: Sequence[Path]) -> dict[str, Path]:
    texts = (path for path in files if path.name.lower().endswith(_TRANSCRIPT_SUFFIXES))
    return {str(path).lower(): path for path in texts}


def _transcript_beside(audio: Path, by_name: dict[str, Path]) -> Path | None:
    stems = (str(audio).rpartition(".")[0], str(audio))
    names = (f"{stem}{suffix}".lower() for stem in stems for suffix in _TRANSCRIPT_SUFFIXES)
    return next(filter(None, map(by_name.get, names)), None)


def _read_lists(
    candidates: list[Path], language: str, columns: str | None
) -> tuple[dict[Path, list[Item]], dict[Path, NotAListError]]:
    """The files that are lists, and why each of the others, a README perhaps, is not."""
    for path in candidates:
        if path.name.lower() in _MAIN_LISTS:
            return {path: read_list(path, language, None, columns)}, {}
    lists, not_lists = {}, {}
    for path in candidates:
        if path.stem.lower().startswith(("readme", "licen")):
            continue
        try:
            lists[path] = read_list(path, language, None, columns)
        except NotAListError as error:
            not_lists[path] = error
    return lists, not_lists


def _item(folder: Path, audio: Path, transcript: Path | None, speaker: str, language: str) -> Item:
    name = audio.relative_to(folder).as_posix()
    try:
        text = read_text(transcript, language, MAX_SCRIPT_BYTES) if transcript else ""
    except LeanTTSError as error:
        # Its message has the whole path, and what is reported must not depend on the place.
        return Rejection(name, None, str(error).replace(f"{folder}{os.sep}", ""))
    return Entry(name, None, audio.absolute(), " ".join(text.split()) or None, speaker)
