"""Speech recognition of a dataset's clips with Whisper (Radford et al., 2022).

torch is imported only when a clip is not in the cache, since it takes seconds to load.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from leantts.audio.io import read_audio, resample
from leantts.data.ingest.cache import ResultCache
from leantts.errors import LeanTTSError
from leantts.progress import progress_bar
from leantts.store.cache import download_folder, quiet_transformers

if TYPE_CHECKING:
    from torch import Tensor

DEFAULT_WHISPER = "openai/whisper-base"
RATE = 16_000
# The languages that espeak and Whisper name differently.
_WHISPER_CODES = {"cmn": "zh", "nb": "no"}
# Decoding is bound by memory traffic, which clips share. More would need more than training does.
_BATCH = 4
_CLIPS_TO_DETECT_LANGUAGE = 8


class Hypothesis(NamedTuple):
    """Whisper's transcript of one clip. `no_speech` is the probability that nobody speaks in it."""

    text: str
    # The geometric mean of its tokens' probabilities.
    confidence: float
    no_speech: float
    # Whisper's own guess, if it is sure.
    language: str | None


class OtherLanguageError(LeanTTSError):
    """The recordings are not in the language that was assumed."""


def language_code(language: str) -> str:
    """Whisper's name for an espeak language: "en" for "en-us"."""
    code = language.lower().replace("_", "-").partition("-")[0]
    return _WHISPER_CODES.get(code, code)


class CachedTranscriber:
    """Transcribes a dataset's audio files, and loads Whisper only for those not in the cache.

    `assumed` says that the user named no language. Then `OtherLanguageError` is raised if Whisper
    detects another one in the first clips.
    """

    def __init__(
        self, cache: ResultCache, whisper: str, language: str, device: str, assumed: bool
    ) -> None:
        self._cache, self._name, self._device = cache, whisper, device
        self._language, self._assumed = language, assumed

    def transcribe(
        self, files: Sequence[Path], title: str, deadline: float = math.inf, at_least: int = 0
    ) -> dict[Path, Hypothesis]:
        """The hypothesis for each file, under a progress bar called `title`.

        Once `time.monotonic()` passes `deadline`, files after the first `at_least` are left out.
        """
        known = {file: self._cache.get(self._key(file)) for file in files}
        hypotheses = {file: Hypothesis(*value) for file, value in known.items() if value}
        new = [file for file in known if file not in hypotheses]
        needed, checked = set(files[:at_least]), False
        with progress_bar(title) as bar:
            for start in range(0, len(new), _BATCH):
                if not checked and len(hypotheses) >= _CLIPS_TO_DETECT_LANGUAGE:
                    self._check_language(hypotheses)
                    checked = True
                batch = new[start : start + _BATCH]
                if time.monotonic() > deadline and batch[0] not in needed:
                    break
                clips = [resample(*read_audio(file), RATE) for file in batch]
                for file, result in zip(batch, self._whisper(clips), strict=True):
                    hypotheses[file] = result
                    self._cache.put(self._key(file), result)
                bar.update((start + len(batch)) / len(new))
        if not checked:
            self._check_language(hypotheses)
        return hypotheses

    def _key(self, file: Path) -> tuple[str, ...]:
        return "heard", self._name, language_code(self._language), file.stem

    @cached_property
    def _whisper(self) -> Callable[[Sequence[np.ndarray]], list[Hypothesis]]:
        return Whisper(self._name, self._language, self._device)

    def _check_language(self, hypotheses: dict[Path, Hypothesis]) -> None:
        """Raise if most clips are in another language, which Whisper would silently translate."""
        guesses = Counter(each.language for each in hypotheses.values())
        for guess, count in guesses.most_common(1):
            other = guess not in (None, language_code(self._language))
            if self._assumed and other and 2 * count > len(hypotheses):
                raise OtherLanguageError(
                    f"Whisper takes the recordings for the language {guess!r}, not "
                    f"{self._language!r}. Say which it is: --language {guess}"
                )


# Text is far below this in any script. A decoder that reaches it is repeating itself.
_MOST_TOKENS_A_SECOND = 25
_SURE_OF_LANGUAGE = 0.8


