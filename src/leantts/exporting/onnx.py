"""Exporting a model as the ONNX file and the voices file that `kokoro-onnx` loads."""

import json
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import onnxruntime
import torch
from onnx import helper
from torch import Tensor

from leantts.catalog.folder import require_new_file, require_unused, warn_of_lost_map
from leantts.catalog.resolve import open_model
from leantts.exporting.check import Speak, check_speech
from leantts.exporting.graph import speech_graph
from leantts.exporting.kokoro import vocabulary
from leantts.exporting.voices import fixed_voices, voice_pack
from leantts.models.styletts2.card import Model
from leantts.models.styletts2.support import STYLE_MODULES
from leantts.models.styletts2.voice import Voice
from leantts.store.atomic import atomic_file, atomic_folder
from leantts.synthesis.speaker import corrections_for, require_speech


def export_onnx(
    name: str | Path, out: Path, like: Path | None = None, voice: str | Path | None = None
) -> str:
    """Export the model `name`. Returns a report for the user.

    `out` is a new folder, or a new `.onnx` file beside which the voices are written.
    """
    is_file = out.suffix.lower() == ".onnx"
    graph = out if is_file else out / "model.onnx"
    voices = out.with_suffix(".voices.npz") if is_file else out / "voices.npz"
    if is_file:
        require_new_file(graph)
        require_new_file(voices)
    else:
        require_unused(out)
    model = open_model(name, STYLE_MODULES)
    warn_of_lost_map(model)
    require_speech(model.card)
    offered = fixed_voices(model, like, voice)
    if is_file:
        with atomic_file(graph) as graph_draft, atomic_file(voices) as voices_draft:
            finding = _write(model, offered, graph_draft, voices_draft)
    else:
        with atomic_folder(out) as draft:
            finding = _write(model, offered, draft / graph.name, draft / voices.name)
    return (
        f"Wrote {graph} and {voices}, with the voices: {', '.join(offered)}.\n"
        f"In onnxruntime its speech is {finding}."
    )


def _write(model: Model, offered: dict[str, Voice], graph: Path, voices: Path) -> str:
    """Write the files `graph` and `voices`, and return what `check_speech` finds of them."""
    card, network = model.card, model.network
    corrections, closing = corrections_for(card), card.current_habits() is None
    config = {"vocab": vocabulary(card), "base": card.base.model_dump(), **card.text.model_dump()}
    # kokoro-onnx looks for the symbols under this key.
    metadata = {"kokoro_config": json.dumps(config, ensure_ascii=False)}
    proto = speech_graph(network, corrections, closing_boundary=closing, voices=[*offered.values()])
    helper.set_model_props(proto, metadata)
    graph.write_bytes(proto.SerializeToString())
    del proto  # onnxruntime is about to load its own copy of the weights.
    # np.savez would take a voice called "file" for its own argument.
    with ZipFile(voices, "w", ZIP_DEFLATED) as archive:
        for name, voice in offered.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, voice_pack(voice).numpy())
    default = next(iter(offered))
    speak = _open(graph, voices, default)
    return check_speech(
        speak, card, network, offered[default], corrections, closing_boundary=closing
    )


def _open(graph: Path, voices: Path, voice: str) -> Speak:
    """Load the written files in onnxruntime, as a function that synthesises in `voice`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    onnxruntime.set_seed(0)
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    with np.load(voices) as packs:
        style = packs[voice][0]

    def speak(tokens: Tensor, speed: float) -> Tensor:
        speeds = np.array([speed], np.float32)
        inputs = {"input_ids": tokens[None].numpy(), "style": style, "speed": speeds}
        return torch.from_numpy(session.run(["waveform"], inputs)[0][0])

    return speak
