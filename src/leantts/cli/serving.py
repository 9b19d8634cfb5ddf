"""The command that serves a model over HTTP."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from leantts.cli.options import MODELS, Device
from leantts.errors import LeanTTSError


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
    host: Annotated[str, Option(help="0.0.0.0 opens it to the network.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    api_key: Annotated[
        str | None,
        Option(envvar="LEANTTS_API_KEY", show_envvar=True, help="A key that clients must send."),
    ] = None,
    queue: Annotated[int, Option(min=1, help="Requests at once. More get status 429.")] = 8,
    device: Device = "auto",
) -> None:
    """Serve OpenAI's speech API, and a page to try it."""
    if missing := [package for package in ("fastapi", "uvicorn") if find_spec(package) is None]:
        raise LeanTTSError(
            f"Serving needs {' and '.join(missing)}. "
            'In the leantts source folder, run: pip install ".[serve]"'
        )

    from leantts.server import listening
    from leantts.server.voices import Voices
    from leantts.synthesis.speaker import load

    def voices() -> Voices:
        return Voices(load(model, vocoder=vocoder, device=device), voice or (), like)

    listening.serve(voices, host, port, api_key, queue)