def load_whisper(name: str, language: str) -> tuple[Any, Any]:
    """The processor and the network of a multilingual Whisper, from a hub id or a folder."""
    import torch
    import transformers

    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = download_folder(name, ["*.json", "merges.txt", "model.safetensors"])
    cure = "Name a multilingual Whisper with safetensors weights, such as openai/whisper-small."
    with quiet_transformers():
        try:
            processor = transformers.WhisperProcessor.from_pretrained(folder)
            loaded: Any = transformers.WhisperForConditionalGeneration.from_pretrained(
                folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True
            )
        except (OSError, ValueError, TypeError) as error:
            raise LeanTTSError(f"Cannot load {name} as Whisper. {cure}") from error
    network, report = loaded
    languages = getattr(network.generation_config, "lang_to_id", None)
    if report["missing_keys"] or not languages:
        raise LeanTTSError(f"{name} is not a multilingual Whisper. {cure}")
    if f"<|{language_code(language)}|>" not in languages:
        raise LeanTTSError(
            f"Whisper does not know the language {language!r}. If the recordings are in another "
            "language, prepare them with --language."
        )
    return processor, network


class Whisper:
    """Batched greedy decoding with Whisper.

    The loop is written out, since `generate` does not return the probabilities of the language and
    of no speech.
    """

    def __init__(self, name: str, language: str, device: str) -> None:
        from leantts.runtime.device import choose_device

        self._device = choose_device(device)
        self._processor, network = load_whisper(name, language)
        self._network = network.to(self._device)
        settings = self._settings = network.generation_config
        self._prompt = [
            settings.decoder_start_token_id,
            settings.lang_to_id[f"<|{language_code(language)}|>"],
            settings.task_to_id["transcribe"],
            settings.no_timestamps_token_id,
        ]
        self._end = self._processor.tokenizer.eos_token_id
        self._no_speech = settings.no_timestamps_token_id - 1

    def __call__(self, clips: Sequence[np.ndarray]) -> list[Hypothesis]:
        """Transcribe mono clips that are sampled at `RATE` and at most 30 s long."""
        import torch

        with torch.no_grad():
            return self._decode(clips)

    def _decode(self, clips: Sequence[np.ndarray]) -> list[Hypothesis]:
        import torch

        features = self._processor.feature_extractor(
            list(clips), sampling_rate=RATE, return_tensors="pt"
        ).input_features.to(self._device)
        encoded = self._network.get_encoder()(features)
        prompt = torch.tensor([self._prompt] * len(clips), device=self._device)
        step = self._network(encoder_outputs=encoded, decoder_input_ids=prompt, use_cache=True)
        cache = "cache" if "cache" in step else "past_key_values"  # Renamed within version 5.
        # What it would have said first, had we not told it the language.
        first_token_probs = step.logits[:, 0].softmax(-1)

        most = round(_MOST_TOKENS_A_SECOND * (1 + max(map(len, clips)) / RATE))
        most = min(most, self._network.config.max_target_positions - len(self._prompt))
        ended = torch.zeros(len(clips), dtype=torch.bool, device=self._device)
        tokens, scores = [], []
        for _ in range(most):
            score, token = self._allowed(step.logits[:, -1]).log_softmax(-1).max(-1)
            tokens.append(token.masked_fill(ended, self._end))
            scores.append(score.masked_fill(ended, torch.nan))
            ended = tokens[-1] == self._end
            if ended.all():
                break
            step = self._network(
                encoder_outputs=encoded,
                decoder_input_ids=tokens[-1][:, None],
                use_cache=True,
                **{cache: step[cache]},
            )
        with quiet_transformers():
            texts = self._processor.batch_decode(torch.stack(tokens, 1), skip_special_tokens=True)
        confidences = torch.stack(scores, 1).nanmean(1).exp() * ended
        return [
            Hypothesis(
                " ".join(text.split()), float(confidence), float(first[self._no_speech]), language
            )
            for text, confidence, first, language in zip(
                texts,
                confidences,
                first_token_probs,
                map(self._language_of, first_token_probs),
                strict=True,
            )
        ]

    def _allowed(self, logits: "Tensor") -> "Tensor":
        """Mask the logits of timestamps, special tokens and caption symbols such as ♪, in place."""
        logits[:, self._end + 1 :] = -math.inf
        logits[:, list(self._settings.suppress_tokens or ())] = -math.inf
        return logits

    def _language_of(self, first_token_probs: "Tensor") -> str | None:
        """The code of the language that Whisper detects, or None if it is unsure."""
        names, ids = zip(*self._settings.lang_to_id.items(), strict=True)
        likelihood, best = first_token_probs[list(ids)].max(0)
        return names[int(best)].strip("<|>") if likelihood > _SURE_OF_LANGUAGE else None
