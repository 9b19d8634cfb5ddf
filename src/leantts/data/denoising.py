"""`--denoise`: says what a dataset's recordings are like, and swaps noisy ones for clean copies."""

import heapq
import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

from leantts.audio.denoise import denoise
from leantts.audio.io import read_audio
from leantts.audio.quality import NOISY_DB, REVERBERANT_SECONDS, Quality, measure
from leantts.data.dataset import Clip, Dataset, audio_path, denoised_name
from leantts.data.ingest.audio_store import (
    MIN_CLIPS_PER_SPEAKER,
    clip_ids,
    damaged_files,
    in_threads,
    measure_all,
    write_flac,
)
from leantts.data.ingest.cache import ResultCache, open_cache
from leantts.data.ingest.flags import MOST_CLIPPED
from leantts.errors import LeanTTSError
from leantts.progress import progress_bar

logger = logging.getLogger(__name__)

# A shorter clip may have too few gaps for its noise to show.
SURE_SECONDS = 4
_CLIPS_TO_DESCRIBE = 50
_NARROW_HZ = 7000


def require_mode(mode: str) -> None:
    if mode not in ("auto", "on", "off"):
        raise LeanTTSError(f"--denoise must be auto, on or off, not {mode!r}.")


def apply_denoising(
    dataset: Dataset,
    mode: str,
    folder: Path,
    *,
    known: Collection[str] | None = None,
    seconds: float = math.inf,
    until: float = -math.inf,
    verify: bool = False,
) -> Dataset:
    """`dataset` with the clips that `mode` chooses denoised into `folder`, and no others.

    `auto` leaves a dataset as it was prepared, if that was with any mode. `known` overrules `mode`:
    each clip takes the form whose id is among these. Clips that cannot be denoised within `seconds`
    are left out, but none before `time.monotonic()` has passed `until`, by which a run tells that
    it has only a sample. `verify` is as in `damaged_files`.
    """
    began, clips = time.monotonic(), dataset.clips
    decides = mode == "auto" and known is None and dataset.denoise is None
    files = [clip.recording for clip in clips]
    sample = files if decides else heapq.nsmallest(_CLIPS_TO_DESCRIBE, files)
    qualities = qualities_of(sample, max(until, began + seconds / 2))
    if known is not None:
        wanted = [(c.id if c.original else denoised_name(c.id)) in known for c in clips]
    elif decides:
        wanted = _are_noisy(clips, qualities)
    else:
        wanted = [mode == "on" or (mode == "auto" and bool(c.original)) for c in clips]
    with open_cache() as cache:
        clips = _in_form(clips, wanted, folder, cache)
        new = [clip for clip, old in zip(clips, dataset.clips, strict=True) if not old.original]
        ends = until, began + seconds, time.monotonic() + seconds / 2
        deadline = max(ends) if known is None else math.inf
        unmade = _write_denoised([clip for clip in new if clip.original], cache, deadline, verify)
    clips = [clip for clip in clips if clip.audio not in unmade]
    _describe(list(qualities.values()), clips)
    if unmade:
        logger.warning(
            "There was no time to denoise %d clips, so they are left out. Run `leantts prepare` "
            "first, and train on its dataset, to draw on all of them.",
            len(unmade),
        )
    return replace(dataset, clips=clips, denoise=mode)


def qualities_of(files: Iterable[Path], deadline: float = math.inf) -> dict[Path, Quality]:
    """The cached measures of stored recordings. `deadline` is as in `measure_all`."""
    with open_cache() as cache:
        measured = measure_all(files, measure, "quality-1", cache, deadline)
    return {file: Quality(*values) for file, values in measured.items()}


