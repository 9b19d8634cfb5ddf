"""Writing a folder where an empty one stands."""

from pathlib import Path

import pytest

from leantts.catalog.folder import require_unused
from leantts.store.atomic import atomic_folder


def test_the_working_folder_is_filled_in_place_even_after_a_killed_writer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(".0123.draft").mkdir()
    require_unused(Path())
    with atomic_folder(Path()) as draft:
        assert draft.parent.samefile(tmp_path)
        (draft / "voices").mkdir()
        (draft / "model.json").touch()
    assert sorted(path.name for path in Path().iterdir()) == [".0123.draft", "model.json", "voices"]


def test_a_failure_leaves_an_empty_folder_empty(tmp_path):
    def write():
        with atomic_folder(tmp_path) as draft:
            (draft / "model.json").touch()
            raise KeyError

    with pytest.raises(KeyError):
        write()
    assert not any(tmp_path.iterdir())
