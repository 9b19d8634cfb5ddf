"""The losses as TensorBoard logs, if TensorBoard is installed."""

import logging
from collections.abc import Iterable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from leantts.report.metrics import loss_terms

logger = logging.getLogger(__name__)


def _library() -> ModuleType | None:
    try:
        return import_module("torch.utils.tensorboard") if find_spec("tensorboard") else None
    # The last two come from a protobuf or a NumPy of another version than it was built for.
    except (ImportError, TypeError, AttributeError) as error:
        logger.warning("There will be no TensorBoard logs, since it does not load: %s", error)
        return None


class Board:
    def __init__(self, run: Path) -> None:
        self._folder, self._is_new = run / "tensorboard", True
        self._library = _library()

    def add(self, lines: Iterable[dict[str, Any]]) -> None:
        """The first call must bring the run's lines from its first step on."""
        if self._is_new and self._library:
            # A continued run makes some steps again, which would otherwise stand twice.
            for path in self._folder.glob("events.out.tfevents.*"):
                path.unlink()
        self._is_new, writer = False, None
        try:
            for line in lines:
                if self._library:
                    writer = writer or self._library.SummaryWriter(self._folder, max_queue=1000)
                    for kind, step, terms in loss_terms(line):
                        for name, value in terms.items():
                            writer.add_scalar(f"{line['phase']}/{kind}/{name}", value, step)
        finally:
            if writer is not None:
                writer.close()
