"""Keeps a run's report current, within the run's memory and time."""

import filecmp
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from leantts.audio.io import read_audio
from leantts.catalog.folder import CARD_FILE, MAP_WEIGHTS_FILE, SUPPORT_FILE, WEIGHTS_FILE
from leantts.data.dataset import Clip, Dataset
from leantts.errors import LeanTTSError
from leantts.report import records
from leantts.report.board import Board
from leantts.report.media import sample_of
from leantts.report.metrics import MOST_REMARKS, Metrics
from leantts.report.page import read_json, write_page
from leantts.report.records import Notes, Remark, Sample, Snapshot, read_if_whole
from leantts.report.samples import SampleInputs, SampleMaker
from leantts.runtime.memory import available_bytes, release_unused, resident_bytes
from leantts.runtime.out_of_memory import is_out_of_memory
from leantts.store.documents import write_document

logger = logging.getLogger(__name__)

_ENGLISH = ("The rain had stopped by morning.", "Shall we walk down to the bridge?")
_SENTENCES = 2
_IDEAL_SECONDS = 3
# Checkpoints that come quicker than this share of the time allows go without samples.
_TIME_SHARE = 0.08
# What a run that has no --minutes may spend on them before that share applies.
_FREE_SECONDS = 15.0
# Kept back from --minutes for the interpreter's exit.
_EXIT_SECONDS = 3.0
# A cautious guess at the time of the first samples. Later ones go by those before them.
_WEIGHT_BYTES_A_SECOND = 12e6
# What a second of a sample needs beside the weights: this share of them, within these bounds.
# The published HiFi-GAN decoder, which needs the most, takes 110 MiB.
_WORK_SHARE, _LEAST_WORK_BYTES, _MOST_WORK_BYTES = 0.4, 8 * 2**20, 125 * 2**20
_SHORTEST_SECONDS = 2.5


