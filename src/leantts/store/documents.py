"""Versioned JSON documents and safetensors files."""

import ctypes
import json
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from leantts.config import Settings, describe
from leantts.errors import LeanTTSError
from leantts.store.atomic import atomic_file

S = TypeVar("S", bound=Settings)
_CARD_KEY = "leantts"


class NewerFormatError(LeanTTSError):
    """A document that is not damaged, but was written by a later release."""


def write_document(path: Path, document: Settings) -> None:
    with atomic_file(path) as draft:
        draft.write_text(
            document.model_dump_json(indent=1, exclude_none=True) + "\n", encoding="utf-8"
        )


def read_document(path: Path, kind: type[S]) -> S:
    """Read a document whose class has a `version` field with the newest version as default."""
    try:
        return _parse(path.read_bytes(), kind, path)
    except OSError as error:
        raise LeanTTSError(f"Cannot read {path}: {error.strerror}.") from error


def _parse(text: bytes | str, kind: type[S], path: Path) -> S:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise LeanTTSError(f"{path} is damaged: it is not JSON ({error}).") from error
    version = content.get("version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise LeanTTSError(f"{path} was not written by leantts: it has no format version.")
    if version > kind.model_fields["version"].default:
        raise NewerFormatError(f"{path} has format version {version}. Upgrade leantts to open it.")
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        raise LeanTTSError(f"{path} is damaged. {describe(error)}.") from error


def write_tensors(path: Path, tensors: Mapping[str, Tensor], card: Settings | None = None) -> None:
    """Write a safetensors file, with the document `card` in its metadata."""
    metadata = card and {_CARD_KEY: card.model_dump_json(exclude_none=True)}
    with atomic_file(path) as draft:
        # safetensors makes its files private, whatever the umask says.
        draft.touch()
        mode = draft.stat().st_mode
        try:
            on_host = {key: t.detach().cpu().contiguous() for key, t in tensors.items()}
            save_file(on_host, draft, metadata or None)
        except SafetensorError as error:
            # It gives the system's error as text alone, in words that vary by release.
            if code := re.search(r"(?:os error|Os \{ code:) (\d+)", str(error)):
                raise _os_error(int(code[1]), path) from error
            raise LeanTTSError(f"Cannot write {path}: {error}.") from error
        draft.chmod(mode)


def _os_error(code: int, path: Path) -> OSError:
    if sys.platform == "win32":
        return OSError(0, ctypes.FormatError(code), str(path), code)
    return OSError(code, os.strerror(code), str(path))


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise LeanTTSError(f"{path} is missing or damaged: {error}.") from error


def read_described_tensors(path: Path, kind: type[S]) -> tuple[S, dict[str, Tensor]]:
    """The card and the tensors that `write_tensors` was given. The file is not kept mapped."""
    tensors = {key: tensor.clone() for key, tensor in read_tensors(path).items()}
    with safe_open(path, "pt") as file:
        return _parse((file.metadata() or {}).get(_CARD_KEY, "{}"), kind, path), tensors
