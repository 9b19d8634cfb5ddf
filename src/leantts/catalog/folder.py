"""The model folder: `model.json` and `model.safetensors`."""

from dataclasses import dataclass
from pathlib import Path

import torch

from leantts.catalog.card import Card
from leantts.convert.keys import require_same_tensors
from leantts.models.styletts2.model import StyleTTS2
from leantts.runtime.device import without_weights
from leantts.store.atomic import atomic_folder
from leantts.store.documents import read_document, read_tensors, write_document, write_tensors

CARD_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"


@dataclass(frozen=True)
class Model:
    card: Card
    network: StyleTTS2


def save_model(model: Model, folder: Path) -> None:
    with atomic_folder(folder) as draft:
        write_tensors(draft / WEIGHTS_FILE, model.network.state_dict())
        write_document(draft / CARD_FILE, model.card)


def read_model(folder: Path) -> Model:
    """The model in `folder`, on the CPU and in eval mode."""
    card = read_document(folder / CARD_FILE, Card)
    with without_weights():
        network = StyleTTS2(card.architecture)
    weights = read_tensors(folder / WEIGHTS_FILE)
    require_same_tensors(weights, network.state_dict(), str(folder / WEIGHTS_FILE))
    network.load_state_dict({key: t.to(torch.float32) for key, t in weights.items()}, assign=True)
    return Model(card, network.eval())
