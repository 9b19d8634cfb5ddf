"""The interface between a recipe and the trainer: phases, and what their updates may call."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Generic, Protocol, Self, TypeVar

import torch
from pydantic import Field
from torch import Tensor, nn

from leantts.config import Settings
from leantts.runtime.plan import Plan, halvings
from leantts.training.optimizer import ParamGroup

T = TypeVar("T")


class Labelled(Protocol):
    """What the trainer needs of a sample."""

    @property
    def label(self) -> str:
        """What the log calls the sample when its loss is not finite."""


SampleT = TypeVar("SampleT", bound=Labelled)


class RecipeConfig(Settings):
    """The settings of a recipe, which `--set` changes and `run.json` stores."""

    batch: int = Field(ge=1, le=4096)


class TrainableModel(nn.Module, ABC):
    """All the weights of a run, which can be saved as a model folder."""

    @abstractmethod
    def meta_copy(self) -> Self:
        """The same modules on meta tensors, which have shapes but no data, for the planner."""

    @abstractmethod
    def save(self, folder: Path, updated: Collection[str]) -> None:
        """Write a model folder. `updated` names the modules that the run has trained so far."""

    @abstractmethod
    def restore(self, folder: Path) -> None:
        """Load the weights that `save` wrote."""


class StepEngine(ABC):
    """What an update may ask of `engine.Engine`, which hides ranks, loss scaling and retries.

    A row is a sample's index in the whole batch.
    """

    plan: Plan
    precision: torch.dtype
    # Within the phase, from 0.
    step: int
    # The modules that the phase's earlier steps have updated.
    updated_before: Collection[str]

    @abstractmethod
    def optimizer_step(
        self,
        name: str,
        compute_gradients: Callable[[], None],
        adjust_gradients: Callable[[], None] | None = None,
    ) -> None:
        """Step the optimiser on the gradients that `compute_gradients` accumulates.

        That may be called again, after running out of memory or an fp16 overflow.
        `adjust_gradients` sees the whole batch's gradients, to clip them for example. `name` keys
        the fp16 loss scale. If a loss or a gradient is not finite, the update ends here.
        """

    @abstractmethod
    def run_with_fallback(self, work: Callable[[], T]) -> T:
        """Run `work` under the plan, and again under a leaner one if memory runs out."""

    @abstractmethod
    def micro_batches(self, rows: Sequence[int]) -> Iterable[list[int]]:
        """The micro-batches to accumulate gradients over. Take them one by one in each try."""

    @abstractmethod
    def text_batches(self, rows: Sequence[int]) -> Iterable[list[int]]:
        """The same rows in micro-batches of the plan's `text_batch`, for passes that need less."""

    @abstractmethod
    def offload(self, modules: Collection[nn.Module]) -> None:
        """Say that `modules` do not run until the next call. The plan may move them to the host."""

    @property
    @abstractmethod
    def fits_whole_batch(self) -> bool:
        """Whether the plan has room to keep the whole batch's graph between passes."""

    @abstractmethod
    def map_rows(self, function: Callable[[list[int]], Tensor], zeros: Tensor) -> Tensor:
        """Fill `zeros`, shape (batch, ...), with `function` of each text batch, and return it."""

    @abstractmethod
    def batch_total(self, total: Tensor) -> Tensor:
        """The whole batch's sum, given the `total` over all that `micro_batches` gave."""

    @abstractmethod
    def log_loss(self, name: str, values: Tensor, rows: Sequence[int]) -> Tensor:
        """Log `values` of the loss `name`, one for each row or one for all. Returns their sum."""

    @abstractmethod
    def backward(self, loss: Tensor, inputs: Sequence[Tensor] | None = None) -> None:
        """`loss.backward`, with the fp16 loss scale."""

    @abstractmethod
    def backward_each(self, losses: Iterable[Tensor], inputs: list[Tensor] | None = None) -> None:
        """`backward` on each loss. Give a generator, so that one graph is alive at a time."""

    @abstractmethod
    def surrogate_loss(self, source: Tensor, gradient: Tensor | None) -> Tensor:
        """A loss that hands `source` the `gradient` that `backward` left at a detached copy."""


