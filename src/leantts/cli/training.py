"""The commands that prepare data and train."""

import json
import os
import time
from dataclasses import asdict
from pathlib import Path
from shlex import quote
from typing import Annotated, Any

from typer import Argument, Option

from leantts.cli.options import MODELS, Device, Json, Language, Source

RunFolder = Annotated[Path, Option("--out", "-o", help="The run folder to create or continue.")]
Memory = Annotated[str | None, Option(help="The most to hold, such as 4GiB. Default: all free.")]
Minutes = Annotated[float | None, Option(help="The time for the whole command.")]
Steps = Annotated[int | None, Option(help="Updates in all. Default: the recipe's length.")]
Batch = Annotated[int | None, Option(help="Clips per update.")]
Crop = Annotated[float | None, Option(help="Seconds of a clip that the decoder sees.")]
Precision = Annotated[str, Option(help="auto, fp32, bf16 or fp16.")]
Gpus = Annotated[int | None, Option(help="How many GPUs of this machine share each batch.")]
SpeechModel = Annotated[str | None, Option(help="A wav2vec2-style model: a hub id or a folder.")]
Assignments = Annotated[list[str] | None, Option("--set", help="Change a setting: key.path=value.")]


def prepare(
    source: Source,
    out: Annotated[Path, Option("--out", "-o", help="The dataset folder to write.")],
    language: Language = None,
    phonemes: Annotated[
        bool | None, Option(help="Whether the transcripts are IPA already. Default: detect it.")
    ] = None,
    columns: Annotated[
        str | None, Option(help="A list's columns, such as audio,speaker,text. Default: detect.")
    ] = None,
    listen: Annotated[
        bool | None, Option(help="Have Whisper check all transcripts, or none. Default: 300.")
    ] = None,
    whisper: Annotated[str, Option(help="A hub id or a folder.")] = "openai/whisper-base",
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Cut, transcribe and check recordings, and store them as a dataset for any model."""
    from leantts.data.prepare import prepare

    result = prepare(
        source,
        out,
        language=language,
        phonemes=phonemes,
        columns=columns,
        listen=listen,
        whisper=whisper,
        device=device,
    )
    if as_json:
        print(json.dumps(asdict(result)))
        return
    for rejection in result.rejected:
        print(f"Left out {rejection}")
    print(
        f"Prepared {out}. Clips: {result.clips}, minutes: {result.seconds / 60:.1f}, "
        f"speakers: {result.speakers}, left out: {len(result.rejected)}."
    )


def finetune(
    source: Source,
    out: RunFolder,
    base: Annotated[str, Option(help=MODELS)] = "kokoro",
    recipe: Annotated[
        str | None, Option(help="voice, quick or full. Default: quick for Kokoro, else full.")
    ] = None,
    memory: Memory = None,
    minutes: Minutes = None,
    steps: Steps = None,
    batch: Batch = None,
    crop: Crop = None,
    seed: int = 0,
    language: Language = None,
    precision: Precision = "auto",
    device: Device = "auto",
    gpus: Gpus = None,
    slm: SpeechModel = None,
    assignments: Assignments = None,
) -> None:
    """Teach a model the voice in some recordings. You need the speaker's consent."""
    run = _start("finetune", locals())
    _announce(f"To hear how it learnt, open {run / 'report.html'}")
    _announce(f'Done. Try: leantts say "Good morning." --model {quote(str(run))} -o morning.wav')


def train(
    out: RunFolder,
    source: Annotated[
        Path | None, Argument(help="Recordings, a list or a dataset. Default: the config's lists.")
    ] = None,
    recipe: Annotated[
        str | None,
        Option(help="aligner, plbert, stage1, stage2, styletts2, full, waveglow or tacotron2."),
    ] = None,
    config: Annotated[
        Path | None, Option(help="StyleTTS 2's YAML or WaveGlow's config.json. Flags override it.")
    ] = None,
    arch: Annotated[
        str | None,
        Option(help="A new model: ljspeech, libritts, waveglow-256, waveglow-512 or tiny."),
    ] = None,
    base: Annotated[str | None, Option(help="A model to go on from.")] = None,
    memory: Memory = None,
    minutes: Minutes = None,
    steps: Steps = None,
    batch: Batch = None,
    crop: Crop = None,
    seed: int = 0,
    language: Language = None,
    precision: Precision = "auto",
    device: Device = "auto",
    gpus: Gpus = None,
    slm: SpeechModel = None,
    assignments: Assignments = None,
) -> None:
    """Train a model from nothing, or go on with a later stage."""
    run = _start("train", locals())
    _announce(f"Done. The model is in {run}.")


def _start(function: str, arguments: dict[str, Any]) -> Path:
    """Call the function of the API whose arguments a command has."""
    began = time.monotonic()
    from leantts.config import parse_assignments
    from leantts.recipes import api
    from leantts.recipes.wishes import begun_at

    arguments["overrides"] = parse_assignments(arguments.pop("assignments") or [])
    # Importing torch is part of the command, and can take long on a cold disk.
    with begun_at(began):
        return getattr(api, function)(**arguments)


def _announce(line: str) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(line)
