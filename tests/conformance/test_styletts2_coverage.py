"""No reference array goes unchecked."""

from importlib import import_module
from pathlib import Path

import pytest

from conformance.styletts2_kit import covers


def test_styletts2_every_array_is_checked_by_some_test(kit):
    files = Path(__file__).parent.glob("test_styletts2_*.py")
    patterns = [
        pattern
        for file in files
        for name, test in vars(import_module(f"conformance.{file.stem}")).items()
        if name.startswith("test_styletts2_")
        for pattern in getattr(test, "covers", ())
    ]
    assert kit.matching(patterns) == set(kit.tolerances)


def test_styletts2_claiming_an_array_without_checking_it_fails(kit):
    with pytest.raises(AssertionError, match="not checked"):
        covers("mel.out")(lambda kit: None)(kit)
