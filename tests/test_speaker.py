"""Loading models and voices, and speaking with them."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny import tiny_kokoro, tiny_model

import leantts
from leantts.catalog import resolve
from leantts.catalog.voices import find_voice
from leantts.store.documents import read_document
from leantts.training.run import RunRecord

RUN_V1 = Path(__file__).parent / "fixtures" / "run-v1"


@pytest.fixture(scope="module")
def speaker(tiny_base):
    return leantts.load(tiny_base)


@pytest.fixture
def copy(tiny_base, tmp_path):
    return shutil.copytree(tiny_base, tmp_path / "model")


def test_a_run_and_its_model_in_format_1_open_and_sound_as_they_did():
    assert read_document(RUN_V1 / "run.json", RunRecord).recipe == "quick"
    speech = leantts.load(RUN_V1).say("jˈɛs.", phonemes=True, voice="bob")
    stored = np.load(RUN_V1.parent / "run-v1-loudness.npy")
    np.testing.assert_allclose(speech.samples.reshape(-1, 600).std(1), stored, rtol=0.02)


def test_the_stream_is_the_speech_a_sentence_at_a_time_without_clicks(speaker):
    text = "It rains. We stay inside! Why not?"
    chunks = [chunk.samples for chunk in speaker.stream(text)]
    assert len(chunks) == 3
    assert all(chunk[0] == chunk[-1] == 0 for chunk in chunks)
    assert np.array_equal(np.concatenate(chunks), speaker.say(text).samples)


def test_a_sentence_longer_than_the_model_takes_is_spoken_whole(speaker):
    one, many = (len(speaker.say("wˈʌn tˈu " * n, phonemes=True).samples) for n in (1, 40))
    assert many > 30 * one


def test_speed_and_seed_take_effect(speaker):
    plain = speaker.say("Good morning.").samples
    assert len(speaker.say("Good morning.", speed=0.5).samples) > 1.5 * len(plain)
    assert not np.array_equal(speaker.say("Good morning.", seed=1).samples, plain)


def test_symbols_that_the_model_lacks_are_reported(speaker, caplog):
    speaker.say("hˈɛʘlO", phonemes=True)
    assert "ʘ" in caplog.text


def test_a_blend_is_the_weighted_mean():
    model = tiny_model()
    plain, other = (find_voice(model, name).style_for(5) for name in model.card.voices)
    blend = find_voice(model, "plain:3, other").style_for(5)
    torch.testing.assert_close(blend, 0.75 * plain + 0.25 * other)


def test_kokoro_voice_files_give_a_row_for_each_length(tmp_path):
    model = tiny_kokoro()
    styles = torch.randn(510, 1, 256)
    styles.numpy().tofile(tmp_path / "voice.bin")
    torch.save(styles, tmp_path / "voice.pt")
    for name in ("voice.bin", "voice.pt"):
        assert torch.equal(find_voice(model, tmp_path / name).style_for(7), styles[6, 0])
    with pytest.raises(leantts.LeanTTSError, match="descends from tiny"):
        find_voice(tiny_model(), tmp_path / "voice.pt")
    torch.save(torch.randn(1, 256), tmp_path / "libritts.pt")
    with pytest.raises(leantts.LeanTTSError, match="not a Kokoro voice"):
        find_voice(model, tmp_path / "libritts.pt")


def test_a_voice_is_chosen_by_name_in_an_archive_of_many(tmp_path):
    model, path = tiny_kokoro(), tmp_path / "voices-v1.0.bin"
    with path.open("wb") as file:
        np.savez(file, af_a=np.ones((510, 1, 256), "f4"), af_b=np.zeros((510, 1, 256), "f4"), c=[1])
    assert find_voice(model, f"{path}:af_a").style_for(7).tolist() == [1] * 256
    assert find_voice(model, f"{path}:af_a:1,{path}:af_b:3").style_for(7).tolist() == [0.25] * 256
    for wanted in (path, f"{path}:af_c"):
        with pytest.raises(
            leantts.LeanTTSError, match=r"af_a, af_b, c\. Choose one, as in .*:af_a"
        ):
            find_voice(model, wanted)
    with pytest.raises(leantts.LeanTTSError, match="not a Kokoro voice"):
        find_voice(model, f"{path}:c")


def test_a_kokoro_voice_name_is_fetched_from_the_hub(tmp_path, monkeypatch):
    np.full((510, 1, 256), 0.5, np.float32).tofile(tmp_path / "af_heart.bin")
    files = {"voices/af_heart.bin": tmp_path / "af_heart.bin"}
    monkeypatch.setattr("leantts.catalog.voices.download", lambda _, name: files[name])
    model = tiny_kokoro()
    assert find_voice(model, "af_heart").style_for(1).tolist() == [0.5] * 256


def test_a_model_folder_on_the_hub_loads_by_its_id(tiny_base, monkeypatch):
    monkeypatch.setattr(resolve, "download", lambda _, name: tiny_base / name)
    assert leantts.load("someone/voice").voices == ("plain", "other")


def test_pickled_code_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"net": Trap()}, tmp_path / "model.pth")
    with pytest.raises(leantts.LeanTTSError, match="pickled code"):
        leantts.load(tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()


def test_a_newer_format_asks_for_an_upgrade(copy):
    card = json.loads((copy / "model.json").read_text(encoding="utf-8"))
    (copy / "model.json").write_text(json.dumps({**card, "version": 99}))
    with pytest.raises(leantts.LeanTTSError, match="Upgrade leantts"):
        leantts.load(copy)


def test_a_missing_weight_is_an_error(copy):
    weights = {key: tensor.clone() for key, tensor in load_file(copy / "model.safetensors").items()}
    del weights["bert_encoder.bias"]
    save_file(weights, copy / "model.safetensors")
    with pytest.raises(leantts.LeanTTSError, match=r"lacks bert_encoder\.bias"):
        leantts.load(copy)


@pytest.mark.parametrize("name", ["model.json", "model.safetensors"])
def test_a_truncated_file_is_named(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:200])
    with pytest.raises(leantts.LeanTTSError, match=f"{name} is .*damaged"):
        leantts.load(copy)


@pytest.mark.slow
def test_a_cpu_keeps_no_kernel_for_each_sentences_length(tiny_base):
    """oneDNN's own log tells of its cache, in a new process as it is sized only once."""
    script = (
        "import sys, leantts\n"
        "speaker = leantts.load(sys.argv[1], device='cpu')\n"
        "for _ in range(2): speaker.say('həlˈO ðˈɛɹ', phonemes=True)"
    )
    env = {key: value for key, value in os.environ.items() if "CACHE_CAPACITY" not in key}
    env["ONEDNN_VERBOSE"] = "profile_create"
    log = subprocess.check_output([sys.executable, "-c", script, tiny_base], env=env, text=True)
    if "cache_miss" not in log:
        pytest.skip("This build of torch does not use oneDNN here.")
    kernels = re.findall(r"create:(\w+),cpu,(?:de)?convolution,(.*),[\d.e-]+$", log, re.MULTILINE)
    assert {result for result, _ in kernels} == {"cache_miss"}
    assert min(Counter(shape for _, shape in kernels).values()) >= 2
