"""The SLM of `quick`'s `timbre` phase: the first layers of wav2vec 2.0 (Baevski et al., 2020)."""

import logging
import math
from contextlib import nullcontext
from statistics import median

from leantts.adaptation.recognition import recogniser_folder
from leantts.config import GIB, format_size
from leantts.data.dataset import Dataset
from leantts.data.denoising import qualities_of
from leantts.data.sampler import interleave_speakers
from leantts.errors import LeanTTSError
from leantts.models.slm import SpeechLanguageModel, load_slm, tiny_slm, wav2vec2_shaped_slm
from leantts.models.styletts2.card import Model
from leantts.recipes.base import RecipeOptions
from leantts.recipes.styletts2.builders import is_toy
from leantts.runtime.device import init_on_meta
from leantts.runtime.rng import seeded

logger = logging.getLogger(__name__)

# The convolutions alone add no similarity to the mel losses, and six layers no more than these.
_LAYERS = 3
_TOY_WIDTH = 8
# With less, the SLM's 0.3 GiB could be what keeps a run from fitting.
_LEAST_BUDGET = 5 * GIB // 2
# In louder noise the loss costs similarity and naturalness, where it otherwise adds both.
_LEAST_SNR_DB, _CLIPS_MEASURED = 17, 15


def has_slm_by_default(base: Model, dataset: Dataset, options: RecipeOptions) -> bool:
    """Whether a new run uses the SLM, which has heard only English. Its files are fetched here."""
    if is_toy(base) or not dataset.language.startswith("en"):
        return False
    if obstacle := _obstacle(dataset, options):
        logger.warning(
            "%s So this run goes without the SLM loss, which makes a voice more like its speaker. "
            "--set weights.slm=1 insists on it, and weights.slm=0 silences this warning.",
            obstacle,
        )
    return not obstacle


def _obstacle(dataset: Dataset, options: RecipeOptions) -> str | None:
    if options.budget is not None and options.budget < _LEAST_BUDGET:
        return f"--memory is under {format_size(_LEAST_BUDGET)}."
    if _usual_snr_db(dataset) < _LEAST_SNR_DB:
        return f"The noise is less than {_LEAST_SNR_DB} dB below the speech, which misleads an SLM."
    if options.purpose == "train":
        try:
            recogniser_folder()
        except LeanTTSError as error:
            return str(error)
    return None


def _usual_snr_db(dataset: Dataset) -> float:
    """A clip that was not denoised, or whose noise cannot be measured, counts as having none."""
    clips = interleave_speakers(dataset.clips)[:_CLIPS_MEASURED]
    qualities = qualities_of(clip.original for clip in clips if clip.original)
    snrs = (qualities[clip.original].snr_db if clip.original else None for clip in clips)
    return median(math.inf if snr_db is None else snr_db for snr_db in snrs)


def open_timbre_slm(base: Model, options: RecipeOptions) -> SpeechLanguageModel:
    """The SLM for `base`. A toy model and a plan get a random one."""
    on_meta = init_on_meta() if options.purpose == "plan" else nullcontext()
    with on_meta, seeded(options.seed, "slm"):
        if is_toy(base):
            return tiny_slm(_TOY_WIDTH, _LAYERS + 1)
        if options.purpose != "train":
            return wav2vec2_shaped_slm(_LAYERS)
    return load_slm(str(recogniser_folder()), _LAYERS)
