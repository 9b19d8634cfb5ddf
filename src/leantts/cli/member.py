"""One of the processes that `--gpus` starts."""

from typing import Any

from leantts.cli import show_notes
from leantts.recipes import api
from leantts.recipes.wishes import begun_at
from leantts.runtime.spawning import serve_team


def _work(job: dict[str, Any]) -> None:
    with begun_at(job["began"]):
        getattr(api, job["function"])(**job["arguments"])


if __name__ == "__main__":
    show_notes()
    serve_team(_work)
