"""StyleTTS 2 inference: from text to audio, a sentence at a time."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from pathlib import Path

import torch
from torch import Tensor

from leantts.errors import LeanTTSError
from leantts.models.styletts2.card import Card, Model
from leantts.models.styletts2.inference import InferenceCorrections, with_boundary
from leantts.models.styletts2.model import BOUNDARY_TOKEN, Prosody
from leantts.models.styletts2.voice import Voice, blend
from leantts.runtime.rng import KeyedRNG, seed_of
from leantts.synthesis.chunking import ChunkDecoder
from leantts.synthesis.describing import Described, Describer
from leantts.synthesis.optimize import optimize_for_inference
from leantts.synthesis.speech import Speech, after_pause, join_speech, with_silence
from leantts.synthesis.styles import Sampling, StyleSelector
from leantts.synthesis.timings import locate_words, time_chunk
from leantts.synthesis.tokens import Tokenized, Tokenizer
from leantts.text.lexicon import Lexicon
from leantts.text.markup import DEFAULT_VOICE
from leantts.text.symbols import SymbolTable

_SLOWEST, _FASTEST = 0.25, 4.0
_FRAME_SECONDS = 0.025
# Kokoro makes each sound about this many frames before its durations say.
_KOKORO_LEAD = 2

# The `voice` and the `like` that name a voice.
VoiceChoice = tuple[str | Path | None, str | Path | None]


def require_speech(card: Card) -> None:
    """Raise if the model's predictor or decoder is untrained, so that it cannot speak yet."""
    if {"predictor", "decoder"} & set(card.untrained):
        raise LeanTTSError(
            f"This model cannot speak yet: {', '.join(card.untrained)} are untrained. "
            + (
                "Train the second stage on it: leantts train --recipe stage2 --base MODEL."
                if "decoder" not in card.untrained
                else "Train both stages on it: leantts train --recipe styletts2 --base MODEL."
            )
        )


def corrections_for(card: Card) -> InferenceCorrections:
    """The timing corrections of the original's notebooks, or none for a model like Kokoro."""
    if habits := card.current_habits():
        return InferenceCorrections.published(card.architecture, habits == "multi-speaker")
    return InferenceCorrections()


