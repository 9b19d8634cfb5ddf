"""Where leantts keeps what it can compute again."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder(kind: str) -> Path:
    """The folder for one kind of cached thing. It may not exist yet."""
    chosen = os.environ.get("LEANTTS_CACHE")
    return (Path(chosen).expanduser() if chosen else user_cache_path("leantts")) / kind
