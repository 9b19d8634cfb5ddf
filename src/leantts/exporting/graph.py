"""Tracing a StyleTTS 2 model into an ONNX graph with the inputs and outputs of Kokoro's.

The trace runs the model's own code, so a new layer needs nothing here. That code must read a
length as `x.shape[i]`: `len(x)` and `int(...)` are recorded as constants. If the exporter refuses
one of its operators, add a replacement to `operators.py`.
"""

import io
import warnings
from collections.abc import Sequence

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn
from torch.nn import functional as F

from leantts.exporting.operators import ExportableOperators
from leantts.layers.snake import snake_convs_as
from leantts.models.styletts2.inference import InferenceCorrections
from leantts.models.styletts2.model import BOUNDARY_TOKEN, StyleTTS2
from leantts.models.styletts2.voice import Voice
from leantts.runtime.rng import KeyedRNG

# The first with LayerNormalization.
_OPSET = 17
# Wide enough for a style that has been stored in 16 bits.
_SAME_STYLE = 2e-3
_OUTPUTS = (
    helper.make_tensor_value_info("waveform", TensorProto.FLOAT, [1, "samples"]),
    helper.make_tensor_value_info("duration", TensorProto.INT64, ["tokens"]),
)


class _KokoroInterface(nn.Module):
    """Token ids, a style and a speed to a waveform and each token's duration."""

    def __init__(
        self,
        network: StyleTTS2,
        corrections: InferenceCorrections,
        closing_boundary: bool,
        voices: Sequence[Voice],
    ) -> None:
        super().__init__()
        self.network, self.corrections, self.closing_boundary = (
            network,
            corrections,
            closing_boundary,
        )
        self.styles = [voice.style_for(1) for voice in voices if voice.post_filter is not None]
        self.matrices = [voice.post_filter for voice in voices if voice.post_filter is not None]

    def _post_filter(self, style: Tensor) -> Tensor | None:
        """Kokoro's inputs name no voice, so the style chooses. An unknown one gets zeros."""
        if not self.matrices:
            return None
        is_near = (torch.stack(self.styles) - style).abs().amax(1) < _SAME_STYLE
        shares = is_near.float() / is_near.float().sum().clamp(min=1)
        return (shares[:, None, None] * torch.stack(self.matrices)).sum(0)

    def forward(self, input_ids: Tensor, style: Tensor, speed: Tensor) -> tuple[Tensor, Tensor]:
        tokens = input_ids[0] if self.closing_boundary else input_ids[0, :-1]
        with snake_convs_as("plain", self.network), ExportableOperators():
            prosody = self.corrections.predict_prosody(self.network, tokens, style[0], speed)
            # The seed is not exported: the ONNX runtime draws the noise.
            wave = self.network.decode(prosody, style[0], KeyedRNG((0,)), self._post_filter(style))
        durations = prosody.durations
        return (
            wave[None, : -self.corrections.cut or None],
            durations if self.closing_boundary else F.pad(durations, (0, 1)),
        )


@torch.no_grad()
def speech_graph(
    network: StyleTTS2,
    corrections: InferenceCorrections,
    *,
    closing_boundary: bool,
    voices: Sequence[Voice] = (),
) -> onnx.ModelProto:
    """The ONNX model that speaks as `network` does, for any number of tokens.

    Its `input_ids` have a boundary token at both ends. Unless `closing_boundary` is set, the last
    is dropped and given a duration of 0. It holds the post-filters of `voices`.
    """
    example = {
        "input_ids": torch.full((1, 4), BOUNDARY_TOKEN),
        "style": torch.zeros(1, 2 * network.architecture.style),
        "speed": torch.ones(1),
    }
    file = io.BytesIO()
    # The exporter warns of its own deprecation and of every constant. `check_speech` finds a
    # length that was wrongly taken for one.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _KokoroInterface(network, corrections, closing_boundary, voices).eval(),
            tuple(example.values()),
            file,  # type: ignore[arg-type]
            input_names=list(example),
            output_names=[output.name for output in _OUTPUTS],
            dynamic_axes={"input_ids": {1: "tokens"}},
            opset_version=_OPSET,
            # The torch.export-based exporter cannot run an LSTM over a predicted number of
            # frames, and writes an invalid graph in this opset.
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    model.producer_name, model.producer_version = "leantts", ""
    # The exporter gives the outputs' axes names of its own making.
    for traced, declared in zip(model.graph.output, _OUTPUTS, strict=True):
        traced.CopyFrom(declared)
    return model
