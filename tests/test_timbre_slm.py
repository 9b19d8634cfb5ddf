"""The SLM loss of `quick`: what it compares, and which runs have it."""

import json

import pytest
import torch
from stepping import gradient
from test_noise import speech, with_hiss, write
from tiny import hum, tiny_model
from tiny_phases import phases_on_corpus, recipe_of

import leantts
from leantts.audio.io import resample
from leantts.losses.timbre import slm_loss
from leantts.recipes.base import RecipeOptions
from leantts.recipes.registry import build_recipe
from leantts.recipes.source import SourceReader
from leantts.recipes.styletts2 import timbre_slm
from leantts.runtime.plan import Plan

FULL_BAND = torch.tensor([12000.0])
ON = {"weights.slm": 1}


def spectra(wave):
    """Stands in for an SLM, with one state and its frames of 20 ms."""
    return [torch.fft.rfft(wave.unfold(1, 480, 480) * torch.hann_window(480)).abs()]


def loss(generated, real, bandwidth=FULL_BAND):
    return slm_loss(spectra, generated[None], real[None], bandwidth).item()


def test_timing_may_be_two_frames_off_but_the_sound_may_not():
    real, other = (torch.from_numpy(hum(2, hz, 24000)) for hz in (150, 180))
    near, far = (loss(real.roll(frames * 480), real) for frames in (2, 5))
    assert near < 0.15 * far
    assert far < 0.5 * loss(other, real)


def test_bands_that_the_recording_lacks_do_not_count():
    wide = torch.randn(24000, generator=torch.Generator().manual_seed(0))
    narrow = torch.from_numpy(resample(resample(wide.numpy(), 24000, 8000), 8000, 24000))
    assert loss(wide, narrow, torch.tensor([4000.0])) < 0.02 * loss(wide, narrow)


def test_a_crop_of_digital_silence_does_not_count():
    generated = (1e-3 * torch.randn(1, 24000)).requires_grad_()
    slm_loss(spectra, generated, torch.zeros(1, 24000), FULL_BAND).sum().backward()
    assert (generated.grad == 0).all()


@pytest.fixture
def real_sized(monkeypatch, tmp_path):
    """Has the tiny base pass for a real one, and a tiny SLM's files for the download."""
    folder, encoder = tmp_path / "slm", timbre_slm.tiny_slm(8, 5).encoder
    # The published file lacks it too.
    del encoder.masked_spec_embed
    encoder.save_pretrained(folder)
    monkeypatch.setattr(timbre_slm, "is_toy", lambda _: False)
    monkeypatch.setattr(timbre_slm, "recogniser_folder", lambda: folder)


def go_offline(monkeypatch):
    def refuse():
        raise leantts.LeanTTSError("Cannot download it.")

    monkeypatch.setattr(timbre_slm, "recogniser_folder", refuse)


@pytest.mark.slow
@pytest.mark.usefixtures("real_sized")
@pytest.mark.parametrize(
    ("name", "language", "options", "expected"),
    [
        ("quick", "en-gb", {}, True),
        ("quick", "en-us", {"changes": {"weights.slm": 0}}, False),
        ("quick", "en-us", {"budget": 2 * 2**30}, False),
        ("quick", "de", {}, False),
        ("quick", "de", {"changes": ON}, True),
        ("voice", "en-us", {}, False),
    ],
)
def test_only_quick_in_english_has_it_unasked(recordings, name, language, options, expected):
    given = RecipeOptions(name, recordings, model=tiny_model(), language=language, **options)
    assert hasattr(build_recipe(given, SourceReader()).model, "slm") == expected


def timbre_phase(recordings, weight):
    recipe = recipe_of("quick", recordings, tiny_model(), **{"weights.slm": weight})
    return phases_on_corpus(recipe)[1]


@pytest.mark.slow
def test_its_gradient_reaches_the_decoder(recordings):
    plain, with_slm = (gradient(timbre_phase(recordings, weight), Plan(1)) for weight in (0, 1))
    assert (with_slm - plain).norm() > 0.01 * plain.norm()


@pytest.mark.slow
@pytest.mark.usefixtures("real_sized")
@pytest.mark.parametrize(("snr_db", "expected"), [(20, True), (10, False)])
def test_loud_noise_turns_it_off_with_a_warning(tmp_path, snr_db, expected, caplog):
    folder = write(tmp_path / "in", [with_hiss(each, snr_db) for each in speech("ljspeech", 2)])
    recipe = recipe_of("quick", folder, tiny_model())
    assert all(clip.original for clip in recipe.dataset.clips)
    assert hasattr(recipe.model, "slm") == expected
    assert ("misleads an SLM" in caplog.text) != expected


def last_losses(run):
    return json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["losses"]


@pytest.mark.slow
@pytest.mark.usefixtures("real_sized")
def test_a_run_with_it_continues_with_it_and_stores_none_of_it(recordings, tiny_base, tmp_path):
    options = {"base": tiny_base, "crop": 1}
    run = leantts.finetune(recordings, tmp_path / "run", steps=2, **options)
    leantts.finetune(recordings, run, steps=3, **options)
    assert json.loads((run / "summary.json").read_text())["resumed_from"] == [2]
    assert last_losses(run)["slm"] > 0
    assert not any(b"slm.encoder" in file.read_bytes() for file in run.rglob("*.safetensors"))


@pytest.mark.slow
@pytest.mark.usefixtures("real_sized")
def test_offline_a_run_warns_and_goes_without_and_so_does_an_older_one(
    recordings, tiny_base, tmp_path, monkeypatch, caplog
):
    options = {"base": tiny_base, "crop": 1}
    with monkeypatch.context() as patch:
        go_offline(patch)
        run = leantts.finetune(recordings, tmp_path / "run", steps=2, **options)
    assert "Cannot download it. So this run goes without" in caplog.text
    record = json.loads((run / "run.json").read_text())
    assert record["settings"].pop("weights") == {"slm": 0}
    (run / "run.json").write_text(json.dumps(record))
    leantts.finetune(recordings, run, steps=3, **options)
    assert "envelope" in last_losses(run)
    assert "slm" not in last_losses(run)
