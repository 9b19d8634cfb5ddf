"""The last step of a run with learned styles: a post-filter for each voice of its model."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

from leantts.adaptation.post_filter import Rendition, fit_post_filter
from leantts.audio.mel import HOP, SAMPLE_RATE
from leantts.catalog.folder import CARD_FILE, read_card, save_model
from leantts.data.features import Features
from leantts.models.styletts2.card import Card, Model
from leantts.progress import progress_bar
from leantts.recipes.corpus import Corpus, Example
from leantts.recipes.styletts2.model import TrainableStyleTTS2

logger = logging.getLogger(__name__)

# Of one speaker's audio. With less the fit would be poor, and with more hardly better.
_LEAST_SECONDS, _MOST_SECONDS = 6, 150
# So that a trial run of a few steps does not spend most of its time here.
_SECONDS_A_SAMPLE = 1
# The renditions of all speakers are held at once, at 0.2 MB a second.
_MOST_SECONDS_IN_ALL = 1200


def add_post_filters(
    model: TrainableStyleTTS2,
    corpus: Corpus,
    features_of: Callable[[Example], Features],
    folder: Path,
    samples: int,
    until: float,
) -> bool:
    """Fit and store the post-filters of the model in `folder`, whose weights `model` takes on.

    The audio that is used grows with the `samples` that the run has trained on, and ends when
    `time.monotonic()` is `until`. Returns whether any voice got a filter.
    """
    names = model.speakers
    wanted = min(samples * _SECONDS_A_SAMPLE, _MOST_SECONDS * len(names), _MOST_SECONDS_IN_ALL)
    if wanted < _LEAST_SECONDS:
        return False
    model.restore(folder)
    model.eval()
    styles = dict(zip(names, model.learned_styles(range(len(names))), strict=True))
    waiting: dict[str, list[Example]] = {name: [] for name in names}
    for example in reversed(corpus.training):
        waiting[example.clip.speaker].append(example)
    renditions: dict[str, list[Rendition]] = {name: [] for name in names}
    seconds = dict.fromkeys(names, 0.0)
    with progress_bar("Fitting the post-filter") as bar:
        while any(waiting.values()) and sum(seconds.values()) < wanted and time.monotonic() < until:
            # One speaker after another gets enough, and then whoever has least gets more.
            left = [name for name in names if waiting[name]]
            short = [name for name in left if seconds[name] < _LEAST_SECONDS]
            name = short[0] if short else min(left, key=seconds.__getitem__)
            rendition = Rendition.of(features_of(waiting[name].pop()), model.network, styles[name])
            if rendition.inputs.isfinite().all():
                renditions[name].append(rendition)
                seconds[name] += len(rendition.inputs) * HOP / SAMPLE_RATE
            bar.update(sum(seconds.values()) / wanted)
    filters = {n: fit_post_filter(renditions[n]) for n in names if seconds[n] >= _LEAST_SECONDS}
    if missing := len(names) - len(filters):
        logger.info(
            "%d of %d voices have no post-filter, for lack of speech, steps or minutes.",
            *(missing, len(names)),
        )
    if filters:
        card, support = read_card(folder / CARD_FILE), getattr(model, "support", None)
        assert isinstance(card, Card)
        save_model(Model(card, model.network, support, post_filters=filters), folder)
    return bool(filters)
