"""The commands that exchange models with other projects."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from leantts.cli.options import MODELS
from leantts.errors import LeanTTSError


def import_(
    file: Annotated[Path, Argument(help="A StyleTTS 2 checkpoint, or Kokoro's .onnx or .pth.")],
    out: Annotated[Path, Option("--out", "-o", help="The model folder to create.")],
    config: Annotated[
        Path | None, Option(help="The checkpoint's YAML file. Default: the one beside it.")
    ] = None,
) -> None:
    """Turn another project's file into a model folder."""
    from leantts.catalog.importing import import_model

    card = import_model(file.expanduser(), out.expanduser(), config).card
    facts = [card.architecture.decoder.kind, f"{card.architecture.symbols} symbols"]
    if card.support is None:
        facts.insert(0, "Kokoro")
    else:
        stage = "first" if "predictor" in card.untrained else "second"
        facts[:0] = [f"{stage} stage", str(card.habits)]
        if card.has_trained("diffusion"):
            facts.append(f"sigma_data {card.support.sigma_data:g}")
    print(f"Wrote {out}: {', '.join(facts)}.")
    if card.untrained:
        print(f"Untrained: {', '.join(card.untrained)}.")


def export(
    model: Annotated[str, Argument(help=MODELS)],
    out: Annotated[Path, Option("--out", "-o", help="The folder to create.")],
    kind: Annotated[str, Option("--format", help="styletts2: for yl4579/StyleTTS2.")],
) -> None:
    """Write a model in another project's format."""
    if kind != "styletts2":
        raise LeanTTSError(f"There is no export format {kind!r}. Use --format styletts2.")

    from leantts.catalog.exporting import export_styletts2

    print(f"Wrote {export_styletts2(model, out.expanduser())} and its config.yml.")
