"""Looks at each clip once, and remembers why some could not be used, for the run's report."""

from pathlib import Path

from leantts.data.dataset import Clip
from leantts.recipes.extraction import FeatureSource, MismatchError


class NotingSource:
    def __init__(self, source: FeatureSource) -> None:
        self._source = source
        self._files: dict[Clip, Path] = {}
        self.unknown_symbols = source.unknown_symbols
        self.unusable: dict[Clip, str] = {}

    def features_file(self, clip: Clip) -> Path:
        # Asking again would phonemize the clip, and count its unknown symbols, a second time.
        if clip not in self._files:
            try:
                self._files[clip] = self._source.features_file(clip)
            except MismatchError as error:
                self.unusable[clip] = str(error)
                raise
        return self._files[clip]
