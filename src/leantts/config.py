"""Typed settings, and the forms in which users write them."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from leantts.errors import LeanTTSError

GIB = 2**30

_SIZE = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*([mgt])(i?b?)", re.IGNORECASE)
_POWERS = {"m": 2, "g": 3, "t": 4}


class Settings(BaseModel):
    """Immutable settings that refuse a misspelt key."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )


S = TypeVar("S", bound=Settings)


def describe(error: ValidationError) -> str:
    """Pydantic's findings on one line."""
    return "; ".join(
        f"{'.'.join(map(str, problem['loc'])) or 'content'}: {problem['msg']}"
        for problem in error.errors()
    )


def parse_size(size: str | float) -> int:
    """Bytes in `size`: a count, or text such as 6GiB. GB is decimal; GiB and G are binary."""
    if not isinstance(size, str):
        return int(size)
    match = _SIZE.fullmatch(size.strip())
    if not match:
        raise LeanTTSError(f"Cannot read {size!r} as an amount of memory. Write it like 4.5GiB.")
    number, prefix, suffix = match.groups()
    return round(
        float(number) * (1000 if suffix.lower() == "b" else 1024) ** _POWERS[prefix.lower()]
    )


def format_size(size: int) -> str:
    return f"{size / GIB:.2f}GiB"


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """Read `key.path=value` texts. A value is JSON if it can be, and text otherwise."""
    changes = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise LeanTTSError(f"--set {assignment!r} has no value. Write it as key.path=value.")
        try:
            changes[key.strip()] = json.loads(text)
        except json.JSONDecodeError:
            changes[key.strip()] = text.strip()
    return changes


def override(settings: S, changes: Mapping[str, Any]) -> S:
    """A copy of `settings` with the values at the dotted paths in `changes` replaced."""
    values = settings.model_dump()
    for path, value in changes.items():
        section, keys = values, path.split(".")
        for depth, key in enumerate(keys, 1):
            if not isinstance(section, dict) or key not in section:
                known = ", ".join(section) if isinstance(section, dict) else "none"
                raise LeanTTSError(
                    f"There is no setting {path!r}. At that level there are: {known}."
                )
            if depth == len(keys):
                section[key] = value
            section = section[key]
    try:
        return type(settings).model_validate(values)
    except ValidationError as error:
        raise LeanTTSError(f"Invalid setting. {describe(error)}.") from error
