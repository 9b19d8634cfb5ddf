"""Exporting a model as the weights, config and voices that the `kokoro` package loads."""

import json
import logging
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from leantts.catalog.folder import require_unused, warn_of_lost_map
from leantts.catalog.resolve import open_model
from leantts.errors import LeanTTSError
from leantts.exporting.check import Speak, check_speech
from leantts.exporting.styletts2 import require_lstms, save_torch_file
from leantts.exporting.voices import fixed_voices, voice_pack
from leantts.formats.keys import rename, translate
from leantts.formats.styletts2.checkpoint import flatten_modules
from leantts.formats.styletts2.keys import inference_rules
from leantts.formats.torch_files import read_torch_file
from leantts.models.styletts2.card import Card
from leantts.models.styletts2.inference import InferenceCorrections
from leantts.models.styletts2.model import StyleTTS2
from leantts.models.styletts2.sizes import ISTFTNET
from leantts.models.styletts2.support import STYLE_MODULES
from leantts.runtime.device import init_on_meta
from leantts.runtime.rng import KeyedRNG, seeded
from leantts.store.atomic import atomic_folder
from leantts.synthesis.speaker import require_speech

logger = logging.getLogger(__name__)

_WEIGHTS, _CONFIG = "model.pth", "config.json"


def vocabulary(card: Card) -> dict[str, int]:
    """The token id of each phoneme symbol, as in Kokoro's config."""
    # Id 0 is the boundary, which no text should produce.
    return {symbol: index for index, symbol in enumerate(card.symbols) if symbol and index}


def export_kokoro(
    name: str | Path, out: Path, like: Path | None = None, voice: str | Path | None = None
) -> str:
    """Export the model `name` into the new folder `out`. Returns a report for the user."""
    require_unused(out)
    model = open_model(name, STYLE_MODULES)
    warn_of_lost_map(model)
    card = model.card
    require_lstms(card, name, "kokoro")
    require_speech(card)
    _require_kokoros_sizes(card, name)
    voices = fixed_voices(model, like, voice)
    default = next(iter(voices))
    with atomic_folder(out) as draft:
        save_torch_file(_modules(model.network), draft / _WEIGHTS)
        config = json.dumps(_config(card), ensure_ascii=False, indent=1)
        (draft / _CONFIG).write_text(config + "\n", encoding="utf-8")
        (draft / "voices").mkdir()
        for title, each in voices.items():
            save_torch_file(voice_pack(each), draft / "voices" / f"{title}.pt")
        reader, speak = _open(draft, default, card)
        finding = check_speech(
            speak,
            card,
            model.network,
            replace(voices[default], post_filter=None),
            InferenceCorrections(),
            closing_boundary=True,
        )
    if filtered := [title for title, each in voices.items() if each.post_filter is not None]:
        logger.warning(
            "Kokoro's files cannot hold a post-filter, so these voices keep their pitch and pace "
            "but lose some of their speaker's timbre: %s. --format onnx keeps all of it.",
            ", ".join(filtered),
        )
    if card.text.alphabet != "misaki":
        logger.warning(
            "This model learnt espeak's IPA, not the phonemes that the kokoro package makes of a "
            "text. Give it phonemes of your own, with KPipeline.generate_from_tokens."
        )
    return (
        f"Wrote {out}, with the voices: {', '.join(voices)}.\n"
        f"Read back by {reader}, its speech is {finding}."
    )


def _require_kokoros_sizes(card: Card, name: str | Path) -> None:
    """Raise unless the model has the decoder and widths that the `kokoro` package hard-codes."""
    ours, theirs = card.architecture, ISTFTNET
    other = [
        f"{size} {getattr(part, size)}"
        for part, fixed, sizes in [
            (ours.decoder, theirs.decoder, ("kind", "trunk", "text_skip", "channels")),
            (ours, theirs, ("hidden", "style")),
        ]
        for size in sizes
        if getattr(part, size) != getattr(fixed, size)
    ]
    if other:
        raise LeanTTSError(
            f"The kokoro package builds only an iSTFTNet model of Kokoro's sizes, and {name} has "
            f"{', '.join(other)}. Use --format onnx."
        )


def _modules(network: StyleTTS2) -> dict[str, dict[str, Tensor]]:
    """One state dict for each top-level module, under Kokoro's key names."""
    modules: dict[str, dict[str, Tensor]] = {}
    rules = inference_rules(network.architecture)
    for key, tensor in network.state_dict().items():
        module, name = rename(key, rules).split(".", 1)
        # The package drops seven characters from each key of a module that does not load as it
        # is, and none with a norm does. Kokoro's own file has this prefix for it to drop.
        modules.setdefault(module, {})[f"module.{name}"] = tensor.clone()
    return modules


def _config(card: Card) -> dict[str, Any]:
    """The contents of Kokoro's `config.json`."""
    sizes = card.architecture
    decoder, bert = sizes.decoder, sizes.bert
    return {
        "base": card.base.model_dump(),
        "n_token": sizes.symbols,
        "hidden_dim": sizes.hidden,
        "style_dim": sizes.style,
        "n_layer": sizes.layers,
        "n_mels": 80,
        "max_dur": sizes.max_duration,
        "dropout": sizes.dropout,
        "text_encoder_kernel_size": 5,
        "plbert": {
            "embedding_size": bert.embedding,
            "hidden_size": bert.hidden,
            "num_attention_heads": bert.heads,
            "intermediate_size": bert.feed_forward,
            "num_hidden_layers": bert.layers,
            "max_position_embeddings": bert.max_tokens,
        },
        "istftnet": {
            "upsample_initial_channel": decoder.channels,
            "upsample_rates": decoder.upsample_factors,
            "upsample_kernel_sizes": decoder.upsample_kernels,
            "resblock_kernel_sizes": decoder.kernels,
            "resblock_dilation_sizes": [decoder.dilations] * len(decoder.kernels),
            "gen_istft_n_fft": decoder.fft_size,
            "gen_istft_hop_size": decoder.fft_hop,
        },
        "vocab": vocabulary(card),
    }


def _open(folder: Path, voice: str, card: Card) -> tuple[str, Speak]:
    """Load the export in `folder`. Returns the loader's name and a function that synthesises.

    The loader is the `kokoro` package if it can be imported, and otherwise leantts.
    """
    style = read_torch_file(folder / "voices" / f"{voice}.pt")[0]
    try:
        from kokoro import KModel
    except ImportError as error:
        reader = f"leantts (the kokoro package is not usable here: {error})"
        return reader, _open_ourselves(folder / _WEIGHTS, style[0], card)
    with warnings.catch_warnings(action="ignore"):  # Of its own use of torch.
        model = KModel("hexgrad/Kokoro-82M", str(folder / _CONFIG), str(folder / _WEIGHTS)).eval()

    def speak(tokens: Tensor, speed: float) -> Tensor:
        with seeded("export"):
            return model.forward_with_tokens(tokens[None], style, speed)[0]

    return "the kokoro package", speak


def _open_ourselves(file: Path, style: Tensor, card: Card) -> Speak:
    """Load the exported weights into leantts's own network."""
    with init_on_meta():
        network = StyleTTS2(card.architecture).eval()
    tensors = flatten_modules(read_torch_file(file), file.name)
    state = translate(tensors, network.state_dict(), inference_rules(card.architecture), file.name)
    network.load_state_dict(state, assign=True)
    return lambda tokens, speed: InferenceCorrections().speak(
        network, tokens, style, speed, KeyedRNG((2,))
    )
