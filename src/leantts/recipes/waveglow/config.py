"""Training as NVIDIA's config.json says."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from leantts.convert.nvidia_config import MEL_KEYS, mel_from, read_nvidia_config
from leantts.errors import LeanTTSError

logger = logging.getLogger(__name__)

_SIZES = {
    **{"n_flows": "flows", "n_group": "group", "n_layers": "layers", "n_channels": "channels"},
    **{"n_early_every": "early_every", "n_early_size": "early_size", "kernel_size": "kernel"},
}
_PLAIN = {
    "learning_rate": "rate",
    "segment_length": "segment",
    "epochs": "epochs",
    "sigma": "sigma",
}
_PATHS = ("training_files", "checkpoint_path")
_FLAGS = {
    "fp16_run": "--precision",
    "output_directory": "-o",
    "seed": "--seed",
    "iters_per_checkpoint": "--set checkpoint.every_steps",
    "dist_backend": "--gpus",
    "dist_url": "--gpus",
    "with_tensorboard": "metrics.jsonl",
}


@dataclass(frozen=True)
class Config:
    path: Path
    values: Mapping[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Config":
        values = read_nvidia_config(path)
        known = {*_SIZES, *_PLAIN, *_PATHS, *_FLAGS, *MEL_KEYS, "batch_size"}
        if unknown := sorted(values.keys() - known):
            raise LeanTTSError(
                f"{path} has keys that WaveGlow's config.json does not: {', '.join(unknown[:8])}. "
                "Correct or remove them."
            )
        if unused := [f"{key} (see {flag})" for key, flag in _FLAGS.items() if key in values]:
            logger.info("Not taken from %s: %s.", path.name, ", ".join(unused))
        return cls(path, values)

    def file(self, key: str) -> Path | None:
        """As the original does, it looks in the working folder. Then it looks beside the config."""
        if not (name := self.values.get(key)):
            return None
        written = Path(str(name)).expanduser()
        for path in (written, self.path.parent / written):
            if path.exists():
                return path
        raise LeanTTSError(f"{key} in {self.path} is {name}, which does not exist. Correct it.")

    def changes(self, given: Mapping[str, Any], ranks: int, *, sizes: bool) -> dict[str, Any]:
        """Its settings under our names, overridden by the `given` ones."""
        values, mel = self.values, mel_from(self.values, self.path)
        names = _PLAIN | {key: f"architecture.{ours}" for key, ours in _SIZES.items() if sizes}
        changes = {ours: values[key] for key, ours in names.items() if key in values}
        changes |= {
            f"audio.{MEL_KEYS[k]}": dict(mel)[MEL_KEYS[k]] for k in MEL_KEYS.keys() & values
        }
        if "batch_size" in values and "batch" not in given:
            each = values["batch_size"]
            if not isinstance(each, int):
                raise LeanTTSError(
                    f"batch_size in {self.path} must be a whole number, not {each!r}."
                )
            changes["batch"] = each * ranks
            logger.info(
                "batch_size %d in %s is for each GPU. Times %d, that is --batch %d.",
                *(each, self.path.name, ranks, each * ranks),
            )
        return changes | dict(given)
