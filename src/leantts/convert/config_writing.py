"""Configs with which yl4579/StyleTTS2 builds a model of given sizes, and trains it on."""

import copy
from collections.abc import Mapping
from typing import Any

from leantts.config import Settings
from leantts.convert import original_config as keys
from leantts.models.styletts2.architecture import Architecture
from leantts.models.styletts2.support_sizes import MEL_BANDS, SupportSizes

# The original's scripts need every key. The values are those of its fine-tuning recipe, and of
# its LJSpeech recipe where only the two stages read one.
_TRAINING: dict[str, Any] = {
    "save_freq": 5,
    "log_interval": 10,
    "device": "cuda",
    "epochs": 50,
    "epochs_1st": 200,
    "epochs_2nd": 100,
    "batch_size": 8,
    "max_len": 400,
    "load_only_params": True,
    "F0_path": "Utils/JDC/bst.t7",
    "ASR_config": "Utils/ASR/config.yml",
    "ASR_path": "Utils/ASR/epoch_00080.pth",
    "PLBERT_dir": "Utils/PLBERT/",
    "data_params": {
        "train_data": "Data/train_list.txt",
        "val_data": "Data/val_list.txt",
        "root_path": "",
        "OOD_data": "Data/OOD_texts.txt",
        "min_length": 50,
    },
    "model_params": {
        "slm": {"model": "microsoft/wavlm-base-plus", "sr": 16000},
        "diffusion": {
            "embedding_mask_proba": 0.1,
            "dist": {"estimate_sigma_data": True, "mean": -3.0, "std": 1.0},
        },
    },
    "loss_params": {
        "lambda_mel": 5.0,
        "lambda_ce": 20.0,
        **{
            f"lambda_{loss}": 1.0
            for loss in ("gen", "slm", "mono", "s2s", "F0", "norm", "dur", "sty", "diff")
        },
        "TMA_epoch": 50,
        "diff_epoch": 10,
        "joint_epoch": 30,
    },
    "optimizer_params": {"lr": 1e-4, "bert_lr": 1e-5, "ft_lr": 1e-4},
    "slmadv_params": {
        "min_len": 400,
        "max_len": 500,
        "batch_percentage": 0.5,
        "iter": 10,
        "thresh": 5,
        "scale": 0.01,
        "sig": 1.5,
    },
}


def _put(config: dict[str, Any], path: str, value: object) -> None:
    *sections, key = path.split(".")
    for section in sections:
        config = config.setdefault(section, {})
    config[key] = value


def _describe(config: dict[str, Any], sizes: Settings, names: Mapping[str, str]) -> dict[str, Any]:
    values = sizes.model_dump(mode="json")
    for ours, theirs in names.items():
        _put(config, f"model_params.{theirs}", values[ours])
    return config


def main_config(
    architecture: Architecture, sizes: SupportSizes, sigma_data: float
) -> dict[str, Any]:
    """All but the keys that say where the checkpoint is and where training writes."""
    config, decoder = copy.deepcopy(_TRAINING), architecture.decoder
    _describe(config, architecture, keys.ARCHITECTURE_KEYS)
    _describe(config, decoder, keys.DECODER_KEYS)
    _describe(config, sizes, keys.SUPPORT_KEYS)
    others = {
        "model_params.max_conv_dim": sizes.style_max_channels,
        keys.DILATIONS_KEY: [list(decoder.dilations) for _ in decoder.kernels],
        keys.SIGMA_DATA_KEY: sigma_data,
    }
    for path, value in (keys.FIXED_VALUES | others).items():
        _put(config, path, value)
    return config


def aligner_config(architecture: Architecture, sizes: SupportSizes) -> dict[str, Any]:
    given = {"input_dim": MEL_BANDS, "n_token": architecture.symbols}
    return _describe({"model_params": given}, sizes, keys.ALIGNER_KEYS)


def bert_config(architecture: Architecture) -> dict[str, Any]:
    given = {"vocab_size": architecture.symbols}
    return _describe({"model_params": given}, architecture.bert, keys.BERT_KEYS)
