"""The speech language model (SLM): a frozen encoder whose hidden states feed two losses.

It is WavLM or another wav2vec2-style model, or the encoder of Whisper.
"""

import copy
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn import functional as F

from leantts.audio.waveform import to_16khz
from leantts.audio.whisper_mel import whisper_mel
from leantts.errors import LeanTTSError
from leantts.store.cache import download_folder, quiet_transformers

DEFAULT_SLM = "microsoft/wavlm-base-plus"
MULTILINGUAL_SLM = "openai/whisper-small"
# No config says which languages a model has heard, so these go by the names of published ones.
_ENGLISH_ONLY = (
    "wavlm*",
    "wav2vec2-base",
    "wav2vec2-large",
    "*-960h*",
    "*-ls960*",
    "*-lv60*",
    "*-ll60k",
    "whisper-*.en",
    "distil-*.en",
)
# Used only to hide frames in training, and missing from some published files.
_NEVER_USED = {"masked_spec_embed"}
_CHOICES = f"--slm takes a wav2vec2-style model, or a Whisper such as {MULTILINGUAL_SLM}."


class SpeechLanguageModel(nn.Module):
    """A frozen wav2vec2-style encoder from transformers, which stays in eval mode."""

    # So checkpoints leave it out.
    never_trained = True
    # What a model's card says of the states that its SLM discriminator reads.
    kind: Literal["whisper"] | None = None

    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.encoder = encoder.eval().requires_grad_(False)
        self.hidden: int = encoder.config.hidden_size
        self.states: int = encoder.config.num_hidden_layers + 1

    def train(self, mode: bool = True) -> "SpeechLanguageModel":
        # In train mode it would drop layers from its hidden states.
        return super().train(False)

    def checkpointable(self) -> list[nn.Module]:
        """The blocks that activation checkpointing may wrap."""
        return [self.encoder.feature_extractor, *self.encoder.encoder.layers]

    def forward(self, wave: Tensor) -> tuple[Tensor, ...]:
        """(batch, samples) at 24 kHz to every hidden state, each (batch, frames, hidden)."""
        return self.encoder(to_16khz(wave), output_hidden_states=True).hidden_states

    def stacked_states(self, wave: Tensor) -> Tensor:
        """All hidden states as the SLM discriminator's input: (batch, states * hidden, frames)."""
        return torch.cat(self(wave), dim=2).float().mT

    def meta_copy(self) -> "SpeechLanguageModel":
        """A copy on the meta device, for memory planning."""
        with torch.device("meta"):
            return type(self)(self._new_encoder()).to("meta")

    def _new_encoder(self) -> nn.Module:
        return type(self.encoder)(copy.deepcopy(self.encoder.config))


class _UnpaddedEncoder(nn.Module):
    """The layers of transformers' `WhisperEncoder`, whose own `forward` takes only a full 30 s."""

    def __init__(self, whisper: Any) -> None:
        super().__init__()
        self.whisper, self.config = whisper, whisper.config
        # It belongs after the last layer, which is not loaded.
        del whisper.layer_norm

    def forward(self, mel: Tensor) -> tuple[Tensor, ...]:
        """(batch, bands, frames) to every hidden state, each (batch, ceil(frames / 2), hidden)."""
        whisper = self.whisper
        x = F.gelu(whisper.conv2(F.gelu(whisper.conv1(mel)))).mT
        states = [x + whisper.embed_positions.weight[: x.shape[1]]]
        for layer in whisper.layers:
            output = layer(states[-1], None)
            # It became a lone tensor within version 5.
            states.append(output[0] if isinstance(output, tuple) else output)
        return tuple(states)


class WhisperSLM(SpeechLanguageModel):
    """The lower half of Whisper's encoder as the SLM. It reads a log-mel, which stays in fp32.

    The upper half's gradient is twenty times as large and mostly noise: a voice learns less with
    it, even by the upper half's own measure. docs/finetuning.md has the figures.
    """

    kind = "whisper"

    def __init__(self, whisper: Any) -> None:
        super().__init__(_UnpaddedEncoder(whisper))

    def checkpointable(self) -> list[nn.Module]:
        return list(self.encoder.whisper.layers)

    def forward(self, wave: Tensor) -> tuple[Tensor, ...]:
        config = self.encoder.config
        mel = whisper_mel(to_16khz(wave), config.num_mel_bins)
        # It has positions for 30 s, so anything longer goes through it in windows.
        windows = [self.encoder(each) for each in mel.split(2 * config.max_source_positions, 2)]
        if len(windows) == 1:
            return windows[0]
        return tuple(torch.cat(state, dim=1) for state in zip(*windows, strict=True))

    def _new_encoder(self) -> nn.Module:
        return type(self.encoder.whisper)(copy.deepcopy(self.encoder.config))


