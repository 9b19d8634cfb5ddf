"""`leantts.finetune` and `leantts.train`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from leantts.catalog.folder import Model
from leantts.catalog.resolve import DEFAULT_MODEL, open_model
from leantts.data.dataset import Dataset
from leantts.data.prepare import open_source, require_source
from leantts.errors import LeanTTSError
from leantts.recipes.course import Course, speakers_of
from leantts.recipes.equipment import named_sizes, new_model
from leantts.recipes.launch import Launch
from leantts.recipes.original_config.job import read_job
from leantts.recipes.pretraining.aligner import AlignerCourse
from leantts.recipes.pretraining.plbert import PLBertCourse
from leantts.recipes.published.course import LESSONS, PublishedCourse, has_encoders
from leantts.recipes.quick.course import QuickCourse

FINE_TUNING_RECIPES = ("quick", "voice", "full")
TRAINING_RECIPES = ("aligner", "plbert", *LESSONS)


def finetune(
    source: str | Path,
    out: str | Path,
    *,
    base: str | Path = DEFAULT_MODEL,
    recipe: str | None = None,
    memory: str | int | None = None,
    batch: int | None = None,
    crop: float | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    language: str | None = None,
    device: str = "auto",
    slm: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Path:
    """Fine-tune `base` on the recordings in `source`, and return the new run folder `out`.

    `recipe` is by default `full` for a StyleTTS 2 base, and `quick` for Kokoro. `memory` is the
    most that the process may hold on its device, such as "4GiB". `minutes` covers the whole
    call, preparation included; with `steps` too, the run ends at whichever comes first.
    `overrides` maps dotted keys of the recipe to values, as `--set` does.
    """
    launch = Launch(out, memory=memory, steps=steps, minutes=minutes, seed=seed, device=device)
    if recipe is not None:
        _require_one_of(FINE_TUNING_RECIPES, recipe)
    model, dataset = _open_with_base(source, base, language, launch)
    recipe = recipe or ("full" if has_encoders(model) else "quick")
    course = _course(recipe, model, dataset, _changes(batch, crop, overrides), seed, slm)
    # The course holds what it needs of the base, and the rest can be freed.
    del model
    return launch.run(course, str(base))


def train(
    source: str | Path | None = None,
    out: str | Path | None = None,
    *,
    recipe: str | None = None,
    config: str | Path | None = None,
    arch: str | None = None,
    base: str | Path | None = None,
    memory: str | int | None = None,
    batch: int | None = None,
    crop: float | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    language: str | None = None,
    device: str = "auto",
    slm: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Path:
    """Train a new model of the sizes `arch`, or go on from `base`. Returns the run folder `out`.

    With neither, the sizes are `ljspeech` for one speaker and `libritts` for several. `config` is
    a YAML file of the original StyleTTS 2. It stands in for `source`, `recipe` and the model, and
    any argument that is given overrides it. The other arguments are those of `finetune`.
    """
    if out is None:
        raise TypeError("train() needs `out`, the run folder to create")
    launch = Launch(out, memory=memory, steps=steps, minutes=minutes, seed=seed, device=device)
    if recipe is not None:
        _require_one_of(TRAINING_RECIPES, recipe)
    if arch is not None and base is not None:
        raise LeanTTSError("A base has its own sizes. Give either --arch or --base, not both.")
    changes = _changes(batch, crop, overrides)
    if config is not None:
        job = read_job(
            config,
            source,
            recipe=recipe,
            arch=arch,
            base=base,
            changes=changes,
            slm=slm,
            language=language,
            seed=seed,
        )
        course = _course(job.start.recipe, job.start.model, job.dataset, job.changes, seed, job.slm)
        name, validation = job.start.name, job.validation
        del job
        return launch.run(course, name, validation)
    if source is None or recipe is None:
        raise LeanTTSError(
            f"Give the recordings and a --recipe ({', '.join(TRAINING_RECIPES)}), "
            "or --config with a YAML file of StyleTTS 2."
        )
    if base is None:
        dataset = open_source(source, language, until=launch.reading_ends())
        speakers = len(speakers_of(dataset))
        arch = arch or ("libritts" if speakers > 1 else "ljspeech")
        model = new_model(*named_sizes(arch, speakers), seed)
    else:
        model, dataset = _open_with_base(source, base, language, launch)
    course = _course(recipe, model, dataset, changes, seed, slm)
    del model
    return launch.run(course, str(base or arch))


def _require_one_of(recipes: Sequence[str], recipe: str) -> None:
    if recipe not in recipes:
        raise LeanTTSError(f"This command has no recipe {recipe!r}. It has: {', '.join(recipes)}.")


def _open_with_base(
    source: str | Path, base: str | Path, language: str | None, launch: Launch
) -> tuple[Model, Dataset]:
    """The base comes first, since a list with no language of its own is read in the base's."""
    require_source(source)
    model = open_model(base)
    spoken = model.card.text.language
    return model, open_source(
        source, language, default_language=spoken, until=launch.reading_ends()
    )


def _changes(
    batch: int | None, crop: float | None, overrides: Mapping[str, Any] | None
) -> dict[str, Any]:
    given = {key: value for key, value in [("batch", batch), ("crop", crop)] if value is not None}
    return {**given, **(overrides or {})}


def _course(
    recipe: str,
    model: Model,
    dataset: Dataset,
    changes: Mapping[str, Any],
    seed: int,
    slm: str | None,
) -> Course:
    if recipe in LESSONS:
        return PublishedCourse(recipe, model, dataset, changes, seed, slm)
    if slm is not None:
        raise LeanTTSError(f"The recipe `{recipe}` uses no SLM. Leave --slm out.")
    if recipe == "aligner":
        return AlignerCourse(model, dataset, changes, seed)
    if recipe == "plbert":
        return PLBertCourse(model, dataset, changes, seed)
    return QuickCourse(recipe, model, dataset, changes, seed)
