"""The figures of docs/speaking.md on cloning a voice from one recording.

    python benchmarks/cloning.py voices FOLDER [--seconds 10] [--only p225 ...]
    python benchmarks/cloning.py two-people

`voices` clones ten speakers through the command line, with an empty cache of voices. A VCTK
speaker's references are their last five clips; a LibriSpeech speaker's, the rest of their one clip.
`two-people` counts the warnings on single speakers, and on pairs that take turns.
"""

import os
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import soundfile
from degrade import recordings_in
from judging import RATE, SENTENCES, Judge, parser_with_shared, recording, row, run_leantts, spoken

import leantts
from leantts.data.ingest.other_speakers import has_two_voices
from leantts.store.cache import cache_folder

SPEAKERS = {
    # LibriSpeech's are grouped by their pitch.
    "women": ("p225", "p228", "198", "2910", "6476"),
    "men": ("p226", "p227", "3240", "405", "5322"),
}
SAID = SENTENCES[::2]


def clip_and_references(speech: Path, name: str, seconds: float) -> tuple[np.ndarray, list]:
    length = round(seconds * RATE)
    if files := sorted(speech.glob(f"multi/wavs/{name}_*")):
        waves = list(map(recording, files))
        return np.concatenate(waves[:-5])[:length], waves[-5:]
    wave = recording(next(speech.glob(f"many/{name}-*")))
    return wave[: min(length, 10 * RATE)], [wave[10 * RATE :]]


def voices(shared: Path, folder: Path, seconds: float, only: list[str] | None) -> None:
    os.environ["LEANTTS_CACHE"] = str(folder / "cache")
    shutil.rmtree(cache_folder("voices"), ignore_errors=True)
    judge, speaker = Judge(shared), leantts.load("kokoro", device="cpu")
    built_in = spoken(speaker, SAID)
    for group, names in SPEAKERS.items():
        rows: dict[str, list[dict[str, float]]] = {"cloned": [], "built-in": [], "recording": []}
        for name in (name for name in names if not only or name in only):
            clip, references = clip_and_references(shared / "speech", name, seconds)
            soundfile.write(path := folder / f"{name}.wav", clip, RATE)
            costs = run_leantts("say", "Hello.", "--like", path, "-o", folder / f"{name}-said.wav")
            waves = spoken(speaker, SAID, like=path)
            rows["cloned"].append(judge.score(waves, references, SAID) | costs)
            rows["built-in"].append(judge.score(built_in, references))
            rows["recording"].append(judge.score([clip], references))
            row(name, rows["cloned"][-1])
        for title, scores in rows.items():
            keys = [key for key in (scores or [{}])[0] if key != "similarity_of_references"]
            row(f"{group}, {title}", {key: np.mean([each[key] for each in scores]) for key in keys})


def two_people(shared: Path) -> None:
    waves = map(recording, recordings_in(shared / "speech" / "many"))
    alone = [wave for wave in waves if len(wave) >= 10 * RATE]
    pairs = [np.r_[a[: 5 * RATE], b[: 5 * RATE]] for a, b in pairwise(alone)]
    for title, clips in (("one speaker", alone), ("two, 5 s each", pairs)):
        print(f"{title}: {sum(has_two_voices(clip, RATE) for clip in clips)} of {len(clips)}")


def main() -> None:
    parser = parser_with_shared(__doc__)
    parser.add_argument("figures", choices=("voices", "two-people"))
    parser.add_argument("folder", type=Path, nargs="?", default=Path("clones"))
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--only", nargs="+")
    options = parser.parse_args()
    if options.figures == "two-people":
        two_people(options.shared)
    else:
        options.folder.mkdir(parents=True, exist_ok=True)
        voices(options.shared, options.folder, options.seconds, options.only)


if __name__ == "__main__":
    main()
