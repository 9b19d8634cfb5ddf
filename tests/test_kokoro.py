"""The real Kokoro-82M, from the hub."""

import sys
from unittest.mock import MagicMock

import numpy as np
import onnxruntime
import pytest
import torch
from support import shared

import leantts
from leantts.adaptation.alignment import WarpAligner
from leantts.audio.mel import model_mel
from leantts.catalog.resolve import open_model
from leantts.catalog.voices import find_voice
from leantts.data.prepare import open_source
from leantts.evaluation.metrics import Transcriber, word_error_rate
from leantts.formats.styletts2 import kokoro
from leantts.formats.styletts2.kokoro_onnx import read_kokoro_onnx
from leantts.recipes.styletts2.initial_styles import starting_styles
from leantts.store.cache import download
from leantts.text.phonemes import phonemize
from leantts.text.symbols import SymbolTable

pytestmark = pytest.mark.slow
# The ONNX graph multiplies its output by this.
ONNX_GAIN = 1.5

# Kokoro-82M's sizes, as the kokoro package takes them.
PACKAGE_CONFIG = {
    "vocab": {},
    "n_token": 178,
    "hidden_dim": 512,
    "style_dim": 128,
    "n_layer": 3,
    "n_mels": 80,
    "max_dur": 50,
    "dropout": 0.2,
    "text_encoder_kernel_size": 5,
    "plbert": {"hidden_size": 768, "num_attention_heads": 12, "intermediate_size": 2048},
    "istftnet": {
        "upsample_initial_channel": 512,
        "upsample_rates": [10, 6],
        "upsample_kernel_sizes": [20, 12],
        "resblock_kernel_sizes": [3, 7, 11],
        "resblock_dilation_sizes": [[1, 3, 5]] * 3,
        "gen_istft_n_fft": 20,
        "gen_istft_hop_size": 5,
    },
}
# The package gives its instance norms a scale of 1 and a shift of 0, which Kokoro's files lack.
IDLE_IN_THE_PACKAGE = (".norm.weight", ".norm.bias")


@pytest.fixture(scope="module")
def model():
    return open_model("kokoro")


@pytest.fixture(scope="module")
def session():
    return onnxruntime.InferenceSession(download(kokoro.ONNX_REPO, "onnx/model.onnx"))


def tokens_of(model, text):
    ids = SymbolTable(model.card.symbols).encode(phonemize(text, "en-us", "misaki"))
    return torch.tensor([0, *ids, 0])


def log_mel_distance(a, b):
    return 4 * (model_mel(a) - model_mel(b)).abs().mean()


@torch.no_grad()
@pytest.mark.parametrize(
    ("text", "voice"),
    [
        ("The birch canoe slid on the smooth planks.", None),
        ("Is it really 42 miles from here?", "am_michael.bin"),
    ],
)
def test_the_import_agrees_with_onnxruntime(model, session, text, voice):
    tokens = tokens_of(model, text)
    style = find_voice(model, voice and shared(f"kokoro/{voice}")).style_for(len(tokens) - 2)
    inputs = {"input_ids": tokens[None], "style": style[None], "speed": torch.ones(1)}
    (theirs,) = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
    theirs = torch.from_numpy(theirs[0]) / ONNX_GAIN

    prosody = model.network.predict_prosody(tokens, style)
    ours = model.network.decode(prosody, style)

    assert ours.shape == theirs.shape
    # Samples cannot agree: the phase of the source's STFT is rounding noise where it is silent.
    assert log_mel_distance(ours, theirs) < 0.25
    assert log_mel_distance(model.network.decode(prosody, 0.7 * style), theirs) > 0.25


def test_it_is_converted_once(model, monkeypatch):
    monkeypatch.setattr(kokoro, "convert_kokoro", lambda *_: pytest.fail("converted again"))
    assert open_model("kokoro").card == model.card