class Phase(ABC, Generic[SampleT]):
    """A part of a run with one objective. The trainer and the planner call the same `update`."""

    name: str
    # Its part of the run's steps or minutes, relative to the other phases'.
    share: float
    batch_size: int
    # Every weight that the run holds, trained or not.
    weights: nn.Module
    # Whether it goes on with the optimiser's state from the phase before.
    inherits_optimizer = False
    # Whether the next phase starts from its best weights, which may be those it started with.
    # That suits a phase whose validation loss is its whole objective, and no other.
    restores_best = False
    # Raise it when the validation loss changes, so that a stored run's scores are taken anew.
    loss_version = 1
    # How often it is validated, at even intervals, but for those that would come too few steps
    # after the one before.
    validations, least_validation_interval = 4, 1
    # False if its samples depend on one another, as they do through a batch norm.
    splits_batch = True

    @abstractmethod
    def update(self, batch: Sequence[SampleT], engine: StepEngine) -> None:
        """Train on the whole `batch`, in one or more calls of `engine.optimizer_step`."""

    @abstractmethod
    def validation_losses(self, sample: SampleT) -> dict[str, Tensor]:
        """Scalar loss terms whose sum ranks the weights. Called in eval mode and in fp32."""

    @abstractmethod
    def param_groups(self) -> list[ParamGroup]:
        """The parameters that are trained, with their AdamW settings. All others are frozen."""

    @abstractmethod
    def batch(self, step: int) -> list[SampleT]:
        """The whole batch of a step, on the host. It depends on the seed and the step alone.

        Another thread calls this, while the step before is running.
        """

    @abstractmethod
    def largest_sample(self) -> SampleT:
        """A sample that needs as much memory as any real one. Its values mean nothing."""

    @abstractmethod
    def validation_size(self) -> int:
        """The number of validation samples."""

    @abstractmethod
    def validation_sample(self, index: int) -> SampleT:
        """One of them, the same at every call."""

    def patience(self) -> int | None:
        """After so many steps with no gain in validation, the phase ends early. None for never."""
        return None

    def most_steps(self) -> int | None:
        """The steps after which its corpus has no more to teach, however many are asked for."""
        return None

    def begin(self) -> None:
        """Called before the first step of a real run, and before a checkpoint is restored."""

    def lr_factor(self, step: int, progress: float) -> float:
        """The factor on the learning rates, at the phase's own `step` and from 0 to 1 of it."""
        return 1.0

    def train_mode_modules(self) -> list[nn.Module]:
        """The modules that apply dropout, which need not be those that are trained."""
        return []

    def unused_modules(self) -> list[nn.Module]:
        """The modules that the phase never runs, which can stay off the device."""
        return []

    def autocast_blocks(self) -> list[nn.Module]:
        """The modules that may compute in 16 bits. All else stays in fp32."""
        return []

    def checkpointable(self) -> Mapping[str, Sequence[nn.Module]]:
        """The blocks for activation checkpointing, by kind, the cheapest kind first."""
        return {}

    def recompute_levels(self) -> list[tuple[str, ...]]:
        """The sets of `checkpointable` kinds to choose from, each leaner than the one before."""
        kinds = tuple(self.checkpointable())
        return [kinds[:count] for count in range(len(kinds) + 1)]

    def plans(self, rows: int, has_host: bool) -> list[Plan]:
        """The ways to execute a step on `rows` samples. The first is the fastest, the last leanest.

        `has_host` says that the device has memory of its own, so the host's is extra.
        """
        return [
            Plan(size, recompute, host_state)
            for host_state in (False, True)[: 1 + has_host]
            for recompute in self.recompute_levels()
            for size in (halvings(rows) if self.splits_batch else [rows])
        ]

    def set_modes(self) -> None:
        """Put `train_mode_modules` in train mode, and all others in eval mode."""
        self.weights.eval()
        for module in self.train_mode_modules():
            module.train()


class MeanPhase(Phase[SampleT]):
    """A phase with one optimiser step, on a loss that is a mean over the samples."""

    @abstractmethod
    def losses(self, batch: Sequence[SampleT], rows: list[int]) -> dict[str, Tensor]:
        """Weighted loss terms by name, with a value for each of the `rows` of `batch`."""

    def adjust_gradients(self) -> None:
        """Called on the whole batch's gradients before the optimiser's step."""

    def update(self, batch: Sequence[SampleT], engine: StepEngine) -> None:
        def compute_gradients() -> None:
            for rows in engine.micro_batches(range(len(batch))):
                terms = self.losses(batch, rows).items()
                logged = [engine.log_loss(name, term / len(batch), rows) for name, term in terms]
                engine.backward(torch.stack(logged).sum())

        engine.optimizer_step("all", compute_gradients, self.adjust_gradients)

    def validation_losses(self, sample: SampleT) -> dict[str, Tensor]:
        return {name: term.sum() for name, term in self.losses([sample], [0]).items()}