class Speaker:
    """A loaded model that turns text into audio. Get one from `leantts.load`."""

    # Set by `cache_voices` and `restrict_voices`.
    _voice_cache: dict[VoiceChoice, Voice | None] | None = None
    _offered: Mapping[str, VoiceChoice] | None = None
    # None for a model that takes no descriptions.
    _describer: Describer | None = None

    def __init__(self, model: Model, device: torch.device) -> None:
        require_speech(model.card)
        self._card = model.card
        self._network = optimize_for_inference(model.network, device)
        self._device = device
        self._symbols = SymbolTable(model.card.symbols)
        self._styles = StyleSelector(model, device)
        self._describer = Describer(model.descriptions)
        self._habits = model.card.current_habits()
        self._corrections = corrections_for(model.card)

    @property
    def voices(self) -> tuple[str, ...]:
        """The names of the model's own voices. The first is the default."""
        return tuple(self._card.voices)

    def say(
        self,
        text: str,
        *,
        voice: str | Path | None = None,
        like: str | Path | None = None,
        language: str | None = None,
        lexicon: str | Path | Lexicon | None = None,
        phonemes: bool = False,
        speed: float = 1.0,
        seed: int = 0,
        alpha: float | None = None,
        beta: float | None = None,
        diffusion_steps: int | None = None,
        guidance: float | None = None,
        describe: str | None = None,
    ) -> Speech:
        """Speak `text`, of any length. With `phonemes` it is taken as the model's own symbols.

        The text may hold [pause:1.5s], [voice:ann], [rate:1.2] and [Nguyen](/wˈɪn/). `lexicon` is
        a file of words, each with /phonemes/ or a respelling. Without `language`, each voice reads
        in its own.

        `like` is a recording whose voice to speak in, with its speaker's consent. On Kokoro, its
        first use takes about a minute.

        A model with style diffusion samples a style for each sentence in `diffusion_steps` (5)
        steps, following the text as strongly as `guidance` (1) says. The sample then makes up
        `alpha` (0.3) of the timbre and `beta` (0.7) of the prosody, and the voice the rest.

        `describe` gives the delivery in words, such as "a deep, slow voice".
        """
        chunks = self.stream(
            text,
            voice=voice,
            like=like,
            language=language,
            lexicon=lexicon,
            phonemes=phonemes,
            speed=speed,
            seed=seed,
            alpha=alpha,
            beta=beta,
            diffusion_steps=diffusion_steps,
            guidance=guidance,
            describe=describe,
        )
        return join_speech(chunks)

    def stream(
        self,
        text: str,
        *,
        voice: str | Path | Voice | None = None,
        like: str | Path | None = None,
        language: str | None = None,
        lexicon: str | Path | Lexicon | None = None,
        phonemes: bool = False,
        speed: float = 1.0,
        seed: int = 0,
        alpha: float | None = None,
        beta: float | None = None,
        diffusion_steps: int | None = None,
        guidance: float | None = None,
        describe: str | None = None,
    ) -> Iterator[Speech]:
        """The same audio as `say`, a sentence at a time.

        The first sentence comes in two chunks, cut between words, so that it starts sooner.
        One of over 30 s comes in several. A pause is part of the chunk before it.
        """
        if not _SLOWEST <= speed <= _FASTEST:
            raise LeanTTSError(f"The speed must be between {_SLOWEST} and {_FASTEST}, not {speed}.")
        sampling = self._styles.sampling(
            alpha=alpha, beta=beta, diffusion_steps=diffusion_steps, guidance=guidance
        )
        described = _describer_of(self).read(describe)
        implied = described.voice if voice is None and like is None else None
        voices: dict[str | None, Voice | None] = {None: implied or self._voice(voice, like)}

        def voice_of(tag: str | None) -> Voice | None:
            if tag is not None and tag not in voices:
                voices[tag] = self._tagged_voice(tag, voices[None])
            return voices[tag]

        def language_of(tag: str | None) -> str | None:
            return found.language if (found := voice_of(tag)) else None

        tokenizer = Tokenizer(self._card, self._symbols, language, phonemes)
        tokenized = tokenizer.tokenize(text, lexicon, language_of)
        for sentence in tokenized.script.sentences:
            if not _SLOWEST <= speed * sentence.rate <= _FASTEST:
                raise LeanTTSError(
                    f"[rate:{sentence.rate:g}] at speed {speed:g} makes {speed * sentence.rate:g}, "
                    f"which must be between {_SLOWEST} and {_FASTEST}."
                )
            voice_of(sentence.voice)
        # The work is in a generator of its own, so that mistakes are raised by this call.
        chunks = self._synthesize(tokenizer, tokenized, voices, described, sampling, speed, seed)
        return after_pause(chunks, tokenized.script.opening_pause, self._card.audio.sample_rate)

    def _voice(self, name: str | Path | Voice | None, like: str | Path | None) -> Voice | None:
        if isinstance(name, Voice):
            return name
        kept = {} if self._voice_cache is None else self._voice_cache
        if (name, like) not in kept:
            kept[name, like] = self._styles.voice(name, like)
        return kept[name, like]

    def _tagged_voice(self, name: str, default: Voice | None) -> Voice | None:
        known = self._card.voices if self._offered is None else self._offered
        if name == DEFAULT_VOICE and name not in known:
            return default
        tag = repr(f"[voice:{name[:100]}]")
        if self._offered is not None and name not in self._offered:
            raise LeanTTSError(f"The tag {tag} names no voice on offer: {', '.join(known)}.")
        try:
            return self._voice(*((name, None) if self._offered is None else self._offered[name]))
        except LeanTTSError as error:
            raise LeanTTSError(f"The tag {tag} cannot be followed. {error}") from error

    def _synthesize(
        self,
        tokenizer: Tokenizer,
        tokenized: Tokenized,
        voices: Mapping[str | None, Voice | None],
        described: Described,
        sampling: Sampling,
        speed: float,
        seed: int,
    ) -> Iterator[Speech]:
        # Each voice's last style, from which its next sentence goes on.
        styles: dict[int, Tensor] = {}
        index, rate, delivery = 0, self._card.audio.sample_rate, described.delivery
        for sentence, pieces in zip(tokenized.script.sentences, tokenized.pieces, strict=True):
            voice, offset = voices[sentence.voice], 0
            post_filter = voice.post_filter if voice else None
            decoder = ChunkDecoder(self._network, self._corrections.cut, post_filter)
            spoken = " ".join(map(tokenizer.spell, pieces))
            spans = locate_words(sentence, spoken, tokenizer.alone)
            for ids in pieces:
                rng = KeyedRNG((seed_of(seed, index),))
                closed = ids if self._habits else [*ids, BOUNDARY_TOKEN]
                tokens = with_boundary(closed, self._device)
                reference = described.style_of(voice, len(ids)).to(self._device) if voice else None
                style = self._styles.style(tokens, reference, styles.get(id(voice)), sampling, rng)
                pace = speed * sentence.rate * delivery.speed
                prosody = delivery.intone(self._predict_prosody(tokens, style, pace))
                times, start = self._symbol_times(prosody, len(ids)), 0.0
                firsts = (span.first for span in spans if span.first < len(ids))
                cuts = None if index else [round(times[at] / _FRAME_SECONDS) for at in firsts]
                for samples, frames in decoder.chunks(prosody, style, rng, cuts):
                    end = min(frames * _FRAME_SECONDS, start + len(samples) / rate)
                    text, words = time_chunk(sentence.text, spans, offset, times, start, end)
                    chunk = Speech(delivery.amplify(samples), rate, text=text, words=words)
                    start = frames * _FRAME_SECONDS
                    is_last = ids is pieces[-1] and frames == prosody.text.shape[-1]
                    yield with_silence(chunk, after=sentence.pause) if is_last else chunk
                styles[id(voice)], index, offset = style, index + 1, offset + len(ids) + 1

    def _symbol_times(self, prosody: Prosody, symbols: int) -> list[float]:
        """The second at which each of a piece's symbols starts, and that at which the last ends."""
        # The first duration is the boundary token's.
        starts = list(accumulate(prosody.durations.tolist()))[: symbols + 1]
        shift = self._corrections.delay if self._habits else -_KOKORO_LEAD
        total = prosody.text.shape[-1]
        frames = [min(max(0, start + shift), total - 1) for start in starts[:-1]]
        frames.append(min(max(1, starts[-1] + shift), total))
        return [frame * _FRAME_SECONDS for frame in frames]

    @torch.no_grad()
    def _predict_prosody(self, tokens: Tensor, style: Tensor, speed: float) -> Prosody:
        if not style.isfinite().all():
            raise LeanTTSError(
                "The style came out as numbers that are not finite. Lower the guidance, or speak "
                "without sampling: --alpha 0 --beta 0."
            )
        return self._corrections.predict_prosody(self._network, tokens, style, speed)


def _describer_of(speaker: Speaker) -> Describer:
    if speaker._describer is None:
        raise LeanTTSError("Only a StyleTTS 2 takes a description.")
    return speaker._describer


def prepare_descriptions(speaker: Speaker) -> None:
    """Load what `speaker` reads descriptions with, or raise with the reason that it cannot."""
    _describer_of(speaker).load()


def cache_voices(speaker: Speaker) -> None:
    """Make `speaker` compute each voice once, and ignore later changes to the voice's file."""
    speaker._voice_cache = {}


def restrict_voices(speaker: Speaker, offered: Mapping[str, VoiceChoice]) -> None:
    """Let [voice:NAME] choose only among `offered`, so that a text names no file or download."""
    speaker._offered = offered


def blend_voices(speaker: Speaker, weights: Mapping[VoiceChoice, float]) -> Voice:
    """The weighted mean of voices, in the language of the heaviest.

    Only the voices are cached, since blends are without number.
    """
    voices = [voice for choice in weights if (voice := speaker._voice(*choice))]
    return blend(voices, list(weights.values()))
