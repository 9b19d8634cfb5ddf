"""The commands that prepare data and train."""

import json
import time
from dataclasses import asdict
from pathlib import Path
from shlex import quote
from typing import Annotated

from typer import Option

from leantts.cli.options import MODELS, Device, Json, Language, Source


def prepare(
    source: Source,
    out: Annotated[Path, Option("--out", "-o", help="The dataset folder to write.")],
    language: Language = None,
    phonemes: Annotated[
        bool | None, Option(help="Whether the transcripts are IPA already. Default: detect it.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Check recordings and transcripts, and store them as a dataset for any model."""
    from leantts.data.prepare import prepare

    result = prepare(source, out, language=language, phonemized=phonemes)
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
    out: Annotated[Path, Option("--out", "-o", help="The run folder to create.")],
    base: Annotated[str, Option(help=MODELS)] = "kokoro",
    recipe: Annotated[
        str | None, Option(help="quick (default), or voice: the style alone.")
    ] = None,
    memory: Annotated[
        str | None, Option(help="The most to hold, such as 4GiB. Default: what is free.")
    ] = None,
    minutes: Annotated[float | None, Option(help="The time for the whole command.")] = None,
    steps: Annotated[
        int | None, Option(help="Updates in all. Default without --minutes: 500.")
    ] = None,
    batch: Annotated[int | None, Option(help="Clips per update.")] = None,
    crop: Annotated[float | None, Option(help="Seconds of a clip that the decoder sees.")] = None,
    seed: int = 0,
    language: Language = None,
    device: Device = "auto",
    assignments: Annotated[
        list[str] | None, Option("--set", help="Change the recipe: key.path=value.")
    ] = None,
) -> None:
    """Teach a model the voice in some recordings. You need the speaker's consent."""
    began = time.monotonic()
    from leantts.config import parse_assignments
    from leantts.recipes.finetune import finetune

    if minutes is not None and minutes > 0:
        # Importing torch is part of the command, and can take long on a cold disk.
        minutes = max(minutes - (time.monotonic() - began) / 60, minutes / 2)
    run = finetune(
        source,
        out,
        base=base,
        recipe=recipe,
        memory=memory,
        batch=batch,
        crop=crop,
        steps=steps,
        minutes=minutes,
        seed=seed,
        language=language,
        device=device,
        overrides=parse_assignments(assignments or []),
    )
    print(f'Done. Try: leantts say "Good morning." --model {quote(str(run))} -o morning.wav')
