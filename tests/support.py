"""Helpers that several test files share."""

import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def shared(relative):
    """A path among other people's recordings and voices, which the repository does not hold."""
    path = SHARED / relative
    if not path.exists():
        reason = f"{path} is absent"
        if os.environ.get("CI") == "true":
            pytest.fail(reason)
        pytest.skip(reason)
    return path
