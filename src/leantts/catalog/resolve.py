"""From whatever names a model to the model."""

import re
from pathlib import Path

from leantts.catalog.folder import CARD_FILE, WEIGHTS_FILE, Model, read_model
from leantts.catalog.kokoro import HUB_FILES, ONNX_REPO, open_kokoro
from leantts.errors import LeanTTSError
from leantts.store.hub import download

DEFAULT_MODEL = "kokoro"

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_SUFFIXES = (".onnx", ".pth", ".pt", ".safetensors", ".json")


def open_model(name: str | Path) -> Model:
    """Open `kokoro`, a model folder, a run folder, one of Kokoro's files or a hub id."""
    # The name wins over a folder that happens to be called so; `./kokoro` means the folder.
    if name == DEFAULT_MODEL:
        name = ONNX_REPO
    if isinstance(name, str) and name in HUB_FILES:
        return open_kokoro(download(name, HUB_FILES[name]))
    path = Path(name).expanduser()
    if path.is_dir():
        return read_model(_model_folder(path))
    if path.is_file():
        return (
            read_model(path.parent) if path.name in (CARD_FILE, WEIGHTS_FILE) else open_kokoro(path)
        )
    if isinstance(name, str) and _could_be_hub_id(name):
        try:
            download(name, CARD_FILE)
            return read_model(download(name, WEIGHTS_FILE).parent)
        except LeanTTSError as error:
            raise LeanTTSError(f"There is no folder {name}. {error}") from error
    raise LeanTTSError(
        f"There is no model at {name}. Give a run or model folder, a hub id, or {DEFAULT_MODEL}."
    )


def _could_be_hub_id(name: str) -> bool:
    # `runs/typo` has the form of a hub id, but is a mistyped path if `runs` is a folder.
    plausible = _HUB_ID.fullmatch(name) and not name.lower().endswith(_FILE_SUFFIXES)
    return bool(plausible) and not Path(name).parent.is_dir()


def _model_folder(path: Path) -> Path:
    for folder in (path, path / "model", path / "last"):
        if (folder / CARD_FILE).is_file():
            return folder
    raise LeanTTSError(f"{path} holds no {CARD_FILE}. Give a run folder or a model folder.")
