"""The last step of a run with learned styles: a post-filter for each voice of its model."""

import logging
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from leantts.adaptation.post_filter import Rendition, fit_post_filter
from leantts.audio.mel import HOP, SAMPLE_RATE
from leantts.catalog.folder import read_model, save_model
from leantts.data.features import Features
from leantts.progress import progress_bar
from leantts.recipes.corpus import Corpus
from leantts.recipes.styletts2.model import TrainableStyleTTS2

logger = logging.getLogger(__name__)

# Of one speaker's audio. With less the fit would be poor, and with more hardly better.
_LEAST_SECONDS, _MOST_SECONDS = 6, 150
# So that a trial run of a few steps does not spend most of its time here.
_SECONDS_A_SAMPLE = 1
# The renditions of all speakers are held at once, at 0.2 MB a second.
_MOST_SECONDS_IN_ALL = 1200


def add_post_filters(
    model: TrainableStyleTTS2, corpus: Corpus, folder: Path, samples: int, until: float
) -> bool:
    """Fit and store the post-filters of the model in `folder`, whose weights `model` takes on.

    The audio that is used grows with the `samples` that the run has trained on, and ends when
    `time.monotonic()` is `until`. Returns whether any voice got a filter.
    """
    wanted = min(
        samples * _SECONDS_A_SAMPLE, _MOST_SECONDS * len(model.speakers), _MOST_SECONDS_IN_ALL
    )
    if wanted < _LEAST_SECONDS:
        return False
    model.restore(folder)
    styles = dict(
        zip(model.speakers, model.learned_styles(range(len(model.speakers))), strict=True)
    )
    renditions, seconds = defaultdict(list), defaultdict[str, float](float)
    model.eval()
    with progress_bar("Fitting the post-filter") as bar:
        for example in corpus.training:
            if sum(seconds.values()) >= wanted or time.monotonic() > until:
                break
            name, clip = example.clip.speaker, Features.read(example.features_file)
            renditions[name].append(Rendition.of(clip, model.network, styles[name]))
            seconds[name] += len(clip.pitch) * HOP / SAMPLE_RATE
            bar.update(sum(seconds.values()) / wanted)
    filters = {
        name: fit_post_filter(renditions[name])
        for name in model.speakers
        if seconds[name] >= _LEAST_SECONDS
    }
    if len(filters) < len(model.speakers):
        logger.info(
            "%d of %d voices have no post-filter, for lack of speech, steps or minutes.",
            *(len(model.speakers) - len(filters), len(model.speakers)),
        )
    if filters:
        stored = read_model(folder)
        # The run's own tensors, so that no file of the folder being replaced stays mapped.
        stored = replace(stored, network=model.network, support=getattr(model, "support", None))
        save_model(replace(stored, post_filters=filters), folder)
    return bool(filters)
