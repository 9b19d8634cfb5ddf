"""The frozen text model that reads descriptions."""

from collections.abc import Sequence
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor

from leantts.config import parse_path
from leantts.errors import LeanTTSError
from leantts.store.cache import download_folder, quiet_transformers

_FILES = ("config.json", "model.safetensors", "tokenizer*.json")
_BATCH = 16


class SentenceEncoder:
    """A BERT-style encoder from a hub id or a folder. It runs on the CPU."""

    def __init__(self, name: str) -> None:
        folder = parse_path(name)
        if not folder.is_dir():
            folder = download_folder(name, _FILES)
        import transformers

        cure = "It must be a BERT-style sentence encoder with safetensors weights."
        with quiet_transformers():
            try:
                self._tokenizer = transformers.AutoTokenizer.from_pretrained(
                    folder, trust_remote_code=False
                )
                loaded: Any = transformers.AutoModel.from_pretrained(
                    folder,
                    use_safetensors=True,
                    dtype=torch.float32,
                    trust_remote_code=False,
                    output_loading_info=True,
                )
            except (OSError, ValueError, TypeError, SafetensorError) as error:
                raise LeanTTSError(f"Cannot load {name} to read descriptions. {cure}") from error
        self._network, report = loaded
        config = self._network.config
        is_whole = all(key.startswith("pooler.") for key in report["missing_keys"])
        if not is_whole or config.is_encoder_decoder or self._tokenizer.pad_token is None:
            raise LeanTTSError(f"{name} cannot read descriptions. {cure}")
        self.width: int = 2 * config.hidden_size

    @torch.no_grad()
    def __call__(self, texts: Sequence[str], most_tokens: int) -> list[Tensor]:
        """The states of each text's first `most_tokens`, each of shape (tokens, width).

        They are the first layer's beside the last's, in which the words have run together.
        """
        # Texts of about one length go together, which saves padding.
        order, states = sorted(range(len(texts)), key=lambda index: len(texts[index])), {}
        for start in range(0, len(order), _BATCH):
            indices = order[start : start + _BATCH]
            inputs = self._tokenizer(
                # A command line may hold bytes that are no text.
                [texts[index].encode(errors="replace").decode() for index in indices],
                padding=True,
                truncation=True,
                max_length=most_tokens,
                return_tensors="pt",
            )
            layers = self._network(**inputs, output_hidden_states=True).hidden_states
            rows = torch.cat([layers[1], layers[-1]], dim=-1)
            for index, row, mask in zip(indices, rows, inputs["attention_mask"], strict=True):
                states[index] = row[mask.bool()]
        return [states[index] for index in range(len(texts))]
