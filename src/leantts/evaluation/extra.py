"""The packages that only evaluation needs."""

import importlib
from types import ModuleType

from leantts.errors import LeanTTSError

PACKAGES = ("jiwer", "onnxruntime", "speechmos", "transformers", "webrtcvad")


def require(module: str) -> ModuleType:
    """Import a module of the `eval` extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise LeanTTSError(
            f"Evaluation needs the eval extra ({error}). "
            'In the leantts source folder, run: pip install ".[eval]"'
        ) from error
