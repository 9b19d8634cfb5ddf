"""Builds new models, and adds the symbols and support modules that a recipe needs."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import torch
from pydantic import ValidationError
from torch import nn

from leantts.catalog.resolve import open_model
from leantts.config import describe, parse_path
from leantts.data.dataset import Dataset
from leantts.errors import LeanTTSError
from leantts.formats.styletts2.helper_files import read_aligner, read_pitch_extractor, read_plbert
from leantts.models.base import Base
from leantts.models.slm import SpeechLanguageModel
from leantts.models.styletts2.card import Card, Model, SupportCard, TextSettings
from leantts.models.styletts2.model import StyleTTS2
from leantts.models.styletts2.predictor import ProsodyPredictor
from leantts.models.styletts2.sizes import (
    HIFIGAN,
    ISTFTNET,
    LIBRITTS,
    LJSPEECH,
    TINY,
    TINY_ARCHITECTURE,
    TINY_MLSTM,
    TINY_MULTISPEAKER,
    Architecture,
    MLSTMSizes,
    SupportSizes,
)
from leantts.models.styletts2.support import SUPPORT_MODULES, Support
from leantts.models.styletts2.text_encoder import TextEncoder
from leantts.progress import track
from leantts.recipes.styletts2.config import Files
from leantts.recipes.styletts2.features import phonemes_of
from leantts.recipes.styletts2.phases import ALL_DISCRIMINATORS
from leantts.runtime.rng import seeded
from leantts.text.symbols import STYLETTS2_SYMBOLS

logger = logging.getLogger(__name__)

SPEAKING_MODULES = ("bert", "bert_encoder", "text_encoder", "predictor", "decoder")
# The bases of models that descend from no published weights.
NEW = Base(name="new", licence="none")
_NEW_TINY = Base(name="tiny", licence="none")


def has_encoders(model: Model) -> bool:
    """Whether the model has, or will be given, style encoders. Kokoro and `quick` runs do not."""
    stored_styles_only = model.support is None or "style_encoder" not in model.support
    return "decoder" in model.card.untrained or not stored_styles_only


def is_toy(model: Model) -> bool:
    """Whether the model is as narrow as `--arch tiny`, and so only good for trying a recipe out.

    No pretrained file fits such a model, so recipes do without them.
    """
    sizes, tiny = model.card.architecture, TINY_ARCHITECTURE
    return sizes.hidden <= tiny.hidden and sizes.decoder.trunk <= tiny.decoder.trunk


def named_sizes(arch: str, speakers: int) -> tuple[Architecture, SupportSizes]:
    """The sizes that `--arch` names."""
    sizes = {
        "ljspeech": (ISTFTNET, LJSPEECH),
        "kokoro": (ISTFTNET, LJSPEECH),
        "libritts": (HIFIGAN, LIBRITTS),
        "tiny": (TINY_ARCHITECTURE, TINY_MULTISPEAKER if speakers > 1 else TINY),
    }
    if arch not in sizes:
        raise LeanTTSError(f"There is no architecture {arch!r}. Choose {', '.join(sizes)}.")
    return sizes[arch]


def new_model(architecture: Architecture, sizes: SupportSizes, seed: int) -> Model:
    """A model with random weights, and no support modules yet."""
    spare = architecture.symbols - len(STYLETTS2_SYMBOLS)
    card = Card(
        base=_NEW_TINY if architecture == TINY_ARCHITECTURE else NEW,
        architecture=architecture,
        text=TextSettings(alphabet="ipa"),
        symbols=(*STYLETTS2_SYMBOLS, *[""] * spare)[: architecture.symbols],
        support=SupportCard(sizes=sizes, modules=()),
        untrained=SPEAKING_MODULES,
    )
    with seeded(seed, "network"):
        return Model(card, StyleTTS2(architecture).eval())


def with_encoder(model: Model, encoder: str | None, seed: int) -> Model:
    """`model` with the recurrent layers that `--encoder` names. Trained ones are never replaced."""
    card, network = model.card, model.network
    if encoder in (None, card.architecture.encoder):
        return model
    if not {"text_encoder", "predictor"} <= set(card.untrained):
        raise LeanTTSError(
            f"The base has trained {card.architecture.encoder} layers, which --encoder {encoder} "
            "would discard. Leave --encoder out, or start from --arch, or from a run of "
            "`--recipe aligner` or `plbert`."
        )
    stacks = None if encoder == "lstm" else TINY_MLSTM if is_toy(model) else MLSTMSizes()
    try:
        sizes = Architecture.model_validate(dict(card.architecture) | {"mlstm": stacks})
    except ValidationError as error:
        raise LeanTTSError(f"--encoder {encoder} does not fit. {describe(error)}.") from error
    network.architecture = sizes
    with seeded(seed, "encoder"):
        network.text_encoder = TextEncoder(sizes).eval()
        network.predictor = ProsodyPredictor(sizes).eval()
    return replace(model, card=Card.model_validate(dict(card) | {"architecture": sizes}))


def with_support(model: Model, names: Collection[str], sizes: SupportSizes, seed: int) -> Model:
    """`model` with those of the modules `names` that it lacks made anew."""
    card, old = model.card, model.support
    has = () if old is None else old.names
    # An SLM discriminator that has never been trained is free to take the shape of another SLM.
    reshaped = {"wd"} & set(card.untrained) if old is not None and old.sizes != sizes else set()
    new = [name for name in names if name not in has or name in reshaped]
    with seeded(seed, "support"):
        support = Support(card.architecture, sizes, new).eval()
    for name in has:
        if name not in new:
            support.add_module(name, getattr(old, name))
    described = card.support or SupportCard(sizes=sizes, modules=())
    changes = {
        "support": described.model_copy(update={"sizes": sizes, "modules": support.names}),
        "untrained": tuple(dict.fromkeys([*card.untrained, *new])),
    }
    return Model(card.model_copy(update=changes), model.network, support)


def with_trained(model: Model, name: str, module: nn.Module) -> Model:
    """`model` with `module`, which has been trained elsewhere, as its module `name`."""
    owner = model.support if name in SUPPORT_MODULES else model.network
    setattr(owner, name, module)
    untrained = tuple(other for other in model.card.untrained if other != name)
    return Model(
        model.card.model_copy(update={"untrained": untrained}), model.network, model.support
    )


def with_corpus_symbols(model: Model, dataset: Dataset, extend: bool | None, seed: int) -> Model:
    """`model` with a new token for each symbol of the transcripts that it lacks.

    `extend` says whether to add them. By default only a new model gets them.
    """
    card = model.card
    if not (extend or (extend is None and "text_encoder" in card.untrained)):
        return model
    clips = track(dataset.clips, "Reading transcripts")
    used = {symbol for clip in clips for symbol in phonemes_of(clip, dataset.language, card)}
    if not (added := sorted(used - set(card.symbols))):
        return model
    logger.info("Adding these symbols to the model: %s", " ".join(added))
    symbols = (*card.symbols, *added)
    architecture = card.architecture.model_copy(update={"symbols": len(symbols)})
    with seeded(seed, "symbols"):
        network, support = StyleTTS2(architecture), None
        if model.support is not None:
            support = Support(architecture, model.support.sizes, model.support.names)
            _inherit(support, model.support)
    _inherit(network, model.network)
    card = card.model_copy(update={"symbols": symbols, "architecture": architecture})
    return Model(card, network, support)


@torch.no_grad()
def _inherit(grown: nn.Module, old: nn.Module) -> None:
    """Copy `old` into the first rows of `grown`."""
    known = old.state_dict()
    for key, tensor in grown.eval().state_dict().items():
        tensor[tuple(slice(size) for size in known[key].shape)] = known[key]


def _slm_kind(model: Model) -> str | None:
    return model.card.support.slm_kind if model.card.support else None


def _with_wd_for(slm: SpeechLanguageModel, base: Model) -> Model:
    """`base` without its SLM discriminator, if that learnt to read another kind of SLM.

    Shapes do not tell the kinds apart, so the card does.
    """
    card, support = base.card, base.support
    if card.support is None or support is None or "wd" not in support:
        return base
    if _slm_kind(base) == slm.kind:
        return base
    if card.has_trained("wd"):
        logger.info("The base's SLM discriminator is for another kind of SLM, so it starts anew.")
    kept = Support(card.architecture, support.sizes, ())
    for name in support.names:
        if name != "wd":
            kept.add_module(name, getattr(support, name))
    return replace(base, support=kept)


def with_modules(
    base: Model, names: Sequence[str], slm: SpeechLanguageModel, files: Files, seed: int
) -> Model:
    """`base` with the support modules `names`: its own, those of `files`, or new ones."""
    sizes = TINY if is_toy(base) else LJSPEECH
    if base.card.support is not None:
        sizes = base.card.support.sizes
    fitted = sizes.model_copy(update={"slm_hidden": slm.hidden, "slm_states": slm.states})
    model = with_support(_with_wd_for(slm, base), names, fitted, seed)
    assert model.card.support is not None
    changes: dict[str, Any] = {
        "support": model.card.support.model_copy(update={"slm_kind": slm.kind})
    }
    if slm.kind == "whisper":
        changes["trained_against_whisper"] = True
    # Validated anew, since the format's version follows from these.
    model = replace(model, card=Card.model_validate(dict(model.card) | changes))
    if fitted != sizes and "wd" not in model.card.untrained:
        raise LeanTTSError(
            f"The base's SLM discriminator reads {sizes.slm_states} states of width "
            f"{sizes.slm_hidden}; this SLM gives {slm.states} of width {slm.hidden}. "
            "Give --slm one of the same shape."
        )
    architecture = model.card.architecture
    if (files.aligner or files.pitch) and "text_aligner" not in names:
        raise LeanTTSError("This base brings its own alignment and pitch. Leave those files out.")
    if files.aligner:
        aligner = read_aligner(parse_path(files.aligner), architecture, fitted)
        model = with_trained(model, "text_aligner", aligner)
    if files.pitch:
        extractor = read_pitch_extractor(parse_path(files.pitch), fitted)
        model = with_trained(model, "pitch_extractor", extractor)
    if files.plbert:
        bert = read_plbert(parse_path(files.plbert), architecture)
        model = with_trained(model, "bert", bert)
    return _with_discriminators_of(files.critics, model) if files.critics else model


def _with_discriminators_of(donor_name: str, model: Model) -> Model:
    donor, cure = open_model(donor_name), "Leave files.critics out."
    if _slm_kind(donor) != _slm_kind(model):
        raise LeanTTSError(f"The wd of {donor_name} is for another kind of SLM. {cure}")
    for name in ALL_DISCRIMINATORS:
        if donor.support is None or name not in donor.support or name in donor.card.untrained:
            raise LeanTTSError(f"{donor_name} has no trained {name}. {cure}")
        theirs, ours = getattr(donor.support, name), getattr(model.support, name)
        if [p.shape for p in theirs.parameters()] != [p.shape for p in ours.parameters()]:
            raise LeanTTSError(f"The {name} of {donor_name} has other sizes. {cure}")
        model = with_trained(model, name, theirs)
    return model
