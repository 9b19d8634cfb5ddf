"""Opens a model by what a user may type: a published name, a path or a hub id."""

import logging
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from leantts.catalog.families import require_family
from leantts.catalog.folder import (
    CARD_FILE,
    MAP_CARD_FILE,
    MAP_WEIGHTS_FILE,
    POST_FILTERS_FILE,
    SUPPORT_FILE,
    WEIGHTS_FILE,
    read_any,
    read_card,
)
from leantts.catalog.importing import open_any_file, open_kokoro
from leantts.errors import LeanTTSError
from leantts.formats.styletts2.kokoro import HUB_FILES, ONNX_REPO
from leantts.models.base import AnyModel, Base
from leantts.models.styletts2.card import Card, Model
from leantts.models.styletts2.support import SUPPORT_MODULES
from leantts.store.cache import built_in, download, if_present, is_downloaded

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "kokoro"

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_SUFFIXES = (".onnx", ".pth", ".pt", ".safetensors", ".json")


def open_model(name: str | Path, wanted: Collection[str] = SUPPORT_MODULES) -> Model:
    """`open_any`, but raises unless the model is a StyleTTS 2."""
    return require_family(open_any(name, wanted), Model, name)


def open_any(name: str | Path, wanted: Collection[str] = SUPPORT_MODULES) -> AnyModel:
    """Open a published model, a model or run folder, a foreign checkpoint or a hub id.

    Of its support modules, only the `wanted` ones are loaded.
    """
    # A name wins over a folder that happens to be called so; `./kokoro` means the folder.
    if name == DEFAULT_MODEL:
        name = ONNX_REPO
    if isinstance(name, str) and name in HUB_FILES:
        with built_in(DEFAULT_MODEL):
            weights = download(name, HUB_FILES[name])
        return open_kokoro(weights)
    for published in PUBLISHED:
        if name in (published.base.name, published.repo):
            with built_in(published.base.name):
                config = download(published.repo, published.config)
                checkpoint = download(published.repo, published.checkpoint)
            return open_any_file(checkpoint, wanted, config, published.base)
    path = Path(name).expanduser()
    if path.is_dir():
        return read_any(_model_folder(path), wanted)
    if path.is_file():
        if path.name in (CARD_FILE, WEIGHTS_FILE, SUPPORT_FILE):
            return read_any(path.parent, wanted)
        return open_any_file(path, wanted)
    if isinstance(name, str) and _could_be_hub_id(name):
        try:
            return _from_hub(name, wanted)
        except LeanTTSError as error:
            raise LeanTTSError(f"There is no folder {name}. {error}") from error
    raise LeanTTSError(
        f"There is no model at {name}. Give a run or model folder, a checkpoint, a hub id, "
        "kokoro, libritts or ljspeech."
    )


def _from_hub(repo: str, wanted: Collection[str]) -> AnyModel:
    card = read_card(download(repo, CARD_FILE))
    if set(card.support_modules()) & set(wanted):
        download(repo, SUPPORT_FILE)
    if isinstance(card, Card) and card.post_filters:
        download(repo, POST_FILTERS_FILE)
    # Asked for only with the weights, so that a cached model needs no network.
    if not is_downloaded(repo, WEIGHTS_FILE):
        with if_present():
            download(repo, MAP_CARD_FILE)
            download(repo, MAP_WEIGHTS_FILE)
    return read_any(download(repo, WEIGHTS_FILE).parent, wanted)


def _could_be_hub_id(name: str) -> bool:
    # `runs/typo` has the form of a hub id, but is a mistyped path if `runs` is a folder.
    plausible = _HUB_ID.fullmatch(name) and not name.lower().endswith(_FILE_SUFFIXES)
    return bool(plausible) and not Path(name).parent.is_dir()


def _model_folder(path: Path) -> Path:
    best, last = path / "model", path / "last"
    for folder in (path, best):
        if (folder / CARD_FILE).is_file():
            return folder
    if (last / CARD_FILE).is_file():
        logger.warning(
            "%s is missing, so this uses %s: the run's newest weights, which may not be its best.",
            *(best / CARD_FILE, last),
        )
        return last
    raise LeanTTSError(
        f"{path} holds no {CARD_FILE}. Give a run folder, a model folder or a checkpoint file."
    )


_TERMS = (
    "StyleTTS 2 pretrained model terms: tell listeners that the speech is synthesized, unless "
    "the speaker has permitted the use of their voice. See https://github.com/yl4579/StyleTTS2"
)


class Published(NamedTuple):
    """A published StyleTTS 2: its hub repository, and the paths of its two files in it."""

    base: Base
    repo: str
    checkpoint: str
    config: str


PUBLISHED = (
    Published(
        Base(name="libritts", licence=_TERMS),
        "yl4579/StyleTTS2-LibriTTS",
        "Models/LibriTTS/epochs_2nd_00020.pth",
        "Models/LibriTTS/config.yml",
    ),
    Published(
        Base(name="ljspeech", licence=_TERMS),
        "yl4579/StyleTTS2-LJSpeech",
        "Models/LJSpeech/epoch_2nd_00100.pth",
        "Models/LJSpeech/config.yml",
    ),
)
