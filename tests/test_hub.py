"""Downloads, against a small hub of our own on the loopback interface."""

import hashlib
import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants
from huggingface_hub.utils import _http
from tiny import tiny_kokoro

from leantts.catalog.resolve import open_any
from leantts.catalog.voices import find_voice
from leantts.errors import LeanTTSError
from leantts.store.cache import download, download_folder

COMMIT = "a" * 40
FILES = {"config.json": b"{}", "weights/model.safetensors": b"weights"}
REFUSALS = {
    "absent": (404, "RepoNotFound"),
    "gated": (403, "GatedRepo"),
    "forbidden": (403, ""),
    "broken": (503, ""),
}


class Hub(BaseHTTPRequestHandler):
    """Serves `owner/model`, refuses the names in REFUSALS, and hangs up on `owner/unreachable`."""

    def do_GET(self):
        self.server.requests.append(self.path)
        path = self.path.partition("?")[0].removeprefix("/api/models")
        _, _, name, action, _, filename = [*path.split("/", 5), "", "", "", ""][:6]
        if name == "unreachable":
            return
        if name in REFUSALS:
            self.answer(b"", *REFUSALS[name])
        elif action == "tree":
            tree = [{"type": "file", "path": f, "size": len(FILES[f]), "oid": "0"} for f in FILES]
            self.answer(json.dumps(tree).encode())
        elif action != "resolve":
            siblings = [{"rfilename": filename} for filename in FILES]
            info = {"id": "owner/model", "sha": COMMIT, "siblings": siblings}
            self.answer(json.dumps(info).encode())
        elif filename in FILES:
            self.answer(FILES[filename])
        else:
            self.answer(b"", 404, "EntryNotFound")

    do_HEAD = do_GET

    def answer(self, body, status=200, code=""):
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def requests(monkeypatch, tmp_path):
    """Point the client at our hub and at an empty cache. Yields the paths asked for."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(_http.time, "sleep", lambda _: None)
        yield server.requests
        server.shutdown()


def test_a_cached_file_is_used_without_a_request(requests):
    first = download("owner/model", "weights/model.safetensors")
    assert first.read_bytes() == b"weights"
    requests.clear()
    assert download("owner/model", "weights/model.safetensors") == first
    assert not requests


def test_a_folder_holds_what_was_asked_for_and_is_then_cached(requests):
    folder = download_folder("owner/model", ["*.json"])
    assert [path.name for path in folder.iterdir()] == ["config.json"]
    requests.clear()
    assert download_folder("owner/model", ["*.json"]) == folder
    assert not requests


@pytest.mark.parametrize("patterns", [None, ["*.json", "*.safetensors"]])
def test_a_partly_cached_folder_is_completed_once(patterns, requests):
    download("owner/model", "config.json")
    folder = download_folder("owner/model", patterns)
    assert (folder / "weights/model.safetensors").read_bytes() == b"weights"
    requests.clear()
    assert download_folder("owner/model", patterns) == folder
    if patterns is None and not (folder.parents[1] / "trees").exists():
        pytest.skip("This hub client keeps no listing, so only the hub knows what all files are.")
    assert not requests


@pytest.mark.parametrize("fetch", [lambda repo: download(repo, "config.json"), download_folder])
@pytest.mark.parametrize(
    ("repo", "cure"),
    [
        ("owner/absent", "Check the spelling"),
        ("owner/forbidden", "Check the spelling"),
        ("owner/gated", "Accept its terms"),
        ("owner/broken", "Try again later"),
        ("owner/unreachable", "Check the network"),
        ("not/a/hub id", "owner/name"),
    ],
)
def test_a_failure_is_one_message_with_the_repository_and_the_cure(
    fetch, repo, cure, caplog, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("huggingface_hub"), "propagate", True)
    with pytest.raises(LeanTTSError, match=f"{repo}.*{cure}"):
        fetch(repo)
    assert not caplog.records


def test_missing_files_are_named():
    with pytest.raises(LeanTTSError, match=r"voice\.bin from owner/model.*no such file"):
        download("owner/model", "voice.bin")
    with pytest.raises(LeanTTSError, match=r"no file like \*\.bin"):
        download_folder("owner/model", ["*.bin"])


def test_offline_mode_is_named_as_the_cause(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(LeanTTSError, match="HF_HUB_OFFLINE"):
        download("owner/model", "config.json")


def test_a_cache_that_cannot_be_written_is_named_as_the_cause(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(LeanTTSError, match="HF_HOME"):
        download("owner/model", "config.json")


@pytest.mark.parametrize("name", ["kokoro", "libritts", "af_heart"])
def test_a_refused_built_in_name_is_not_taken_for_a_misspelt_one(name, monkeypatch):
    for repo in ("Kokoro-82M-v1.0-ONNX", "StyleTTS2-LibriTTS"):
        monkeypatch.setitem(REFUSALS, repo, (403, ""))
    with pytest.raises(LeanTTSError, match=f"{name}: the name is right.*HTTP 403") as refusal:
        find_voice(tiny_kokoro(), name) if "_" in name else open_any(name)
    assert "spelling" not in str(refusal.value)
