"""Works out what a SOURCE is, and lists the recordings and transcripts in it."""

import logging
import os
from pathlib import Path

from leantts.data.dataset import DEFAULT_SPEAKER, Rejection, is_dataset
from leantts.data.lists import Entry, NotAListError, read_list
from leantts.data.locate import has_audio_suffix
from leantts.errors import LeanTTSError
from leantts.text.files import read_text

logger = logging.getLogger(__name__)

_LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".list")
_TRANSCRIPT_SUFFIXES = (".normalized.txt", ".txt", ".lab")


def read_source(source: Path, language: str, root: Path | None = None) -> list[Entry | Rejection]:
    """The items of a list, of a folder's one list, or of audio with transcripts beside it."""
    if not source.exists():
        raise LeanTTSError(f"{source} does not exist. Name a list or a folder of recordings.")
    if not source.is_dir():
        if has_audio_suffix(source.name):
            raise LeanTTSError(
                f"{source} is one recording. Name a folder of recordings with their transcripts, "
                "or a list with a line for each clip: audio|text"
            )
        return read_list(source, language, root)

    files = _files_under(source)
    recordings = [path for path in files if has_audio_suffix(path.name)]
    by_name = {str(path).lower(): path for path in files}
    transcripts = {path: _transcript_beside(path, by_name) for path in recordings}
    taken = set(transcripts.values())
    candidates = [
        path
        for path in files
        if path.parent == source and path.suffix.lower() in _LIST_SUFFIXES and path not in taken
    ]
    lists, not_lists = _read_lists(candidates, language)
    if len(lists) > 1:
        names = ", ".join(path.name for path in lists)
        raise LeanTTSError(f"{source} holds several lists ({names}). Name the one to use.")
    if lists:
        return next(iter(lists.values()))
    if any(taken):
        return [_item(source, audio, text, language) for audio, text in transcripts.items()]
    if not_lists:
        raise not_lists[0]
    if not recordings:
        raise LeanTTSError(f"{source} holds no recordings. Name a folder that does, or a list.")
    example = recordings[0]
    raise LeanTTSError(
        f"The recordings in {source} have no transcripts. Put the words of each in a text file "
        f"beside it ({example.stem}.txt for {example.name}), or add a metadata.csv with a line "
        "for each clip: audio|text"
    )


def _files_under(folder: Path) -> list[Path]:
    """Without hidden files, such as the ._ twins that macOS leaves, and without our own output."""

    def report(error: OSError) -> None:
        logger.warning("Cannot look into %s: %s.", error.filename, error.strerror)

    files = []
    for parent, folders, names in os.walk(folder, onerror=report):
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".") and not is_dataset(Path(parent, name))
        ]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(files)


def _transcript_beside(audio: Path, by_name: dict[str, Path]) -> Path | None:
    stems = (audio.with_suffix(""), audio)
    names = (f"{stem}{suffix}".lower() for stem in stems for suffix in _TRANSCRIPT_SUFFIXES)
    return next(filter(None, map(by_name.get, names)), None)


def _read_lists(
    candidates: list[Path], language: str
) -> tuple[dict[Path, list[Entry | Rejection]], list[NotAListError]]:
    """The files that are lists, and why each of the others, a README perhaps, is not."""
    for path in candidates:
        if path.name.lower() == "metadata.csv":
            return {path: read_list(path, language)}, []
    lists, not_lists = {}, []
    for path in candidates:
        if path.stem.lower().startswith(("readme", "licen")):
            continue
        try:
            lists[path] = read_list(path, language)
        except NotAListError as error:
            not_lists.append(error)
    return lists, not_lists


def _item(folder: Path, audio: Path, transcript: Path | None, language: str) -> Entry | Rejection:
    name = audio.relative_to(folder).as_posix()
    if transcript is None:
        return Rejection(name, None, f"No transcript. Put its words in {audio.stem}.txt beside it.")
    try:
        text = read_text(transcript, language)
    except LeanTTSError:
        return Rejection(name, None, f"Cannot read {transcript.name}. Save it as UTF-8 text.")
    return Entry(name, None, audio, " ".join(text.split()), DEFAULT_SPEAKER)
