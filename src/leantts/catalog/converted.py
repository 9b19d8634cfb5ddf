"""Foreign files are converted once, and then read from the cache."""

import logging
from collections.abc import Callable, Collection
from pathlib import Path

from leantts.catalog.folder import CARD_FILE, AnyModel, read_any, save_model
from leantts.errors import LeanTTSError
from leantts.runtime.draws import seed_of
from leantts.store.cache import cache_folder

logger = logging.getLogger(__name__)

# Raise it whenever a conversion would come out differently, so that old ones are not used.
_CONVERTER = 1


def stamp(path: Path) -> tuple[str, int, int]:
    """Changes when the file does."""
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns


def open_converted(
    path: Path, kind: str, inputs: object, convert: Callable[[], AnyModel], wanted: Collection[str]
) -> AnyModel:
    """What `convert` makes of `path`. `inputs` stands for all else that the result depends on."""
    folder = cache_folder("models") / f"{kind}-{seed_of(_CONVERTER, *stamp(path), inputs):016x}"
    if not (folder / CARD_FILE).exists():
        save_model(convert(), folder)
        logger.info("Converted %s, and kept the result for the next time.", path.name)
    try:
        return read_any(folder, wanted)
    except LeanTTSError as error:
        raise LeanTTSError(f"{error} Delete {folder} to have it converted again.") from error
