"""The errors that users are meant to see."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class LeanTTSError(Exception):
    """A problem that the user can mend. The message names the cause and the cure."""


class MismatchError(LeanTTSError):
    """A recording and its transcript cannot be trained on together."""


class DiskFullError(LeanTTSError, OSError):
    """A write that found no room. It takes the arguments of `OSError`."""

    def __str__(self) -> str:
        place = f"Cannot write {self.filename}" if self.filename else "Cannot write the output"
        return f"{place}: the disk is full ({self.strerror}). Make room, or use another disk."


class FileInUseError(LeanTTSError, PermissionError):
    """A file or folder that could not be replaced. It takes the arguments of `OSError`."""

    def __str__(self) -> str:
        return (
            f"Cannot replace {self.filename}: {self.strerror}. What it held is not lost. "
            "Close any program that has it open, and try again."
        )


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in _FULL_DISK


@contextmanager
def full_disk_errors(target: Path | None = None) -> Iterator[None]:
    """Turn a full disk into a `DiskFullError` that names `target`, or else the file written."""
    try:
        yield
    except OSError as error:
        if not is_full_disk(error):
            raise
        # A failed copy names its source first.
        place = target or error.filename2 or error.filename
        raise DiskFullError(error.errno, error.strerror, place) from error
