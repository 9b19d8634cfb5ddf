"""The arguments of `finetune`, `train` and `plan`, checked before any long work."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from leantts.config import MAX_COUNT, Settings, override, parse_size
from leantts.data.denoising import require_mode
from leantts.errors import LeanTTSError
from leantts.recipes.base import RecipeOptions
from leantts.runtime.precision import DTYPES
from leantts.training import eight_bit
from leantts.training.checkpoint import CheckpointSettings

_started: ContextVar[float | None] = ContextVar("started", default=None)


@contextmanager
def started_at(moment: float) -> Iterator[None]:
    """Count `minutes` from this reading of `time.monotonic()`, such as one before torch loaded."""
    token = _started.set(moment)
    try:
        yield
    finally:
        _started.reset(token)


class OptimizerSettings(Settings):
    """The `--set optimizer.*` keys."""

    # 8 changes the numbers, so it is part of the recipe and the planner never chooses it.
    bits: Literal[8, 32] = 32


class CommonSettings(Settings):
    """The `--set` keys that every recipe has."""

    checkpoint: CheckpointSettings = CheckpointSettings()
    optimizer: OptimizerSettings = OptimizerSettings()


@dataclass(kw_only=True)
class RunOptions:
    """The arguments of one call of the API. They reach the processes of `--gpus` as JSON."""

    source: str | Path | None = None
    recipe: str | None = None
    config: str | Path | None = None
    arch: str | None = None
    encoder: str | None = None
    base: str | Path | None = None
    memory: str | int | None = None
    batch: int | None = None
    crop: float | None = None
    steps: int | None = None
    minutes: float | None = None
    seed: int = 0
    language: str | None = None
    lexicon: str | Path | None = None
    denoise: str = "auto"
    precision: str = "auto"
    device: str = "auto"
    gpus: int | None = None
    slm: str | None = None
    overrides: Mapping[str, Any] | None = None
    # The `time.monotonic()` that `minutes` count from.
    started: float = field(default_factory=lambda: _started.get() or time.monotonic())

    def __post_init__(self) -> None:
        if self.minutes is not None and not 0 < self.minutes <= MAX_COUNT:
            raise LeanTTSError(f"--minutes must be more than 0, and {MAX_COUNT:,} at most.")
        if self.steps is not None and abs(self.steps) > MAX_COUNT:
            raise LeanTTSError(f"--steps must be more than 0, and {MAX_COUNT:,} at most.")
        if self.gpus is not None and self.gpus < 1:
            raise LeanTTSError(
                f"--gpus must be 1 or more, not {self.gpus}. For none: --device cpu."
            )
        require_mode(self.denoise)
        if self.precision not in ("auto", *DTYPES):
            raise LeanTTSError(
                f"There is no precision {self.precision!r}. Choose auto, {', '.join(DTYPES)}."
            )
        if self.encoder not in (None, "lstm", "mlstm"):
            raise LeanTTSError(f"There is no encoder {self.encoder!r}. Choose lstm, mlstm.")
        if self.arch is not None and self.base is not None:
            raise LeanTTSError("A base has its own sizes. Give either --arch or --base, not both.")
        self.device, self.overrides = str(self.device), dict(self.overrides or {})
        self.budget = None if self.memory is None else parse_size(self.memory)
        flags = {"batch": self.batch, "crop": self.crop}
        given = {key: value for key, value in flags.items() if value is not None} | self.overrides
        common = {k: v for k, v in given.items() if k.split(".")[0] in CommonSettings.model_fields}
        self.common = override(CommonSettings(), common)
        self._changes = {key: value for key, value in given.items() if key not in common}
        if self.common.optimizer.bits == 8:
            eight_bit.require_library()

    def for_recipe(
        self, world_size: int = 1, purpose: Literal["train", "plan", "measure"] = "train"
    ) -> RecipeOptions:
        """The options that decide what is trained, as `build_recipe` takes them."""
        return RecipeOptions(
            self.recipe,
            source=self.source,
            config=self.config,
            arch=self.arch,
            encoder=self.encoder,
            base=self.base,
            language=self.language,
            lexicon=self.lexicon,
            slm=self.slm,
            budget=self.budget,
            changes=self._changes,
            seed=self.seed,
            world_size=world_size,
            purpose=purpose,
        )
