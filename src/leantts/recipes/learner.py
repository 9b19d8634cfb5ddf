"""A base model with a learned style vector for each speaker."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from leantts.catalog.card import Card
from leantts.catalog.folder import Model, read_model, save_model
from leantts.models.styletts2.model import StyleTTS2
from leantts.runtime.device import without_weights


class Learner(nn.Module):
    """The learned vectors take the place of the style encoders, which Kokoro lacks."""

    def __init__(self, base: Model, styles: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.card: Card = base.card
        self.network = base.network
        self.speakers: Sequence[str] = list(styles)
        acoustic, prosodic = torch.stack(list(styles.values())).chunk(2, dim=1)
        self.acoustic = nn.Parameter(acoustic.clone())
        self.prosodic = nn.Parameter(prosodic.clone())

    @property
    def device(self) -> torch.device:
        return self.acoustic.device

    def shadow(self) -> "Learner":
        """The same shapes on meta tensors, for the planner."""
        with without_weights():
            network = StyleTTS2(self.card.architecture)
        style = torch.zeros(2 * self.card.architecture.style)
        return Learner(Model(self.card, network), dict.fromkeys(self.speakers, style)).to("meta")

    def save(self, folder: Path) -> None:
        styles = torch.cat([self.acoustic, self.prosodic], dim=1).tolist()
        voices = {name: tuple(style) for name, style in zip(self.speakers, styles, strict=True)}
        save_model(Model(self.card.model_copy(update={"voices": voices}), self.network), folder)

    @torch.no_grad()
    def restore(self, folder: Path) -> None:
        saved = read_model(folder)
        self.network.load_state_dict(saved.network.state_dict())
        styles = torch.tensor([saved.card.voices[name] for name in self.speakers])
        for parameter, values in zip(
            (self.acoustic, self.prosodic), styles.chunk(2, 1), strict=True
        ):
            parameter.copy_(values)
