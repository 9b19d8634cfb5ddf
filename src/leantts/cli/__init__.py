"""The command line: arguments and printing only."""

import errno
import logging
import os
import sys

from leantts.cli.commands import app
from leantts.errors import LeanTTSError

_MENDABLE = {errno.EACCES, errno.EDQUOT, errno.ENAMETOOLONG, errno.ENOSPC, errno.EPERM, errno.EROFS}


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        # Looked up each time, since a progress bar swaps stderr to print above itself.
        print(prefix + record.getMessage(), file=sys.stderr)


def show_notes() -> None:
    """Of the processes that train together, the first speaks for all."""
    logger = logging.getLogger("leantts")
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    logger.handlers = [_Notes()]


def main() -> None:
    # Without this, cuda:N can be another card than the N that nvidia-smi shows.
    os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    if sys.platform == "linux" and "PYTORCH_ALLOC_CONF" not in os.environ:
        # Crops of changing length would otherwise fragment a GPU's memory.
        os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    show_notes()
    try:
        app(prog_name="leantts")
    except LeanTTSError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        if error.errno not in _MENDABLE:
            raise
        place = error.filename or "a file"
        print(
            f"Error: Cannot use {place}: {error.strerror}. Mend that or use another place.",
            file=sys.stderr,
        )
        sys.exit(2)
