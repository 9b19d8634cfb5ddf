"""Finds the recording that a list names, though the list was written on another machine."""

import os
import unicodedata
from pathlib import Path, PureWindowsPath

from leantts.audio.io import AUDIO_SUFFIXES

_USUAL_FOLDERS = ("wavs", "wav", "audio", "clips")


def has_audio_suffix(name: str) -> bool:
    return name.lower().endswith(AUDIO_SUFFIXES)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class AudioFinder:
    """Looks names up near one list, whatever their slashes, letter case and extension."""

    def __init__(self, folder: Path, root: Path | None = None) -> None:
        """`root` is where the list's paths are said to start, and is tried first."""
        folder = folder.resolve()
        self._listings: dict[Path, dict[str, list[str]]] = {}
        usual = (self._child(folder, name) for name in _USUAL_FOLDERS)
        self._roots = list(filter(None, [root and root.resolve(), folder, *usual]))
        # Lists kept in a folder of their own (filelists/) name paths from the project's root.
        self._outer_roots = [folder.parent, Path.cwd()]

    def find(self, name: str) -> Path | None:
        written = PureWindowsPath(name)  # It splits at both kinds of slash.
        if not written.name:
            return None
        if written.anchor:
            return self._find_absolute(written)
        if written.parts[0] == "~":
            return self._descend(Path.home(), written.parts[1:])
        # A bare name is too weak a clue to follow out of the list's own folder.
        roots = self._roots + (self._outer_roots if len(written.parts) > 1 else [])
        return self._first(roots, written.parts)

    def _find_absolute(self, written: PureWindowsPath) -> Path | None:
        path = Path(written.as_posix())
        if self._listing(path.parent):
            return self._recording(path.parent, path.name)
        # The folder is gone, so the list has moved together with its recordings.
        tails = (written.parts[start:] for start in range(1, len(written.parts)))
        return next(filter(None, (self._first(self._roots, tail) for tail in tails)), None)

    def _first(self, roots: list[Path], parts: tuple[str, ...]) -> Path | None:
        return next(filter(None, (self._descend(root, parts) for root in roots)), None)

    def _descend(self, folder: Path, parts: tuple[str, ...]) -> Path | None:
        for part in parts[:-1]:
            child = folder.parent if part == ".." else self._child(folder, part)
            if child is None:
                return None
            folder = child
        return self._recording(folder, parts[-1])

    def _recording(self, folder: Path, name: str) -> Path | None:
        stem, as_written = (
            (name.rpartition(".")[0], [name]) if has_audio_suffix(name) else (name, [])
        )
        names = [*as_written, *(stem + suffix for suffix in AUDIO_SUFFIXES)]
        return next(filter(None, (self._child(folder, option) for option in names)), None)

    def _child(self, folder: Path, name: str) -> Path | None:
        alike = self._listing(folder).get(_folded(name), [])
        if name in alike:
            return folder / name
        return folder / alike[0] if len(alike) == 1 else None

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            if os.access(folder, os.R_OK) and folder.is_dir():
                for child in folder.iterdir():
                    listing.setdefault(_folded(child.name), []).append(child.name)
        return self._listings[folder]
