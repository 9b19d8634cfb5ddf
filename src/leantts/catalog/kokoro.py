"""Kokoro-82M (hexgrad, Apache-2.0) as a base: converted once, then read from the cache."""

import json
import logging
from importlib.resources import files
from pathlib import Path

from leantts.catalog.card import Base, Card, TextSettings
from leantts.catalog.folder import CARD_FILE, Model, read_model, save_model
from leantts.convert.checkpoint import flatten_modules, import_speaking_modules, read_torch_file
from leantts.errors import LeanTTSError
from leantts.runtime.draws import seed_of
from leantts.store.cache import cache_folder
from leantts.text.symbols import KOKORO_SYMBOLS

logger = logging.getLogger(__name__)

KOKORO = Base(name="kokoro", licence="Apache-2.0")
ONNX_REPO = "onnx-community/Kokoro-82M-v1.0-ONNX"
HUB_FILES = {ONNX_REPO: "onnx/model.onnx", "hexgrad/Kokoro-82M": "kokoro-v1_0.pth"}


def _convert(path: Path, voices: dict[str, tuple[float, ...]]) -> Model:
    if path.suffix.lower() == ".onnx":
        # Importing onnx is slow, and only this first use needs it.
        from leantts.convert.kokoro_onnx import read_kokoro_onnx

        tensors = read_kokoro_onnx(path)
    else:
        tensors = flatten_modules(read_torch_file(path), str(path))
        if any(key.startswith("style_encoder.") for key in tensors):
            raise LeanTTSError(
                f"{path} is a full StyleTTS 2 checkpoint, which cannot serve as a model yet. "
                "Use kokoro, or a model that leantts wrote."
            )
    network = import_speaking_modules(tensors, str(path))
    card = Card(
        base=KOKORO,
        architecture=network.architecture,
        text=TextSettings(alphabet="misaki"),
        symbols=KOKORO_SYMBOLS,
        voices=voices,
    )
    return Model(card, network)


def open_kokoro(path: Path) -> Model:
    """Kokoro from its `.onnx` or `.pth` file. Neither holds a voice, so it gets ours."""
    voices = files(__package__).joinpath("kokoro_voices.json").read_text(encoding="utf-8")
    status = path.stat()
    key = seed_of(str(path.resolve()), status.st_size, status.st_mtime_ns, voices)
    folder = cache_folder("models") / f"kokoro-{key:016x}"
    if not (folder / CARD_FILE).exists():
        save_model(_convert(path, json.loads(voices)), folder)
        logger.info("Converted %s, and kept the result for the next time.", path.name)
    try:
        return read_model(folder)
    except LeanTTSError as error:
        raise LeanTTSError(f"{error} Delete {folder} to have it converted again.") from error
