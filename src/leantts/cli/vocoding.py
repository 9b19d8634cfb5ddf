"""The command that runs a vocoder alone."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from leantts.cli.options import Device
from leantts.errors import LeanTTSError


def vocode(
    audio: Annotated[Path, Argument(help="A recording, or a mel as .npy or .pt.")],
    out: Annotated[Path, Option("--out", "-o", help="The audio file to write.")],
    model: Annotated[str, Option(help="A WaveGlow: a run or model folder, or a checkpoint.")],
    sigma: Annotated[float, Option(help="The spread of the noise, 0 to 2.")] = 0.666,
    denoise: Annotated[float, Option(help="How much hum to take out. 0 is none.")] = 0.01,
    seed: int = 0,
    device: Device = "auto",
) -> None:
    """Rebuild audio from its mel with a WaveGlow."""
    from leantts.audio.writing import check_writable, write_audio

    audio = audio.expanduser()
    check_writable(out)
    if not audio.is_file():
        raise LeanTTSError(f"There is no file {audio}. Give a recording, or a mel as .npy or .pt.")
    if out.exists() and out.samefile(audio):
        raise LeanTTSError(f"{out} is the recording itself. Choose another file for -o.")

    from leantts.catalog.folder import WaveGlowModel, require_family
    from leantts.catalog.resolve import open_any
    from leantts.runtime.device import choose_device
    from leantts.synthesis import vocoding
    from leantts.synthesis.vocoder import Vocoder

    chosen = choose_device(device)
    network = require_family(open_any(model, ()), WaveGlowModel, model).network
    samples = vocoding.vocode(audio, Vocoder(network, chosen, sigma, denoise), seed)
    rate = network.mel.sample_rate
    write_audio(out, samples, rate)
    print(f"Wrote {out} ({len(samples) / rate:.1f} s).", file=sys.stderr)
