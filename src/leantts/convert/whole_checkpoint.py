"""All thirteen modules of a StyleTTS 2 checkpoint, in and out."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from leantts.convert.checkpoint import architecture_of, flatten_modules
from leantts.convert.keys import Rule, rename, require_same_tensors, translate
from leantts.convert.styletts2_keys import speaking_rules
from leantts.convert.support_keys import DENOISER_PREFIX, DENOISER_TWIN_PREFIX, SUPPORT_RULES
from leantts.errors import LeanTTSError
from leantts.models.styletts2.architecture import Architecture
from leantts.models.styletts2.model import StyleTTS2
from leantts.models.styletts2.support import SUPPORT_MODULES, Support
from leantts.models.styletts2.support_sizes import LIBRITTS, LJSPEECH, SupportSizes
from leantts.runtime.device import without_weights

# The original's second stage wraps every module for data parallelism but these.
_NEVER_WRAPPED = ("mpd", "msd", "wd")


def support_sizes_of(tensors: Mapping[str, Tensor]) -> SupportSizes:
    """The published sizes, in the speaker mode of the tensors from `flatten_modules`."""
    return LIBRITTS if f"{DENOISER_PREFIX}to_features.0.weight" in tensors else LJSPEECH


def load_foreign(
    network: nn.Module, tensors: Mapping[str, Tensor], rules: Sequence[Rule], origin: str
) -> None:
    """Give `network` exactly these tensors, without copying them, and put it in eval mode."""
    network.load_state_dict(translate(tensors, network.state_dict(), rules, origin), assign=True)
    network.eval()


def _denoiser_twins(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        DENOISER_TWIN_PREFIX + key.removeprefix(DENOISER_PREFIX): tensor
        for key, tensor in tensors.items()
        if key.startswith(DENOISER_PREFIX)
    }


def _load_support(support: Support, tensors: dict[str, Tensor], origin: str) -> None:
    twins = {key: t for key, t in tensors.items() if key.startswith(DENOISER_TWIN_PREFIX)}
    once = {key: tensor for key, tensor in tensors.items() if key not in twins}
    load_foreign(support, once, SUPPORT_RULES, origin)
    expected = _denoiser_twins(once)
    require_same_tensors(twins, expected, origin)
    for key, twin in twins.items():
        if not torch.equal(twin, expected[key]):
            raise LeanTTSError(
                f"{origin} holds the denoiser twice, and the copies differ in {key}. "
                "Use a checkpoint as training wrote it."
            )


def import_checkpoint(
    checkpoint: object,
    origin: str,
    names: Collection[str] = SUPPORT_MODULES,
    *,
    architecture: Architecture | None = None,
    sizes: SupportSizes | None = None,
) -> tuple[StyleTTS2, Support]:
    """Build both networks, in eval mode, from what `read_torch_file` returns.

    Support modules that are not in `names` are passed over. Every other tensor must be there,
    and be used. Sizes that are not given are the published ones, for the decoder kind and the
    speaker mode that the tensors show.
    """
    tensors = flatten_modules(checkpoint, origin)
    architecture = architecture or architecture_of(tensors)
    with without_weights():
        model = StyleTTS2(architecture)
        support = Support(architecture, sizes or support_sizes_of(tensors), names)
    speaking = {k: t for k, t in tensors.items() if k.partition(".")[0] not in SUPPORT_MODULES}
    load_foreign(model, speaking, speaking_rules(architecture), origin)
    wanted = {k: t for k, t in tensors.items() if k.partition(".")[0] in names}
    _load_support(support, wanted, origin)
    return model, support


def export_checkpoint(
    model: StyleTTS2,
    support: Support,
    *,
    epoch: int = 0,
    steps: int = 0,
    prefixed: bool = True,
    position_ids: bool = True,
) -> dict[str, Any]:
    """What to `torch.save` for the original: the weights of the modules present, on the host.

    Its second stage and fine-tuning expect `prefixed` keys and silently skip others; a first
    stage in one process expects bare ones. `position_ids` is a constant that transformers saved
    up to 4.30, and that later versions refuse when they load strictly.
    """
    tensors = {
        rename(key, rules): tensor.cpu()
        for network, rules in [
            (model, speaking_rules(model.architecture)),
            (support, SUPPORT_RULES),
        ]
        for key, tensor in network.state_dict().items()
    }
    tensors |= _denoiser_twins(tensors)
    if position_ids:
        positions = torch.arange(model.architecture.bert.max_tokens)
        tensors["bert.embeddings.position_ids"] = positions[None]
    modules: dict[str, dict[str, Tensor]] = {}
    for path, tensor in tensors.items():
        module, _, key = path.partition(".")
        prefix = "module." if prefixed and module not in _NEVER_WRAPPED else ""
        modules.setdefault(module, {})[prefix + key] = tensor
    return {"net": modules, "optimizer": [], "epoch": epoch, "iters": steps, "val_loss": 0.0}
