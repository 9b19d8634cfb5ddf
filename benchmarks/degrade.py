"""Copy a folder of recordings with noise or reverberation added, to train or measure on.

    python benchmarks/degrade.py RECORDINGS OUT CONDITION [--talkers FOLDER]

A condition is pink, hum or babble with its SNR in dB, as in `pink:20`, or room or shoebox with its
reverberation time in seconds, as in `room:0.5`. Several are joined by `+`. Babble is mixed from the
recordings in `--talkers`, and shoebox needs pyroomacoustics. Lists and transcripts are copied, and
a file's noise depends only on its name.
"""

import argparse
import shutil
import zlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import soundfile

from leantts.audio.io import read_audio, resample

LOWEST_HZ = 20
MAINS_HZ, HARMONICS = 50, 20
TALKERS = 6
# In metres. A phone lies on a table, half a metre from the mouth.
WALLS, MOUTH, MICROPHONE = (5.0, 4.0, 2.6), (2.1, 1.7, 1.2), (2.4, 1.8, 0.8)


def pink(length: int, rate: int, rng: np.random.Generator) -> np.ndarray:
    hz = np.fft.rfftfreq(length, 1 / rate)
    slope = (hz >= LOWEST_HZ) / np.sqrt(hz.clip(LOWEST_HZ))
    return np.fft.irfft(np.fft.rfft(rng.normal(size=length)) * slope, length)


def hum(length: int, rate: int, rng: np.random.Generator) -> np.ndarray:
    phase = 2 * np.pi * MAINS_HZ * np.arange(length) / rate
    return sum(np.sin(k * phase + rng.uniform(0, 2 * np.pi)) / k for k in range(1, HARMONICS + 1))


def babble(length: int, rate: int, rng: np.random.Generator, talkers: Sequence[Path]) -> np.ndarray:
    voices = (resample(*read_audio(talkers[i]), rate) for i in rng.choice(len(talkers), TALKERS))
    return sum(np.resize(np.roll(v, rng.integers(len(v))), length) / v.std() for v in voices)


def room(rate: int, seconds: float) -> np.ndarray:
    """The direct sound and a tail of equal energy that falls 60 dB in `seconds`."""
    times, rng = np.arange(round(seconds * rate)) / rate, np.random.default_rng(0)
    tail = rng.normal(size=len(times)) * 10 ** (-3 * times / seconds) * (times > 0.005)
    return (times == 0) + tail / np.linalg.norm(tail)


@cache
def shoebox(rate: int, seconds: float) -> np.ndarray:
    """A room by the image source method, whose early reflections training does not model."""
    import pyroomacoustics

    absorption, order = pyroomacoustics.inverse_sabine(seconds, WALLS)
    walls = pyroomacoustics.Material(absorption)
    box = pyroomacoustics.ShoeBox(WALLS, fs=rate, materials=walls, max_order=order)
    box.add_source(MOUTH).add_microphone(MICROPHONE).compute_rir()
    return box.rir[0][0]


def convolved(samples: np.ndarray, response: np.ndarray) -> np.ndarray:
    size = 1 << (len(samples) + len(response)).bit_length()
    wet = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(response, size))[: len(samples)]
    return wet * samples.std() / wet.std()


def degrade(
    samples: np.ndarray, rate: int, condition: str, name: str, talkers: Sequence[Path] = ()
) -> np.ndarray:
    """`samples` under `condition`. An SNR compares the powers over the whole recording."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    noises = {"pink": pink, "hum": hum, "babble": lambda *given: babble(*given, talkers)}
    rooms = {"room": room, "shoebox": shoebox}
    for kind, amount in (part.split(":") for part in condition.split("+") if part != "clean"):
        if kind in rooms:
            # A corpus is recorded in one room.
            samples = convolved(samples, rooms[kind](rate, float(amount)))
        else:
            noise = noises[kind](len(samples), rate, rng)
            samples = samples + noise * samples.std() / noise.std() * 10 ** (-float(amount) / 20)
    return (samples / max(1, np.abs(samples).max())).astype(np.float32)


def recordings_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix in (".flac", ".wav"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("condition")
    parser.add_argument("--talkers", type=Path)
    options = parser.parse_args()
    if "babble" in options.condition and not options.talkers:
        parser.error("babble needs --talkers")
    talkers = recordings_in(options.talkers) if options.talkers else []
    shutil.copytree(options.recordings, options.out, copy_function=shutil.copyfile)
    for path in recordings_in(options.out):
        samples, rate = read_audio(path)
        soundfile.write(path, degrade(samples, rate, options.condition, path.name, talkers), rate)


if __name__ == "__main__":
    main()
