"""The weights of Resemblyzer's speaker encoder (Resemble AI, Apache-2.0).

They are published inside its wheel. That wheel cannot be a dependency: it requires webrtcvad,
which needs a C compiler to install and the retired pkg_resources to import. So pip fetches the
wheel alone, from the index that the user has configured, and nothing in it is run.
"""

import hashlib
import io
import subprocess
import sys
import tempfile
import zipfile
from importlib.util import find_spec
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from leantts.errors import LeanTTSError
from leantts.store.atomic import atomic_file
from leantts.store.cache import cache_folder

_REQUIREMENT = "Resemblyzer==0.1.4"
_SHA256 = "39373b86598fa3da9fcddee6142382efe09777e8d37dc9c0561f41f0070f134e"
_CURE = f"pip install --no-deps {_REQUIREMENT}"


def encoder_weights() -> dict[str, torch.Tensor]:
    """The state of the encoder's LSTM and its output layer, fetched once and then cached."""
    cached = cache_folder("evaluation") / f"speaker-encoder-{_SHA256[:12]}.safetensors"
    if not cached.exists():
        checkpoint = _installed_checkpoint() or _downloaded_checkpoint()
        if hashlib.sha256(checkpoint).hexdigest() != _SHA256:
            raise LeanTTSError(
                f"The speaker encoder's weights are not those published in {_REQUIREMENT}. "
                f"Run: {_CURE} --force-reinstall"
            )
        state = torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=True)
        weights = {
            name: tensor.clone()  # The LSTM's tensors share one storage, which safetensors refuses.
            for name, tensor in state["model_state"].items()
            if name.startswith(("lstm.", "linear."))
        }
        with atomic_file(cached) as draft:
            save_file(weights, draft)
    return load_file(cached)


def _installed_checkpoint() -> bytes | None:
    package = find_spec("resemblyzer")
    if package is None or package.origin is None:
        return None
    return Path(package.origin).with_name("pretrained.pt").read_bytes()


def _downloaded_checkpoint() -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        options = ["--no-deps", "--only-binary=:all:", "--no-input", "--retries=1", "-d", folder]
        pip = subprocess.run(
            [sys.executable, "-m", "pip", "download", *options, _REQUIREMENT], capture_output=True
        )
        if pip.returncode:
            raise LeanTTSError(
                "pip could not fetch the speaker encoder that measures likeness. Check the "
                f"network connection and try again, or install it yourself: {_CURE}"
            )
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            return wheel.read("resemblyzer/pretrained.pt")
