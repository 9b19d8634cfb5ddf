"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import json
import sys
import time
from dataclasses import asdict
from pathlib import Path
from shlex import quote
from typing import Annotated

import typer
from typer import Argument, Option

from leantts.errors import LeanTTSError

app = typer.Typer(
    help="Text-to-speech that trains on the hardware you have.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_MOST_TEXT_BYTES = 1_000_000
_MODELS = "A run or model folder, Kokoro's .onnx or .pth file, a hub id, or kokoro."

Source = Annotated[
    Path, Argument(help="A folder of recordings, a list of audio|text, or a prepared dataset.")
]
Language = Annotated[str | None, Option(help="An espeak language code, such as en-us or de.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


@app.command()
def say(
    out: Annotated[Path, Option("--out", "-o", help="The audio file to write.")],
    text: Annotated[str | None, Argument(help="What to say.")] = None,
    file: Annotated[Path | None, Option(help="A text file to read out.")] = None,
    model: Annotated[str, Option(help=_MODELS)] = "kokoro",
    voice: Annotated[str | None, Option(help="A name, a file, or a blend: a:2,b:1.")] = None,
    language: Language = None,
    phonemes: Annotated[bool, Option("--phonemes", help="The text is phonemes already.")] = False,
    speed: Annotated[float, Option(help="From 0.25 to 4.")] = 1.0,
    seed: int = 0,
    device: Device = "auto",
) -> None:
    """Speak a text."""
    from leantts.audio.io import check_writable

    words = _text_to_say(text, file, language)
    check_writable(out)

    from leantts.synthesis.speaker import load

    speaker = load(model, device=device)
    speech = speaker.say(
        words, voice=voice, language=language, phonemes=phonemes, speed=speed, seed=seed
    )
    speech.save(out)
    print(f"Wrote {out} ({len(speech.samples) / speech.sample_rate:.1f} s).", file=sys.stderr)


def _text_to_say(text: str | None, file: Path | None, language: str | None) -> str:
    from leantts.text.files import read_text

    if text is not None and file is not None:
        raise LeanTTSError("Give either a text or --file, not both.")
    if file is not None:
        if file.is_file() and file.stat().st_size > _MOST_TEXT_BYTES:
            raise LeanTTSError(f"{file} is over {_MOST_TEXT_BYTES:,} bytes. Speak it in parts.")
        return read_text(file, language or "en")
    if text is None:
        raise LeanTTSError('There is nothing to say. Try: leantts say "Hello" -o hello.wav')
    return text


@app.command()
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


@app.command()
def finetune(
    source: Source,
    out: Annotated[Path, Option("--out", "-o", help="The run folder to create.")],
    base: Annotated[str, Option(help=_MODELS)] = "kokoro",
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


@app.command("eval")
def evaluate(
    model: Annotated[str, Argument(help=_MODELS)], source: Source, as_json: Json = False
) -> None:
    """Score a model against a speaker's recordings, on sentences that it never trained on."""
    from leantts.evaluation.evaluate import evaluate

    scores = evaluate(model, source)
    if as_json:
        print(json.dumps(asdict(scores)))
        return
    ceiling = "n/a" if scores.recordings_likeness is None else f"{scores.recordings_likeness:.3f}"
    print(f"Sentences    {len(scores.sentences)}")
    print(f"Word errors  {scores.word_error_rate:.1%}")
    print(f"Likeness     {scores.likeness:.3f}  (the recordings: {ceiling})")
    print(f"Quality      {scores.quality:.2f}   (the recordings: {scores.recordings_quality:.2f})")