def is_english_only(name: str) -> bool:
    """Whether a hub id or a folder is named like a model that has heard only English."""
    return any(fnmatchcase(Path(name).name.lower(), pattern) for pattern in _ENGLISH_ONLY)


def load_slm(name: str, layers: int | None = None) -> SpeechLanguageModel:
    """Load a wav2vec2-style model, or what is used of a Whisper, from a folder or a hub id.

    With `layers`, only so many of a wav2vec2-style model's first layers are read.
    """
    from transformers import AutoConfig, AutoModel
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    folder = Path(name).expanduser()
    if not folder.is_dir():
        try:
            folder = download_folder(name, ["config.json", "*.safetensors"])
            if not any(folder.glob("*.safetensors")):
                # transformers opens it with weights_only, so no code in it runs.
                folder = download_folder(name, ["config.json", "pytorch_model.bin"])
        except LeanTTSError as error:
            raise LeanTTSError(f"{error} {_CHOICES}") from error
    try:
        # Its report on a recogniser's unused head would only alarm. Missing weights are checked.
        with quiet_transformers():
            options: dict[str, Any] = {"dtype": torch.float32, "output_loading_info": True}
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
            if is_whisper := config.model_type == "whisper":
                # The upper layers' and the decoder's weights match no key, and so are not read.
                config.encoder_layers = max(1, config.encoder_layers // 2)
                loaded: Any = WhisperEncoder.from_pretrained(
                    folder, config=config, key_mapping={r"^(model\.)?encoder\.": ""}, **options
                )
            else:
                options |= {"num_hidden_layers": layers} if layers else {}
                loaded = AutoModel.from_pretrained(folder, trust_remote_code=False, **options)
    except (OSError, ValueError, SafetensorError) as error:
        raise LeanTTSError(f"Cannot load {name} as an SLM: {error}") from error
    encoder, report = loaded
    reads_waveforms = encoder.main_input_name == "input_values"
    if not (is_whisper or (reads_waveforms and hasattr(encoder, "feature_extractor"))):
        raise LeanTTSError(f"{name} does not read waveforms. {_CHOICES}")
    if missing := set(report["missing_keys"]) - _NEVER_USED:
        raise LeanTTSError(f"{name} lacks the weight {min(missing)}. Fetch it again.")
    for key in report["missing_keys"]:
        # transformers draws it at random, and a run continues only with the weights it began with.
        nn.init.zeros_(encoder.get_parameter(key))
    return WhisperSLM(encoder) if is_whisper else SpeechLanguageModel(encoder)


def default_shaped_slm() -> SpeechLanguageModel:
    """Random weights in the shape of `DEFAULT_SLM`, to plan and to measure with."""
    from transformers import WavLMConfig, WavLMModel

    return SpeechLanguageModel(WavLMModel(WavLMConfig()))


def wav2vec2_shaped_slm(layers: int) -> SpeechLanguageModel:
    """Random weights in the shape of the first `layers` of wav2vec 2.0's base size."""
    from transformers import Wav2Vec2Config, Wav2Vec2Model

    return SpeechLanguageModel(Wav2Vec2Model(Wav2Vec2Config(num_hidden_layers=layers)))


def tiny_slm(hidden: int, states: int) -> SpeechLanguageModel:
    """A small WavLM with random weights, for tests and `--arch tiny`."""
    from transformers import WavLMConfig, WavLMModel

    config = WavLMConfig(
        hidden_size=hidden,
        num_hidden_layers=states - 1,
        num_attention_heads=2,
        intermediate_size=hidden,
        conv_dim=(8, 8, 8),
        conv_kernel=(10, 8, 8),
        conv_stride=(5, 8, 8),
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
    )
    return SpeechLanguageModel(WavLMModel(config))
