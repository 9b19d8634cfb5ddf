"""The run folder."""

import json
import os
from collections import Counter, defaultdict
from importlib.metadata import version as version_of
from pathlib import Path
from typing import Any, Literal

from leantts.config import Settings
from leantts.errors import LeanTTSError
from leantts.store.atomic import atomic_file

RECORD_FILE = "run.json"


class RunRecord(Settings):
    """What a run was asked to do."""

    format: Literal["leantts-run"] = "leantts-run"
    version: int = 1
    written_by: str = version_of("leantts")
    recipe: str
    settings: dict[str, Any]
    base: str
    language: str
    seed: int
    steps: int | None
    # What was left of the time once the command had started up.
    minutes: float | None
    training_clips: tuple[str, ...]
    validation_clips: tuple[str, ...]


def require_free_folder(folder: Path) -> None:
    """Refuse now, before any long work, a place where a new run cannot go."""
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        what = "a run" if (folder / RECORD_FILE).exists() else "something"
        raise LeanTTSError(
            f"There is already {what} at {folder}, and leantts does not overwrite it. "
            "Choose another folder with -o."
        )
    nearest = next(
        path for path in (folder.absolute(), *folder.absolute().parents) if path.exists()
    )
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise LeanTTSError(
            f"Cannot create {folder}: {nearest} is not a folder that can be written."
        )


class Run:
    """Creates the folder, and keeps its log and its counts."""

    def __init__(self, folder: Path, record: RunRecord) -> None:
        require_free_folder(folder)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            # Of two runs that start together, only one can create the file.
            with (folder / RECORD_FILE).open("x", encoding="utf-8") as file:
                file.write(record.model_dump_json(indent=1) + "\n")
        except FileExistsError as error:
            raise LeanTTSError(
                f"Another run has taken {folder}. Choose another with -o."
            ) from error
        self.folder = folder
        self.best = folder / "model"
        self.last = folder / "last"
        self.steps = 0
        self.skipped = 0
        self.updates: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def log(self, line: dict[str, Any]) -> None:
        with (self.folder / "metrics.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps(line, allow_nan=False) + "\n")

    def summarize(self, peak_bytes: int) -> None:
        summary = {
            "steps": self.steps,
            "resumed_from": [],
            "updates": self.updates,
            "skipped": self.skipped,
            "peak_bytes": peak_bytes,
        }
        with atomic_file(self.folder / "summary.json") as draft:
            draft.write_text(json.dumps(summary, indent=1) + "\n", encoding="utf-8")
