"""The commands that exchange models with other projects."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from leantts.cli.options import MODELS


def import_(
    file: Annotated[
        Path, Argument(help="A checkpoint of StyleTTS 2, Kokoro, WaveGlow or Tacotron 2.")
    ],
    out: Annotated[Path, Option("--out", "-o", help="The model folder to create.")],
    config: Annotated[
        Path | None,
        Option(help="StyleTTS 2's YAML file (default: the one beside it), or NVIDIA's JSON."),
    ] = None,
) -> None:
    """Turn another project's file into a model folder."""
    from leantts.catalog.families import family_of
    from leantts.catalog.importing import import_model

    model = import_model(file.expanduser(), out.expanduser(), config)
    print(f"Wrote {out}: {family_of(type(model)).describe(model)}")


def export(
    model: Annotated[str, Argument(help=MODELS)],
    out: Annotated[
        Path, Option("--out", "-o", help="The folder to create, or a .onnx or .voice file.")
    ],
    kind: Annotated[
        str,
        Option(
            "--format",
            help="onnx: for onnxruntime and kokoro-onnx. kokoro: for the kokoro package. "
            "styletts2: for yl4579/StyleTTS2. voice: one voice, for --voice.",
        ),
    ],
    like: Annotated[
        Path | None, Option(help="A recording whose voice to add, with its speaker's consent.")
    ] = None,
    voice: Annotated[str | None, Option(help="A voice file or a blend to add.")] = None,
) -> None:
    """Write a model in another project's format, or save one voice."""
    from leantts.exporting.formats import write_export

    print(write_export(model, out.expanduser(), kind, like, voice))
