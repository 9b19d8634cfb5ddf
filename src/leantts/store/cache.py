"""The two local caches: leantts's own folder, and downloads from the Hugging Face hub."""

import logging
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from platformdirs import user_cache_path

from leantts.errors import LeanTTSError
from leantts.progress import current_hooks
from leantts.store.atomic import atomic_file, remove_folder

logger = logging.getLogger(__name__)

_REFUSALS = (401, 403, 404)


def cache_folder(kind: str) -> Path:
    """The folder for one kind of derived file, under LEANTTS_CACHE. It may not exist yet."""
    chosen = os.environ.get("LEANTTS_CACHE")
    return (Path(chosen).expanduser() if chosen else user_cache_path("leantts")) / kind


def ensure_cached(path: Path, make: Callable[[], object]) -> Path:
    """`path`, a file or folder in the cache, which `make` writes if it is missing or damaged.

    Its checksum is kept in a file beside it.
    """
    record = path.with_name(f"{path.name}.crc32")
    with suppress(FileNotFoundError):
        if record.read_bytes() == b"%08x" % checksum(path):
            return path
        logger.info("%s is damaged, so it is made again.", path)
    if path.is_dir():
        remove_folder(path)
    make()
    with atomic_file(record) as draft:
        draft.write_bytes(b"%08x" % checksum(path))
    return path


def checksum(path: Path) -> int:
    """The CRC-32 of a file, or of the visible files of a folder in the order of their names."""
    total = 0
    for each in sorted(path.glob("[!.]*")) if path.is_dir() else [path]:
        with each.open("rb") as file:
            while block := file.read(2**22):
                total = zlib.crc32(block, total)
    return total


def download(repo: str, filename: str) -> Path:
    """The local path of one file of the hub repository `repo`. A cached copy needs no network."""
    from huggingface_hub import hf_hub_download

    with _hub_errors(repo, f"{filename} from {repo}"):
        with suppress(FileNotFoundError):
            return Path(hf_hub_download(repo, filename, local_files_only=True))
        return Path(hf_hub_download(repo, filename))


def is_downloaded(repo: str, filename: str) -> bool:
    """Whether `download` would find the file in the cache."""
    from huggingface_hub import try_to_load_from_cache

    return isinstance(try_to_load_from_cache(repo, filename), str)


@contextmanager
def if_present() -> Iterator[None]:
    """For downloads of files that a repository need not have."""
    try:
        yield
    except LeanTTSError as error:
        if _http_status(error.__cause__) not in _REFUSALS:
            raise


def download_folder(repo: str, patterns: Sequence[str] | None = None) -> Path:
    """A local folder with the files of `repo` that match any of `patterns`, or all its files."""
    from huggingface_hub import snapshot_download

    allowed = None if patterns is None else list(patterns)
    with _hub_errors(repo, repo):
        try:
            folder = Path(snapshot_download(repo, allow_patterns=allowed, local_files_only=True))
        except FileNotFoundError:
            folder = None
        if folder is None or not _is_complete(folder, allowed):
            folder = Path(snapshot_download(repo, allow_patterns=allowed))
    if allowed and _unmatched(folder, allowed) == allowed:
        raise LeanTTSError(
            f"Cannot download {repo}: it has no file like {', '.join(allowed)}. "
            "Check that this is the model you meant."
        )
    return folder


@contextmanager
def built_in(name: str) -> Iterator[None]:
    """For downloads of a name that leantts knows, whose refusal is no fault of the user's."""
    try:
        yield
    except LeanTTSError as error:
        status = _http_status(error.__cause__)
        if status not in _REFUSALS:
            raise
        raise LeanTTSError(
            f"Cannot download {name}: the name is right, but the hub did not hand it over (HTTP "
            f"{status}). A proxy, a mirror in HF_ENDPOINT or an expired HF_TOKEN can cause that."
        ) from error


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hold back transformers' bars, and its advice on settings that the user cannot reach."""
    from transformers.utils import logging as theirs

    verbosity, bars = theirs.get_verbosity(), theirs.is_progress_bar_enabled()
    theirs.set_verbosity_error()
    theirs.disable_progress_bar()
    try:
        yield
    finally:
        theirs.set_verbosity(verbosity)
        if bars:
            theirs.enable_progress_bar()


def _http_status(error: BaseException | None) -> int | None:
    from huggingface_hub.errors import HfHubHTTPError

    # After a refusal the client looks in its cache, and reports the miss with the refusal as cause.
    answers = [e for e in (error, error and error.__cause__) if isinstance(e, HfHubHTTPError)]
    return answers[0].response.status_code if answers else None


def _is_complete(folder: Path, patterns: Sequence[str] | None) -> bool:
    """Whether a cached folder holds more than the odd file that an earlier call asked for."""
    # Where the client has kept the repository's listing, it has already checked against that.
    if (folder.parents[1] / "trees" / f"{folder.name}.json").exists():
        return True
    return patterns is not None and not _unmatched(folder, patterns)


def _unmatched(folder: Path, patterns: Sequence[str]) -> list[str]:
    names = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    return [p for p in patterns if not any(fnmatchcase(name, p) for name in names)]


@contextmanager
def _hub_errors(repo: str, wanted: str) -> Iterator[None]:
    """Replace the hub client's log of its retries, and its many errors, with one message."""
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError
    from huggingface_hub.utils import (
        are_progress_bars_disabled,
        disable_progress_bars,
        enable_progress_bars,
    )

    # The client lets its HTTP library's errors through, and that library changes between releases.
    transport_error: type[Exception] = HfHubHTTPError.__bases__[0]
    theirs = logging.getLogger("huggingface_hub")
    level, hides_bars = theirs.level, current_hooks().quiet and not are_progress_bars_disabled()
    theirs.setLevel(logging.ERROR)
    if hides_bars:
        disable_progress_bars()
    try:
        yield
    except (OSError, HFValidationError, transport_error) as error:
        raise LeanTTSError(f"Cannot download {wanted}: {_diagnosis(error, repo)}") from error
    finally:
        theirs.setLevel(level)
        if hides_bars:
            enable_progress_bars()


def _diagnosis(error: BaseException, repo: str) -> str:
    """The cause of a failed download and its cure, to follow "Cannot download X: "."""
    from huggingface_hub import constants, errors

    if isinstance(error, errors.HFValidationError):
        return "that is not a hub id. Write it as owner/name."
    if isinstance(error, errors.GatedRepoError):
        return (
            f"the model is gated. Accept its terms at https://huggingface.co/{repo}, "
            "then sign in with `hf auth login`."
        )
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return "the repository has no such file. Check that this is the model you meant."
    if status := _http_status(error):
        if status in _REFUSALS:
            return (
                f"the hub has no such model, or does not let you read it (HTTP {status}). "
                "Check the spelling; for a private model, sign in with `hf auth login`."
            )
        return f"the hub answered with HTTP {status}. Try again later."
    if constants.HF_HUB_OFFLINE:
        return "it is not in the cache, and HF_HUB_OFFLINE is set. Unset that variable."
    if isinstance(error, OSError) and error.strerror and not isinstance(error, ConnectionError):
        return (
            f"{constants.HF_HUB_CACHE} cannot be written ({error.strerror}). "
            "Make room there, or set HF_HOME to another folder."
        )
    return (
        "it is not in the cache, and the hub cannot be reached. "
        "Check the network connection, or set HF_ENDPOINT to a mirror."
    )
