"""The phase table of the published recipes: what each phase trains, and how its step differs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from leantts.config import flatten
from leantts.recipes.styletts2.config import PublishedConfig
from leantts.recipes.styletts2.model import STYLE_TABLES

DISCRIMINATORS = ("mpd", "msd")
ALL_DISCRIMINATORS = (*DISCRIMINATORS, "wd")


@dataclass(frozen=True)
class PhaseSpec:
    """One row of the table. Modules go by their names in the original."""

    name: str
    # Consecutive phases of one stage share the optimiser's state.
    stage: str
    trained: tuple[str, ...]
    # The modules in train mode. Of all that the original has in it, only these behave differently.
    dropout: tuple[str, ...]

    # The decoder gets predicted pitch and energy. Otherwise it gets the true ones, smoothed.
    predicts_prosody: bool = True
    # Half of the steps spread the text by the aligner's attention, not by its monotonic path.
    soft_alignment: bool = True
    # The attention's padded rows are zeroed before the monotonic loss.
    masks_attention: bool = False
    # With many speakers the style comes from another crop, so that it carries no content.
    separate_style_crop: bool = False
    # The style encoder's spectral norms take a power iteration in every step.
    power_iteration: bool = False
    # The decoder and the style encoder learn at `rates.acoustic`, with a first beta of 0.
    slow_acoustic_modules: bool = True
    # The target is what the frozen decoder makes of the true curves, not the recording.
    reconstruction_target: bool = False
    # A first-stage base gets new discriminators, and its style encoder as the prosodic one.
    initializes_stage2: bool = False
    # In place of `weights.mel`.
    mel_weight: float | None = None
    # The feature-matching loss on the SLM's hidden states.
    slm_loss: bool = True
    # The SLM adversarial step follows the generator's.
    slm_step: bool = False
    # Only the discriminators learn, `wd` among them.
    discriminators_only: bool = False

    @property
    def adversarial(self) -> bool:
        """Whether the waveform discriminators are trained, and the generator against them."""
        return "mpd" in self.trained

    @property
    def diffusion(self) -> bool:
        """Whether the style denoiser is trained."""
        return "diffusion" in self.trained


_ACOUSTIC = ("text_encoder", "style_encoder", "decoder")
_PROSODIC = ("bert", "bert_encoder", "predictor")
_TEXT = ("text_encoder", "text_aligner")

_ADVERSARIAL = PhaseSpec(
    "adversarial",
    "first",
    trained=(*_ACOUSTIC, "text_aligner", *DISCRIMINATORS),
    dropout=_TEXT,
    predicts_prosody=False,
    masks_attention=True,
    separate_style_crop=True,
    power_iteration=True,
    slow_acoustic_modules=False,
)
STAGE_1 = (
    replace(_ADVERSARIAL, name="reconstruct", trained=_ACOUSTIC, mel_weight=1.0, slm_loss=False),
    _ADVERSARIAL,
)

_PROSODY = PhaseSpec(
    "prosody",
    "second",
    trained=(*_PROSODIC, "predictor_encoder"),
    dropout=("predictor",),
    soft_alignment=False,
    masks_attention=True,
    separate_style_crop=True,
    reconstruction_target=True,
    initializes_stage2=True,
)
_WITH_DIFFUSION = (*_PROSODY.trained, "diffusion", *DISCRIMINATORS)
STAGE_2 = (
    _PROSODY,
    replace(_PROSODY, name="diffusion", trained=_WITH_DIFFUSION),
    replace(
        _PROSODY,
        name="joint",
        trained=(*_WITH_DIFFUSION, "style_encoder", "decoder", "wd"),
        reconstruction_target=False,
        slm_step=True,
    ),
)

_TUNING = PhaseSpec(
    "prosody",
    "fine-tuning",
    trained=(*_PROSODY.trained, *_ACOUSTIC, "text_aligner", *DISCRIMINATORS),
    dropout=("predictor", *_TEXT),
)
FULL = (
    _TUNING,
    replace(_TUNING, name="diffusion", trained=(*_TUNING.trained, "diffusion")),
    replace(_TUNING, name="joint", trained=(*_TUNING.trained, "diffusion", "wd"), slm_step=True),
)

# For a base such as Kokoro, which has no style encoders, aligner, diffusion or discriminators.
WARM_UP = PhaseSpec(
    "critics", "fine-tuning", trained=(*DISCRIMINATORS, "wd"), dropout=(), discriminators_only=True
)
_BARE = PhaseSpec(
    "prosody",
    "fine-tuning",
    trained=(*_PROSODIC, "text_encoder", "decoder", *STYLE_TABLES, *DISCRIMINATORS),
    dropout=("predictor", "text_encoder"),
)
FULL_WITHOUT_ENCODERS = (
    _BARE,
    replace(_BARE, name="joint", trained=(*_BARE.trained, "wd"), slm_step=True),
)

PHASES = {"stage1": STAGE_1, "stage2": STAGE_2, "styletts2": STAGE_1 + STAGE_2, "full": FULL}


def without_diffusion(specs: Sequence[PhaseSpec]) -> list[PhaseSpec]:
    """The phases as they are when the style denoiser is not trained."""
    return [
        replace(spec, trained=tuple(name for name in spec.trained if name != "diffusion"))
        for spec in specs
        if spec.name != "diffusion"
    ]


def unused_settings(specs: Sequence[PhaseSpec]) -> set[str]:
    """The dotted keys of the losses, rates and steps that none of these phases has."""
    keys = {key for key, _ in flatten(PublishedConfig().model_dump())}
    sections = ("crop", "batch", "files", "extend_symbols", "diffusion.enabled")
    used = (*sections, *(prefix for spec in specs for prefix in _settings_of(spec)))
    return {key for key in keys if not any(f"{key}.".startswith(f"{each}.") for each in used)}


def _settings_of(spec: PhaseSpec) -> list[str]:
    """The keys and sections of `PublishedConfig` that one phase reads."""
    generates, trained = not spec.discriminators_only, set(spec.trained)
    conditions = {
        f"epochs.{spec.name} rates.general": True,
        "rates.bert": "bert" in trained,
        "rates.acoustic": "decoder" in trained and spec.slow_acoustic_modules,
        "rates.critics": spec.adversarial,
        "rates.styles": trained.issuperset(STYLE_TABLES),
        "weights.mel": generates and spec.mel_weight is None,
        "weights.adversarial": generates and spec.adversarial,
        "weights.slm": generates and spec.slm_loss,
        "weights.monotonic weights.transcription": "text_aligner" in trained,
        "weights.pitch weights.energy weights.duration weights.duration_entropy": (
            generates and spec.predicts_prosody
        ),
        "weights.style weights.diffusion diffusion": spec.diffusion,
        "slm_step": spec.slm_step,
    }
    return [key for keys, holds in conditions.items() if holds for key in keys.split()]
