"""The commands that run a model: `say`, `phonemes`, `voices`, `eval`, `vocode` and `serve`."""

import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from leantts.cli.options import MODELS, Device, Json, Language, LexiconFile, Source
from leantts.cli.streams import STANDARD, check_output, text_to_say, write_speech
from leantts.errors import LeanTTSError
from leantts.progress import printable, track

if TYPE_CHECKING:
    from leantts.synthesis.speech import Speech


def say(
    out: Annotated[
        Path, Option("--out", "-o", help="The audio file to write, or - for standard output.")
    ],
    text: Annotated[str | None, Argument(help="What to say. Default: what is piped in.")] = None,
    file: Annotated[
        Path | None, Option(help="A text file to read out, or - for standard input.")
    ] = None,
    format: Annotated[
        str | None, Option(help="wav, flac, mp3, ogg, opus or m4a. Default: the suffix, or wav.")
    ] = None,
    timings: Annotated[
        Path | None, Option(help="A .srt, .vtt or .json file to write the words' times to.")
    ] = None,
    lines: Annotated[
        bool, Option("--lines", help="Write a numbered file for each line, in the folder -o.")
    ] = False,
    model: Annotated[str, Option(help=MODELS)] = "kokoro",
    vocoder: Annotated[str | None, Option(help="The WaveGlow for a Tacotron 2 model.")] = None,
    voice: Annotated[str | None, Option(help="A name, a file, or a blend: a:2,b:1.")] = None,
    like: Annotated[
        Path | None, Option(help="A recording to take the voice from, with its speaker's consent.")
    ] = None,
    describe: Annotated[
        str | None, Option(help='The delivery in words: "a deep, slow voice".')
    ] = None,
    language: Language = None,
    lexicon: LexiconFile = None,
    phonemes: Annotated[bool, Option("--phonemes", help="The text is phonemes already.")] = False,
    speed: Annotated[float, Option(help="From 0.25 to 4.")] = 1.0,
    seed: int = 0,
    alpha: Annotated[
        float | None, Option(help="A sampled style's share of the timbre, 0 to 1. Default: 0.3.")
    ] = None,
    beta: Annotated[
        float | None, Option(help="A sampled style's share of the prosody, 0 to 1. Default: 0.7.")
    ] = None,
    diffusion_steps: Annotated[
        int | None, Option(help="Steps in which a style is sampled. Default: 5.")
    ] = None,
    guidance: Annotated[
        float | None, Option(help="How strongly a sampled style follows the text. Default: 1.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Speak a text. It may hold [pause:1.5s], [voice:ann], [rate:1.2] and [word](/phonemes/)."""
    from leantts.audio.writing import check_place, choose_format
    from leantts.synthesis.speech import NO_TIMINGS
    from leantts.synthesis.subtitles import Timings
    from leantts.text.lexicon import read_lexicon

    words = text_to_say(text, file, language)
    if lines:
        format = choose_format(_folder_for_lines(out, timings) / "1", format or "wav")
        numbered = _numbered_lines(words, out, format)
    outputs = list(numbered) if lines else [out]
    check_output(outputs[0], format)
    subtitles = None if timings is None else Timings(timings)
    if timings is not None:
        check_place(timings)
        if vocoder is not None:
            raise LeanTTSError(NO_TIMINGS)
    inputs = {"--like": like, "--file": file, "--lexicon": lexicon}
    _require_distinct([*outputs, timings] if timings else outputs, inputs)
    entries = None if lexicon is None else read_lexicon(lexicon, language or "en")

    from leantts.synthesis.loading import load
    from leantts.synthesis.speaker import cache_voices

    speaker = load(model, vocoder=vocoder, device=device)
    cache_voices(speaker)
    stream = partial(
        speaker.stream,
        voice=voice,
        like=like,
        language=language,
        lexicon=entries,
        phonemes=phonemes,
        speed=speed,
        seed=seed,
        alpha=alpha,
        beta=beta,
        diffusion_steps=diffusion_steps,
        guidance=guidance,
        describe=describe,
    )
    if lines:
        seconds = _say_lines(stream, numbered, format)
        print(
            printable(f"Wrote {len(numbered)} files in {out} ({seconds:.1f} s)."), file=sys.stderr
        )
        return
    chunks = stream(words)
    seconds = write_speech(out, subtitles.collect(chunks) if subtitles else chunks, format)
    place = "to standard output" if out == STANDARD else out
    print(printable(f"Wrote {place} ({seconds:.1f} s)."), file=sys.stderr)
    if subtitles:
        subtitles.save()
        print(printable(f"Wrote {timings}."), file=sys.stderr)


def _require_distinct(outputs: list[Path], inputs: dict[str, Path | None]) -> None:
    for output in filter(Path.is_file, outputs):
        for flag, given in inputs.items():
            if given is not None and given.exists() and output.samefile(given):
                raise LeanTTSError(f"{output} is the file given to {flag}. Write to another.")


def _folder_for_lines(out: Path, timings: Path | None) -> Path:
    from leantts.audio.encoding import FORMATS

    if timings is not None:
        raise LeanTTSError("--timings is for one audio file. Leave it or --lines out.")
    is_file = out.exists() or out.suffix.lower()[1:] in FORMATS
    if out == STANDARD or (is_file and not out.is_dir()):
        raise LeanTTSError(
            f"With --lines, -o names a folder and not {out}. --format sets the type."
        )
    return out


def _numbered_lines(text: str, folder: Path, format: str) -> dict[Path, tuple[int, str]]:
    """For each line that is not blank: its file, its number in the text, and the line."""
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    digits = max(4, len(str(len(lines))))
    return {
        folder / f"{count:0{digits}}.{format}": line
        for count, line in enumerate(lines or [(1, text)], 1)
    }


def _say_lines(
    stream: Callable[[str], Iterator["Speech"]],
    numbered: dict[Path, tuple[int, str]],
    format: str | None,
) -> float:
    # Every line is read before the first is spoken, so that a mistake costs no work.
    speeches = []
    for path, (number, line) in numbered.items():
        try:
            speeches.append((path, stream(line)))
        except LeanTTSError as error:
            raise LeanTTSError(f"Cannot speak line {number}. {error}") from error
    return sum(write_speech(path, chunks, format) for path, chunks in track(speeches, "Speaking"))


def phonemes(
    text: Annotated[str | None, Argument(help="What to say. Default: what is piped in.")] = None,
    model: Annotated[str, Option(help=MODELS)] = "kokoro",
    voice: Annotated[str | None, Option(help="A name, a file, or a blend: a:2,b:1.")] = None,
    language: Language = None,
    lexicon: LexiconFile = None,
) -> None:
    """Print what `say` would speak, in the model's symbols, ready for `say --phonemes`."""
    words = text_to_say(text, None, language)

    from leantts.catalog.resolve import open_model
    from leantts.catalog.voices import downloadable_voices, find_voice, voice_language
    from leantts.synthesis.tokens import Tokenizer
    from leantts.text.markup import DEFAULT_VOICE
    from leantts.text.symbols import SymbolTable

    opened = open_model(model, ())
    card = opened.card
    if voice is not None and voice not in downloadable_voices(card):
        find_voice(opened, voice)

    def language_of(tag: str | None) -> str | None:
        is_first = tag is None or (tag == DEFAULT_VOICE and tag not in card.voices)
        return voice_language(card, voice if is_first else tag)

    tokenizer = Tokenizer(card, SymbolTable(card.symbols), language)
    _print_utf8(tokenizer.as_phonemes(tokenizer.tokenize(words, lexicon, language_of)))


def voices(model: Annotated[str, Option(help=MODELS)] = "kokoro") -> None:
    """List the names that --voice and [voice:NAME] take. The first is the default."""
    from leantts.catalog.resolve import open_model
    from leantts.catalog.voices import downloadable_voices

    card = open_model(model, ()).card
    published = downloadable_voices(card)
    if names := [*card.voices, *published]:
        _print_utf8("\n".join(name if name.isprintable() else ascii(name) for name in names))
    else:
        print("This model has no stored voice. Give it one with --like AUDIO.", file=sys.stderr)
    if published:
        print(f"The last {len(published)} are Kokoro's, downloaded on first use.", file=sys.stderr)


def _print_utf8(text: str) -> None:
    # Windows would encode a redirected stream in a code page that has no IPA.
    sys.stdout.flush()
    sys.stdout.buffer.write(f"{text}\n".encode())
    sys.stdout.buffer.flush()


def evaluate(
    model: Annotated[str, Argument(help=MODELS)],
    source: Source,
    as_json: Json = False,
    language: Language = None,
    sentences: Annotated[
        Path | None, Option(help="A text file with a sentence to speak on each line.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Score a model against a speaker's recordings, on sentences that it never trained on."""
    from leantts.evaluation.evaluate import evaluate

    scores = asdict(evaluate(model, source, language=language, sentences=sentences, device=device))
    if as_json:
        print(json.dumps(scores))
        return
    print(f"Sentences    {len(scores['sentences'])}")
    for title, key, form in [
        ("Word errors", "word_error_rate", ".1%"),
        ("Likeness", "likeness", ".3f"),
        ("Quality", "quality", ".2f"),
        ("Naturalness", "naturalness", ".2f"),
    ]:
        values = scores[key], scores[f"recordings_{key}"]
        ours, theirs = ("n/a" if value is None else format(value, form) for value in values)
        print(f"{title:<13}{ours:<7}(the recordings: {theirs})")
    if scores["advice"]:
        print(scores["advice"])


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

    from leantts.catalog.families import require_family
    from leantts.catalog.resolve import open_any
    from leantts.models.waveglow.card import WaveGlowModel
    from leantts.runtime.device import choose_device
    from leantts.synthesis.vocoder import Vocoder, vocode_file

    chosen = choose_device(device)
    network = require_family(open_any(model, ()), WaveGlowModel, model).network
    samples = vocode_file(audio, Vocoder(network, chosen, sigma, denoise), seed)
    rate = network.mel.sample_rate
    write_audio(out, samples, rate)
    print(printable(f"Wrote {out} ({len(samples) / rate:.1f} s)."), file=sys.stderr)


def serve(
    model: Annotated[str, Option(help=MODELS)] = "kokoro",
    vocoder: Annotated[str | None, Option(help="The WaveGlow for a Tacotron 2 model.")] = None,
    voice: Annotated[
        list[str] | None,
        Option(help="A name, a file or a blend to offer. Repeat it; the first is the default."),
    ] = None,
    like: Annotated[
        Path | None, Option(help="A recording whose voice to offer, with its speaker's consent.")
    ] = None,
    lexicon: LexiconFile = None,
    host: Annotated[str, Option(help="0.0.0.0 opens it to the network.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    api_key: Annotated[
        str | None,
        Option(envvar="LEANTTS_API_KEY", show_envvar=True, help="A key that clients must send."),
    ] = None,
    queue: Annotated[int, Option(min=1, help="Requests at once. More get status 429.")] = 8,
    open_webui: Annotated[
        bool,
        Option("--open-webui", help="List the voices as Open WebUI asks: as objects, with no key."),
    ] = False,
    device: Device = "auto",
) -> None:
    """Serve OpenAI's speech API, and a page to try it."""
    if missing := [package for package in ("fastapi", "uvicorn") if find_spec(package) is None]:
        raise LeanTTSError(
            f"Serving needs {' and '.join(missing)}. "
            'In the leantts source folder, run: pip install ".[serve]"'
        )

    from leantts.server.app import serve as run_server
    from leantts.server.voices import Voices
    from leantts.synthesis.loading import load
    from leantts.text.lexicon import read_lexicon

    entries = None if lexicon is None else read_lexicon(lexicon, "en")

    def offered() -> Voices:
        return Voices(load(model, vocoder=vocoder, device=device), voice or (), like, entries)

    run_server(offered, host, port, api_key, queue, open_webui)