def _are_noisy(clips: Sequence[Clip], qualities: Mapping[Path, Quality]) -> list[bool]:
    """For each clip, its speaker's median decides, unless its own measures leave no doubt."""
    own = {file: q.excess for file, q in qualities.items() if q.excess is not None}
    by_speaker = defaultdict(list)
    for clip in clips:
        if clip.audio in own:
            by_speaker[clip.speaker].append(own[clip.audio])
    usual = {speaker: median(values) for speaker, values in by_speaker.items()}

    def excess(clip: Clip) -> float:
        is_sure = clip.seconds >= SURE_SECONDS and abs(own.get(clip.audio, 0)) > 1
        return own[clip.audio] if is_sure else usual.get(clip.speaker, 0)

    return [excess(clip) > 0 for clip in clips]


def _in_form(
    clips: Sequence[Clip], denoised: Sequence[bool], folder: Path, cache: ResultCache
) -> list[Clip]:
    """Each clip denoised or as recorded. The files of newly denoised ones are yet to be written."""
    pairs = list(zip(clips, denoised, strict=True))
    undone = [(clip.original, clip.text) for clip, wanted in pairs if clip.original and not wanted]
    original_ids = iter(clip_ids(undone, cache))

    def convert(clip: Clip) -> Clip:
        if clip.original:
            return replace(clip, id=next(original_ids), audio=clip.original, original=None)
        audio = audio_path(folder, denoised_name(clip.audio.stem))
        return replace(clip, id=denoised_name(clip.id), audio=audio, original=clip.audio)

    return [clip if bool(clip.original) == wanted else convert(clip) for clip, wanted in pairs]


def _write_denoised(
    clips: Sequence[Clip], cache: ResultCache, deadline: float, verify: bool
) -> set[Path]:
    """Write the files of these clips that are missing or damaged. Returns those left unwritten.

    Past the `deadline`, a clip is denoised only if its speaker has too few.
    """
    missing = set(damaged_files({clip.audio for clip in clips}, cache, verify=verify))
    made = Counter(clip.speaker for clip in clips if clip.audio not in missing)
    total = len(missing)

    def in_time() -> Iterator[Clip]:
        for clip in sorted(clips, key=lambda clip: clip.id):
            needed = made[clip.speaker] < MIN_CLIPS_PER_SPEAKER
            if clip.audio in missing and (needed or time.monotonic() <= deadline):
                missing.remove(clip.audio)
                made[clip.speaker] += 1
                yield clip

    def write(clip: Clip) -> None:
        samples, rate = read_audio(clip.recording)
        write_flac(clip.audio, denoise(samples, rate), rate)

    with progress_bar("Denoising") as bar:
        for done, _ in enumerate(in_threads(write, in_time()), 1):
            bar.update(done / total)
    return missing


def _describe(qualities: Sequence[Quality], clips: Sequence[Clip]) -> None:
    """Log the medians of `qualities`, what was done to `clips`, and what the user might do."""
    snrs = [quality.snr_db for quality in qualities if quality.snr_db is not None]
    decays = [q.reverberation_seconds for q in qualities if q.reverberation_seconds is not None]
    clipped = sum(quality.clipped > MOST_CLIPPED for quality in qualities) / len(qualities)
    bandwidth = median(quality.bandwidth_hz for quality in qualities)
    logger.info(
        "The recordings: %s, %s, %s, bandwidth %.1f kHz.",
        f"noise {median(snrs):.0f} dB below the speech" if snrs else "noise not measurable",
        f"reverberation about {median(decays):.1f} s" if decays else "reverberation not measurable",
        f"clipping in {max(clipped, 0.01):.0%} of the clips" if clipped else "no clipping",
        bandwidth / 1000,
    )
    if denoised := sum(bool(clip.original) for clip in clips):
        logger.info("%d of %d clips are denoised. Your files are unchanged.", denoised, len(clips))
    elif snrs and median(snrs) < NOISY_DB:
        logger.warning("They are not denoised, so a voice will learn their noise.")
    else:
        logger.info("No clip is denoised.")
    if decays and median(decays) > REVERBERANT_SECONDS:
        logger.warning("Some of the room's echo may stay in the voice. Record closer if you can.")
    if snrs and bandwidth < _NARROW_HZ:
        logger.warning("With so little treble, a voice may sound muffled.")
