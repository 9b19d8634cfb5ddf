"""The courses of WaveGlow and Tacotron 2, from the arguments of `train` or `plan`."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from leantts.catalog.folder import AnyModel, M, TacotronModel, WaveGlowModel, require_family
from leantts.catalog.importing import open_any_file
from leantts.catalog.resolve import open_any
from leantts.data.dataset import Dataset
from leantts.data.prepare import open_source, require_source
from leantts.errors import LeanTTSError
from leantts.recipes.course import Course, Typical
from leantts.recipes.tacotron2.course import TacotronCourse
from leantts.recipes.waveglow.config import Config
from leantts.recipes.waveglow.course import WaveGlowCourse
from leantts.recipes.wishes import Wishes
from leantts.runtime.device import without_weights

NVIDIA_RECIPES = ("waveglow", "tacotron2")

# From a source, the language that was asked for and the default one, to the clips.
Reader = Callable[[str | Path, str | None, str], Dataset]


def is_nvidia(recipe: str | None, config: str | Path | None = None) -> bool:
    is_json = config is not None and Path(config).suffix.lower() == ".json"
    return recipe in NVIDIA_RECIPES or (recipe is None and is_json)


@dataclass(frozen=True)
class Order:
    """What the user gave. Without a recipe it is `waveglow`, which a config implies."""

    recipe: str | None
    source: str | Path | None
    arch: str | None
    base: str | Path | None
    language: str | None
    slm: str | None
    wishes: Wishes

    def to_train(self, config: str | Path | None, ranks: int, read: Reader) -> tuple[Course, str]:
        """The course, and what to call its base."""
        if config is not None:
            return self._configured(Path(config).expanduser(), ranks)
        if self.source is None:
            raise LeanTTSError(f"Give the recordings: leantts train SOURCE --recipe {self.recipe}")
        return self._course(read), str(self.base or self.arch or self.recipe)

    def to_plan(self, real: bool) -> Course:
        """Unless `real`, a new model has shapes and no values."""

        def read(source: str | Path, language: str | None, spoken: str) -> Dataset:
            return open_source(source, language, default_language=spoken)

        return self._course(read, blank=not real and self.base is None)

    def _course(self, read: Reader, blank: bool = False) -> Course:
        self._refuse_slm()
        if self.source is not None:
            require_source(self.source)
        rest = self.wishes.changes, self.wishes.seed
        if self.recipe == "waveglow":
            base = self._opened(WaveGlowModel)
            with without_weights() if blank else nullcontext():
                return WaveGlowCourse(base, self.arch, self.source, self.language, *rest)
        model = self._opened(TacotronModel)
        spoken = model.card.text.language if model else "en-us"
        dataset: Dataset = Typical.of(self.language or spoken)
        if self.source is not None:
            dataset = read(self.source, self.language, spoken)
        with without_weights() if blank else nullcontext():
            return TacotronCourse(model, self.arch, dataset, *rest)

    def _configured(self, path: Path, ranks: int) -> tuple[Course, str]:
        self._refuse_slm()
        if self.recipe == "tacotron2":
            raise LeanTTSError("`tacotron2` takes no --config. Change its settings with --set.")
        config = Config.read(path)
        source = self.source or config.file("training_files")
        if source is None:
            raise LeanTTSError(f"{path} has no training_files. Give the recordings as SOURCE.")
        name = self.base or (None if self.arch else config.file("checkpoint_path"))
        base = require_family(_open(name, path), WaveGlowModel, name) if name else None
        changes = config.changes(self.wishes.changes, ranks, sizes=self.arch is None)
        course = WaveGlowCourse(base, self.arch, source, self.language, changes, self.wishes.seed)
        return course, str(name or self.arch or "waveglow")

    def _opened(self, kind: type[M]) -> M | None:
        if self.base is None:
            return None
        return require_family(open_any(self.base, ()), kind, self.base)

    def _refuse_slm(self) -> None:
        if self.slm is not None:
            raise LeanTTSError("WaveGlow and Tacotron 2 use no SLM. Leave --slm out.")


def _open(name: str | Path, config: Path) -> AnyModel:
    """A checkpoint holds no mel settings, so it takes the config's."""
    path = Path(name).expanduser()
    is_checkpoint = path.is_file() and path.suffix not in (".json", ".safetensors")
    return open_any_file(path, (), config) if is_checkpoint else open_any(name, ())
