"""The run folder. Of several ranks, only rank 0 touches it."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from leantts.config import format_size
from leantts.errors import LeanTTSError
from leantts.store.atomic import atomic_file, is_draft, recover_drafts
from leantts.store.documents import read_document
from leantts.training.checkpoint import CheckpointStore
from leantts.training.record import RunRecord
from leantts.training.state import TrainState

RECORD_FILE = "run.json"
_LOCK_FILE = ".lock"


class Run:
    """A run folder: its lock, record, metrics, summary, models and checkpoints."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.best = folder / "model"
        self.last = folder / "last"
        # It is there until `model/` is complete, which is later than the last checkpoint.
        self.unfinished = folder / ".unfinished"
        self.checkpoints = CheckpointStore(folder / "checkpoints")
        self._metrics, self._summary = folder / "metrics.jsonl", folder / "summary.json"
        self._lock = FileLock(folder / _LOCK_FILE, blocking=False, thread_local=False)
        self._resumed_from: list[int] = []

    def claim(self) -> RunRecord | None:
        """Lock the run in the folder and return its record, or None if a new run can go there."""
        folder = self.folder
        if (folder / RECORD_FILE).is_file():
            self._take_lock()
            # A model that was being replaced comes back now, even if the run cannot go on.
            recover_drafts(folder)
            record = read_document(folder / RECORD_FILE, RunRecord)
            if record.version < 2:
                raise LeanTTSError(
                    f"There is already a run at {folder}, from a release that kept no checkpoints. "
                    "To go on from it, name it as --base and choose another folder with -o."
                )
            return record
        if folder.exists() and not (folder.is_dir() and all(map(_is_ours, folder.iterdir()))):
            raise LeanTTSError(
                f"There is already something at {folder}, and leantts does not overwrite it. "
                "Choose another folder with -o."
            )
        if not (nearest := self._nearest()).is_dir() or not os.access(nearest, os.W_OK):
            raise LeanTTSError(
                f"Cannot create {folder}: {nearest} is not a folder that can be written."
            )
        return None

    def has_trained(self) -> bool:
        return self._metrics.is_file() and self._metrics.stat().st_size > 0

    def require_room(self, size: int) -> None:
        """Refuse a disk on which the folder cannot grow to `size` bytes."""
        held = _size_of(self.folder)
        if (free := shutil.disk_usage(self._nearest()).free) < size - held:
            raise LeanTTSError(
                f"This run needs {format_size(size - held)} of disk for its models and "
                f"checkpoints, which is {format_size(size - held - free)} more than is free in "
                f"{self._nearest()}. Make room, choose another folder with -o, or keep fewer with "
                "--set checkpoint.keep=1."
            )

    def open(self, record: RunRecord, steps: int | None) -> None:
        """Create the folder, or go back to `steps`, the checkpoint that the run continues from."""
        if not self._lock.is_locked:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._take_lock()
            if (self.folder / RECORD_FILE).exists():
                raise LeanTTSError(f"Another run has taken {self.folder}. Choose another with -o.")
        recover_drafts(self.folder)
        recover_drafts(self.folder / "checkpoints")
        self.write(RECORD_FILE, record.model_dump(mode="json"))
        self._cut_metrics(steps or 0)
        if steps is not None:
            self._resumed_from = [*self.read(self._summary.name).get("resumed_from", []), steps]

    def what_to_delete(self) -> str:
        """What a user needs of a finished run, and how much room the rest takes."""
        best, last, checkpoints = (
            format_size(_size_of(folder))
            for folder in (self.best, self.last, self.folder / "checkpoints")
        )
        return (
            f"The model is {self.best} ({best}). Unless you want to continue this run, you can "
            f"delete checkpoints/ ({checkpoints}) and last/ ({last}) beside it."
        )

    def close(self) -> None:
        self._lock.release()

    def log(self, line: dict[str, Any]) -> None:
        size = self._metrics.stat().st_size if self._metrics.exists() else 0
        try:
            with self._metrics.open("a", encoding="utf-8") as file:
                file.write(json.dumps(line, allow_nan=False) + "\n")
        except OSError:
            # A full disk must not leave half a line for the next one to join.
            with suppress(OSError):
                os.truncate(self._metrics, size)
            raise

    def summarize(self, position: TrainState, peak_bytes: int) -> None:
        summary = {
            "steps": position.steps,
            "resumed_from": self._resumed_from,
            "updates": position.updates,
            "skipped": position.skipped,
            "peak_bytes": peak_bytes,
        }
        self.write(self._summary.name, summary)

    def read(self, name: str) -> dict[str, Any]:
        """A JSON file of the folder, or {} if it is missing or damaged: a run can do without."""
        try:
            content = json.loads((self.folder / name).read_bytes())
        except (FileNotFoundError, ValueError, RecursionError):
            return {}
        return content if isinstance(content, dict) else {}

    def write(self, name: str, content: Any) -> None:
        with atomic_file(self.folder / name) as draft:
            draft.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")

    def _cut_metrics(self, steps: int) -> None:
        """Drop the lines of steps that will be made again. There is one line for each step."""
        with suppress(FileNotFoundError), self._metrics.open("r+b") as file:
            end = 0
            for _, line in zip(range(steps), file, strict=False):
                end += len(line) if line.endswith(b"\n") else 0
            file.truncate(end)

    def _take_lock(self) -> None:
        try:
            self._lock.acquire()
        except Timeout as error:
            raise LeanTTSError(
                f"Another process is training in {self.folder}. Wait for it, stop it, or choose "
                "another folder with -o."
            ) from error

    def _nearest(self) -> Path:
        folder = self.folder.absolute()
        return next(path for path in (folder, *folder.parents) if path.exists())


def _size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _is_ours(path: Path) -> bool:
    """Whether a run that was killed before it wrote its record may have left `path`."""
    return path.name == _LOCK_FILE or is_draft(path)