@pytest.fixture
def package_model(tmp_path, monkeypatch):
    """The kokoro package's own model, with the weights that the ONNX graph names."""
    # Its text front end would bring spaCy, and its model has no use for that.
    monkeypatch.setitem(sys.modules, "misaki", MagicMock())
    from kokoro import KModel

    torch.save({}, tmp_path / "empty.pth")
    theirs = KModel("hexgrad/Kokoro-82M", PACKAGE_CONFIG, tmp_path / "empty.pth").eval()
    tensors = read_kokoro_onnx(download(kokoro.ONNX_REPO, "onnx/model.onnx"))
    missing, unexpected = theirs.load_state_dict(tensors, strict=False)
    assert not unexpected
    assert all(key.endswith(IDLE_IN_THE_PACKAGE) for key in missing)
    return theirs


@torch.no_grad()
@pytest.mark.filterwarnings("ignore:dropout option", "ignore:.*weight_norm")
def test_a_pytorch_file_of_the_kokoro_package_speaks_as_it_does_there(
    model, package_model, tmp_path
):
    modules = {
        name: {
            f"module.{key}": tensor
            for key, tensor in module.state_dict().items()
            if not key.endswith(IDLE_IN_THE_PACKAGE)
        }
        for name, module in package_model.named_children()
    }
    torch.save(modules, tmp_path / "kokoro-v1_0.pth")
    imported = open_model(tmp_path / "kokoro-v1_0.pth")
    assert imported.card == model.card
    torch.testing.assert_close(
        imported.network.state_dict(), model.network.state_dict(), atol=0, rtol=0
    )

    tokens = tokens_of(model, "Bring a lamp.")
    style = find_voice(model, None).style_for(len(tokens) - 2)
    torch.manual_seed(0)
    theirs, durations = package_model.forward_with_tokens(tokens[None], style[None])
    prosody = imported.network.predict_prosody(tokens, style)
    assert prosody.durations.tolist() == durations.tolist()
    assert log_mel_distance(imported.network.decode(prosody, style), theirs) < 0.25


def test_the_built_in_voice_is_understood_even_in_one_word():
    speaker, hear = leantts.load(), Transcriber("en-us")
    texts = ["Hello", "Please bring the green folder to the meeting on Thursday."]
    speeches = [speaker.say(text) for text in texts]
    assert word_error_rate(texts, [hear(s.samples, s.sample_rate) for s in speeches], "en-us") == 0
    assert len(speeches[0].samples) < 2 * 24000


def test_a_first_sentence_starts_with_a_short_chunk_that_ends_in_its_pause():
    first, rest = leantts.load().stream("When the rain had stopped, we walked down to the harbour.")
    assert 1 < len(first.samples) / 24000 < 2
    assert first.samples[-1200:].std() < 0.05 * first.samples.std()
    assert rest.samples.std() == pytest.approx(first.samples.std(), rel=0.3)


@torch.no_grad()
def test_alignment_finds_the_durations_of_another_voice(model):
    tokens = tokens_of(model, "A heavy rain fell, and the old bridge was closed for a week.")
    man = find_voice(model, shared("kokoro/am_michael.bin")).style_for(len(tokens))
    spoken = model.network.predict_prosody(tokens, man, speed=0.85)
    mel = model_mel(model.network.decode(spoken, man))[:, :-1]

    found, _ = WarpAligner(model, find_voice(model, None).style_for(1)).align(tokens, mel)

    frames_off = (found.cumsum(0) - spoken.durations.cumsum(0)).abs()
    assert np.median(frames_off) <= 1
    assert frames_off.float().mean() < 1.5


def test_a_low_voice_starts_from_a_mans_style_and_a_high_one_from_the_built_in(model):
    starts = starting_styles(model, open_source(shared("speech/multi")), None)
    built_in = find_voice(model, None).style_for(1)
    from_built_in = {name for name, style in starts.items() if torch.equal(style, built_in)}
    assert from_built_in == {"p225", "p228"}
    with torch.no_grad():
        pitch = model.network.predict_prosody(
            tokens_of(model, "How are you today?"), starts["p226"]
        ).pitch
    assert 80 < pitch[pitch > 50].median() < 160
