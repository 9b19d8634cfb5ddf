"""Reads and writes a model folder: its card, its weights, and whatever else the model has."""

import logging
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import torch
from pydantic import ConfigDict
from torch import Tensor, nn

from leantts.catalog.families import FAMILIES, require_family
from leantts.config import Settings
from leantts.errors import LeanTTSError
from leantts.formats.keys import require_same_tensors
from leantts.models.base import AnyCard, AnyModel
from leantts.models.styletts2.card import Card, Model
from leantts.models.styletts2.description_map import DescriptionMap, MapCard
from leantts.models.styletts2.post_filter import filter_shape
from leantts.models.styletts2.support import SUPPORT_MODULES
from leantts.runtime.device import init_on_meta
from leantts.store.atomic import atomic_folder, is_empty_folder
from leantts.store.documents import read_document, read_tensors, write_document, write_tensors

logger = logging.getLogger(__name__)

CARD_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"
SUPPORT_FILE = "support.safetensors"
POST_FILTERS_FILE = "post_filters.safetensors"
# `model.json` does not name these, so a release that knows no descriptions still opens the model.
MAP_CARD_FILE = "descriptions.json"
MAP_WEIGHTS_FILE = "descriptions.safetensors"


class _Header(Settings):
    """The fields of any `model.json` that say which card class reads the rest."""

    model_config = ConfigDict(extra="ignore")

    version: int = max(family.card.model_fields["version"].default for family in FAMILIES)
    # Version 1 has no such field.
    family: str = "styletts2"


def require_unused(folder: Path) -> None:
    """Raise unless `folder` can be created without overwriting anything."""
    if folder.exists() and not is_empty_folder(folder):
        raise LeanTTSError(f"{folder} exists already, and is never overwritten. Give a new folder.")
    nearest = next((above for above in folder.absolute().parents if above.exists()), folder)
    if not nearest.is_dir():
        raise LeanTTSError(f"{nearest} is not a folder, so {folder} cannot be made. Give another.")


def require_new_file(path: Path) -> None:
    """Raise unless the file `path` can be created without overwriting anything."""
    if path.exists():
        raise LeanTTSError(f"{path} exists already, and is never overwritten. Give a new name.")
    require_unused(path)


def save_model(model: AnyModel, folder: Path) -> None:
    """Write `model` to `folder` atomically. `support.safetensors` is written if it has support."""
    with atomic_folder(folder) as draft:
        write_tensors(draft / WEIGHTS_FILE, model.network.state_dict())
        if model.support is not None:
            write_tensors(draft / SUPPORT_FILE, model.support.state_dict())
        if isinstance(model, Model) and model.descriptions is not None:
            write_tensors(draft / MAP_WEIGHTS_FILE, model.descriptions.state_dict())
            write_document(draft / MAP_CARD_FILE, model.descriptions.card)
        card = model.card
        if isinstance(model, Model):
            if names := tuple(model.post_filters):
                matrices = torch.stack(list(model.post_filters.values()))
                write_tensors(draft / POST_FILTERS_FILE, {"matrices": matrices})
            # Validated anew, since the format's version follows from it.
            card = Card.model_validate(dict(card) | {"post_filters": names or None})
        write_document(draft / CARD_FILE, card)


def read_model(folder: Path, wanted: Collection[str] = SUPPORT_MODULES) -> Model:
    """`read_any`, but raises unless the model is a StyleTTS 2."""
    return require_family(read_any(folder, wanted), Model, folder)


def read_card(path: Path) -> AnyCard:
    """The content of a `model.json`, as the card class of the family that it names."""
    name = read_document(path, _Header).family
    cards = {family.name: family.card for family in FAMILIES}
    if name not in cards:
        raise LeanTTSError(
            f"{path} is damaged, or is from a newer leantts: its family, {name!r}, is none of "
            f"{', '.join(cards)}. Upgrade leantts, or fetch the model again."
        )
    return read_document(path, cards[name])


def read_any(folder: Path, wanted: Collection[str] = SUPPORT_MODULES) -> AnyModel:
    """The model in `folder`, on the CPU and in eval mode, with its `wanted` support modules."""
    card = read_card(folder / CARD_FILE)
    with init_on_meta():
        model = card.build_model()
    _fill(model.network, read_tensors(folder / WEIGHTS_FILE), folder / WEIGHTS_FILE)
    if isinstance(model, Model) and any(
        (folder / name).exists() for name in (MAP_CARD_FILE, MAP_WEIGHTS_FILE)
    ):
        descriptions = read_map(folder)
        if descriptions.card.style not in (None, model.card.architecture.style):
            raise LeanTTSError(
                f"{folder / MAP_CARD_FILE} is for a model of other sizes. Remove it."
            )
        model = replace(model, descriptions=descriptions)
    if isinstance(model, Model) and model.card.post_filters:
        model = replace(model, post_filters=_read_post_filters(folder, model.card))
    if not (names := set(card.support_modules()) & set(wanted)):
        return model
    with init_on_meta():
        support = card.build_support(names)
    unwanted = set(card.support_modules()) - names
    stored = read_tensors(folder / SUPPORT_FILE)
    kept = {key: tensor for key, tensor in stored.items() if key.split(".")[0] not in unwanted}
    _fill(support, kept, folder / SUPPORT_FILE)
    return replace(model, support=support)


def _read_post_filters(folder: Path, card: Card) -> dict[str, Tensor]:
    names, path = card.post_filters or (), folder / POST_FILTERS_FILE
    stored, shape = read_tensors(path), (len(names), *filter_shape(card.architecture))
    require_same_tensors(stored, {"matrices": torch.empty(shape, device="meta")}, str(path))
    return dict(zip(names, stored["matrices"], strict=True))


def warn_of_lost_map(model: Model) -> None:
    """For whatever makes a new model or file from `model`, without its map for descriptions."""
    if model.descriptions is not None:
        logger.warning(
            "What the recipe `prompt` taught this model does not go into the result. "
            "A model that is trained further needs `prompt` again."
        )


def read_map(folder: Path) -> DescriptionMap:
    """The description map in `folder`, on the CPU."""
    card = read_document(folder / MAP_CARD_FILE, MapCard)
    with init_on_meta():
        network = DescriptionMap(card)
    _fill(network, read_tensors(folder / MAP_WEIGHTS_FILE), folder / MAP_WEIGHTS_FILE)
    return network


def built_in_map() -> DescriptionMap:
    """The description map that ships with leantts, for a model that has none of its own."""
    return read_map(Path(__file__).with_name("built_in_map"))


def _fill(network: nn.Module, weights: dict[str, Tensor], path: Path) -> None:
    """Load exactly these `weights`, read from `path`, into a meta `network`, and set eval mode."""
    expected = network.state_dict()
    require_same_tensors(weights, expected, str(path))
    network.load_state_dict({k: t.to(expected[k].dtype) for k, t in weights.items()}, assign=True)
    network.eval()