class Reporter:
    """Writes a run's notes, samples and page whenever the trainer saves.

    Make it before the run is planned, so that the plan counts the libraries that it loads.
    `seconds` gives the run's time so far, which `minutes` limits.
    """

    def __init__(self, run: Path, seconds: Callable[[], float], minutes: float | None) -> None:
        self._run, self._seconds = run, seconds
        self._limit = math.inf if minutes is None else 60 * minutes - _EXIT_SECONDS
        self._free_seconds = _FREE_SECONDS if minutes is None else 0.0
        self._metrics, self._board = Metrics(run / "metrics.jsonl"), Board(run)
        self._notes = Notes()
        self._inputs: SampleInputs | None = None
        self._last_step: int | None = None
        self._budget, self._model_is_new = math.inf, False
        self._spent = self._longest = self._due = 0.0

    def begin(
        self,
        dataset: Dataset,
        held_out: Mapping[Clip, Path],
        unused: Mapping[Clip, str],
        unknown_symbols: Iterable[str],
        make_samples: SampleMaker,
    ) -> None:
        """Record what the run trains on, before its first step.

        `held_out` gives each validation clip's feature file, and `unused` why a clip was left out.
        """
        self._make_samples = make_samples
        self._inputs = _sample_inputs(dataset.language, held_out)
        earlier = read_if_whole(records.notes_file(self._run), Notes) or Notes()
        left_out = [
            Remark(what=clip.text, why=f"It cannot be trained on: {reason}.")
            for clip, reason in unused.items()
        ] + [
            Remark(what=f"{each.file}{f', line {each.line}' * bool(each.line)}", why=each.reason)
            for each in dataset.rejected[:MOST_REMARKS]
        ]
        flagged = [clip for clip in dataset.clips if clip.flags]
        clip = self._inputs.clip
        changes = {
            "status": records.UNFINISHED,
            "failure": None,
            "clips": len(dataset.clips),
            "recording": sample_of(clip.text, *read_audio(clip.audio)),
            "flagged": tuple(
                Remark(what=clip.text, why=" ".join(clip.flags)) for clip in flagged[:MOST_REMARKS]
            ),
            "flagged_count": len(flagged),
            "unknown_symbols": tuple(sorted(unknown_symbols)),
        }
        # A continued run does not try again the clips that it could not use.
        if (count := len(unused) + len(dataset.rejected)) >= earlier.left_out_count:
            changes |= {"left_out": tuple(left_out[:MOST_REMARKS]), "left_out_count": count}
        self._notes = earlier.model_copy(update=changes)

    @contextmanager
    def watching(self, host_budget: float) -> Iterator[None]:
        """Record how the training in this block ends. `host_budget` limits the process's RAM."""
        self._budget, status, failure = host_budget, "Failed", None
        try:
            yield
            status = "Finished"
        except (KeyboardInterrupt, SystemExit):
            status = "Stopped"
            raise
        except Exception as error:
            failure = _described(error)
            raise
        finally:
            self._end(status, failure)

    def checkpoint(self) -> None:
        """Update the report. Called when the run has a new `last/`, and after a validation."""
        summary = read_json(self._run / "summary.json")
        step, phase = summary["steps"], list(summary["updates"])[-1]
        if step == self._last_step:
            self._write()
            return
        for later in records.snapshot_steps(self._run):
            # The run has gone on from an earlier checkpoint, but `model/` keeps the best so far.
            if later > step and later != self._notes.best_step:
                records.snapshot_file(self._run, later).unlink()
        peaks = self._notes.peak_bytes
        changes = {"peak_bytes": {**peaks, phase: max(summary["peak_bytes"], peaks.get(phase, 0))}}
        is_best = self._last_is_best()
        best = step if is_best else self._notes.best_step
        self._notes = self._notes.model_copy(update={**changes, "best_step": best})
        path, self._last_step = records.snapshot_file(self._run, step), step
        # A continued run may have come to this step by another way than the one before it.
        if not path.exists() or (step and (step != best or is_best)):
            samples, note = self._samples("last", at_any_share=not step)
            write_document(path, Snapshot(step=step, phase=phase, samples=samples, note=note))
        self._write()

    def note_new_model(self) -> None:
        """`model/` has changed since its step's samples were made."""
        self._model_is_new = True

    def _end(self, status: str, failure: str | None) -> None:
        self._notes = self._notes.model_copy(update={"status": status, "failure": failure})
        try:
            if status == "Finished":
                self._add_missing_samples("model", self._notes.best_step, self._model_is_new)
                self._add_missing_samples("last", self._last_step)
            self._write()
        except OSError as error:  # It must not hide how the run itself ended.
            logger.warning("The report could not be brought up to date: %s.", error.strerror)

    def _add_missing_samples(self, folder: str, step: int | None, again: bool = False) -> None:
        """Make the samples of `folder` at the end, if its `step` has none, or `again`."""
        path = records.snapshot_file(self._run, step or 0)
        if step and (snapshot := read_if_whole(path, Snapshot)) and (again or not snapshot.samples):
            samples, note = self._samples(folder, at_any_share=True)
            if samples or not snapshot.samples:
                write_document(path, snapshot.model_copy(update={"samples": samples, "note": note}))

    def _write(self) -> None:
        write_document(records.notes_file(self._run), self._notes)
        self._board.add(self._metrics.read_on())
        try:
            write_page(self._run, self._metrics)
        except PermissionError as error:  # Windows locks a file that another program has open.
            logger.warning("The report could not be brought up to date: %s.", error.strerror)

    def _last_is_best(self) -> bool:
        ours = (CARD_FILE, WEIGHTS_FILE, SUPPORT_FILE, MAP_WEIGHTS_FILE)
        names = [name for name in ours if (self._run / "last" / name).exists()]
        filecmp.clear_cache()
        same, _, _ = filecmp.cmpfiles(self._run / "last", self._run / "model", names, shallow=False)
        return len(same) == len(names)

    def _samples(self, name: str, at_any_share: bool) -> tuple[tuple[Sample, ...], str]:
        assert self._inputs is not None
        folder, now = self._run / name, self._seconds()
        weights = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
        if now + (1.5 * self._longest or weights / _WEIGHT_BYTES_A_SECOND) > self._limit:
            return (), "No samples: --minutes left no time for them."
        if not at_any_share and self._spent >= self._free_seconds and now < self._due:
            return (), ""
        work = min(max(_WORK_SHARE * weights, _LEAST_WORK_BYTES), _MOST_WORK_BYTES)
        # Collecting garbage would take longer than a tiny model's samples.
        is_large = work > _LEAST_WORK_BYTES
        if is_large:
            release_unused()
        room = min(self._budget, available_bytes(torch.device("cpu"))) - resident_bytes()
        seconds = min((room - weights) / work, self._inputs.most_seconds)
        if seconds < _SHORTEST_SECONDS:
            return (), "No samples: --memory left no room for them."
        began = time.monotonic()
        try:
            with _unlogged():
                inputs = replace(self._inputs, most_seconds=seconds)
                samples, note = self._make_samples(folder, inputs)
            return tuple(samples), note
        except LeanTTSError as error:
            return (), f"No samples: {error}"
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            return (), "No samples: the machine had no memory left for them."
        finally:
            if is_large:
                release_unused()
            took = time.monotonic() - began
            self._spent, self._longest = self._spent + took, max(self._longest, took)
            self._due = now + took / _TIME_SHARE


def _described(error: Exception) -> str:
    kind = "" if isinstance(error, LeanTTSError) else f"{type(error).__name__}: "
    # A path in it may not be Unicode.
    return f"{kind}{error}".encode(errors="replace").decode()


def _sample_inputs(language: str, held_out: Mapping[Clip, Path]) -> SampleInputs:
    clips = sorted(held_out, key=lambda clip: abs(clip.seconds - _IDEAL_SECONDS))
    sentences = tuple((clip.text, clip.phonemized) for clip in clips[:_SENTENCES])
    if language.startswith("en"):
        sentences = tuple((text, False) for text in _ENGLISH)
    return SampleInputs(language, sentences, clips[0], held_out[clips[0]])


@contextmanager
def _unlogged() -> Iterator[None]:
    """Silence synthesis's warnings, such as of an untrained denoiser, during training."""
    ours = logging.getLogger("leantts")
    level = ours.level
    ours.setLevel(logging.ERROR)
    try:
        yield
    finally:
        ours.setLevel(level)
