"""Post-filters: what they do, how they are fitted, and that runs, folders and exports keep them."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from tiny import SIZES, hum, tiny_model

import leantts
from leantts.adaptation import post_filter
from leantts.adaptation.post_filter import Rendition, fit_post_filter
from leantts.catalog.folder import read_model, save_model
from leantts.catalog.voices import find_voice
from leantts.models.styletts2.post_filter import (
    BANDS,
    apply_post_filter,
    band_levels,
    filter_inputs,
    filter_shape,
)
from leantts.recipes.styletts2 import post_filters

STORED = Path(__file__).parent / "fixtures" / "post-filter-v4"


def steady(decibels):
    """A post-filter that only changes the level."""
    matrix = torch.zeros(filter_shape(SIZES))
    matrix[:, -1] = decibels * np.log(10) / 10
    return matrix


def filtered_model():
    return replace(tiny_model(), post_filters={"other": steady(-20)})


def level(samples):
    return 10 * np.log10(np.mean(samples**2))


def test_zeros_change_nothing_and_silence_is_never_amplified():
    wave, features = torch.from_numpy(hum(1, 150, 24000))[None], torch.randn(1, 8, 80)
    torch.testing.assert_close(apply_post_filter(wave, features, steady(0)), wave)
    louder = apply_post_filter(wave, features, steady(20))
    assert louder.std() / wave.std() == pytest.approx(10, rel=0.01)
    torch.testing.assert_close(apply_post_filter(wave / 1e4, features, steady(20)), wave / 1e4)


def filtered_noise(seed):
    """Noise, features that change every 20 frames, and the noise with a formant that they move."""
    torch.manual_seed(seed)
    wave, features = 0.05 * torch.randn(1, 300 * 4000), torch.randn(1, 8, 200)
    features, truth = features.repeat_interleave(20, dim=2), steady(-6)
    truth[:, 0] = 1.5 * torch.exp(-(((torch.arange(BANDS) - 30) / 6) ** 2))
    return wave, features, apply_post_filter(wave, features, truth)


@pytest.mark.slow
def test_a_fitted_filter_predicts_the_envelope_of_audio_that_it_has_not_seen():
    wave, features, recorded = filtered_noise(0)
    inputs = filter_inputs(features, band_levels(wave))[0].T
    rendition = Rendition(inputs, band_levels(recorded)[0].T, torch.ones(len(inputs)), 68)
    matrix = fit_post_filter([rendition])

    wave, features, recorded = filtered_noise(1)
    before, after = (
        band_levels(recorded) - band_levels(each)
        for each in (wave, apply_post_filter(wave, features, matrix))
    )
    assert after[0, 30].std() < 0.15 * before[0, 30].std()
    # The bands that the recording lacks follow those below them.
    assert after[0, 70:78].mean().abs() < 0.1 * before[0, 70:78].mean().abs()


@pytest.mark.slow
def test_with_much_speech_a_ripple_across_few_bands_comes_out_at_its_full_depth(monkeypatch):
    monkeypatch.setattr(post_filter, "_SECONDS", (10, 20))
    wave, features, _ = filtered_noise(0)
    ripple, truth = torch.cos(torch.arange(BANDS) * torch.pi / 2), steady(0)
    truth[:, -1] = 0.5 * ripple
    levels, recorded = band_levels(wave), band_levels(apply_post_filter(wave, features, truth))
    inputs = filter_inputs(features, levels)[0].T
    matrix = fit_post_filter([Rendition(inputs, recorded[0].T, torch.ones(len(inputs)), BANDS)])
    filtered = band_levels(apply_post_filter(wave, features, matrix))
    ours, theirs = ((each - levels)[0, 40:].mean(1) @ ripple[40:] for each in (filtered, recorded))
    assert ours / theirs == pytest.approx(1, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "echo"), [(0.03, 0.0), (0.0, 0.7)])
def test_a_filter_learns_neither_the_noise_nor_the_room_that_it_is_told_of(
    noise, echo, monkeypatch
):
    # Shrinkage, and the gain that makes up for it, would blur the comparison.
    monkeypatch.setattr(post_filter, "_RIDGE", 1)
    monkeypatch.setattr(post_filter, "_GAIN", 1)
    monkeypatch.setattr(post_filter, "_GAIN_IN_NOISE", 0)
    # This speech follows from its features exactly.
    monkeypatch.setattr(post_filter, "_SPEECH_DEVIATION", 0.1)
    wave, features, spoken = filtered_noise(0)
    hiss = noise * torch.randn(2, wave.shape[1])
    recorded = (1 - echo) ** 0.5 * spoken + echo**0.5 * spoken.roll(8 * 300) + hiss[:1]
    inputs = filter_inputs(features, band_levels(wave))[0].T
    plain = Rendition(inputs, band_levels(recorded)[0].T, torch.ones(len(inputs)), 68)
    decay = torch.tensor([1 - echo, *[0] * 7, echo])
    told = replace(plain, noise=band_levels(hiss)[1].mean(1).exp(), decay=decay)
    misled, informed = (
        band_levels(apply_post_filter(wave, features, fit_post_filter([each])))
        - band_levels(spoken)
        for each in (plain, told)
    )
    assert informed[0, 25:36].abs().mean() < 0.5 * misled[0, 25:36].abs().mean()


def errors_in_noise(above):
    """The plain and the estimated errors of an unbiased prediction that far `above` the noise."""
    torch.manual_seed(0)
    levels = torch.full((20000, 1), above).double()
    told = Rendition(levels, levels, levels, 1, noise=torch.ones(1), decay=torch.ones(1))
    speech = levels + post_filter._SPEECH_DEVIATION * torch.randn_like(levels)
    fluctuation = post_filter._RECORDING_DEVIATION * torch.randn_like(levels)
    excess = told.in_environment(speech) + fluctuation - told.in_environment(levels)
    return excess, told.speech_error(levels, excess)


@pytest.mark.parametrize("above", [-2, 0])
def test_speech_of_which_only_the_peaks_show_above_the_noise_is_not_overestimated(above):
    plain, estimated = errors_in_noise(above)
    assert plain.mean() > 0.08
    assert estimated.mean() == pytest.approx(0, abs=0.02)


def test_a_censored_fit_to_speech_near_the_noise_is_less_biased_than_a_plain_one(monkeypatch):
    torch.manual_seed(0)
    levels = torch.full((4000, BANDS), -1.0) + 0.1 * torch.randn(4000, BANDS)
    inputs = torch.cat([levels, torch.ones(4000, 1)], dim=1)
    told = Rendition(inputs, levels, torch.ones(4000), BANDS, torch.ones(BANDS), torch.ones(1))
    # Smooth in frequency and time, or the cepstra and the realignment would take it away.
    scatter, fluctuation = torch.randn(2, 200, 8).repeat_interleave(20, 1).repeat_interleave(10, 2)
    recorded = told.in_environment(levels + post_filter._SPEECH_DEVIATION * scatter)
    recorded = recorded + post_filter._RECORDING_DEVIATION * fluctuation
    told = replace(told, recorded=recorded)
    censored = (inputs @ fit_post_filter([told]).T).mean()
    monkeypatch.setattr(Rendition, "speech_error", lambda self, levels, excess: excess)
    plain = (inputs @ fit_post_filter([told]).T).mean()
    assert censored.abs() < 0.5 * plain


def test_audible_speech_counts_in_full_and_hidden_speech_not_at_all():
    plain, estimated = errors_in_noise(8)
    assert (estimated - plain).abs().mean() < 0.01
    assert errors_in_noise(-8)[1].abs().mean() < 0.01


@pytest.mark.parametrize("decay", [[1.0], [0.5, 0.3, 0.2]])
def test_noise_raises_the_varying_gain_of_only_the_bands_that_it_covers(decay, monkeypatch):
    wave, features, spoken = filtered_noise(0)
    inputs, noise = filter_inputs(features, band_levels(wave))[0].T[:400], torch.zeros(BANDS)
    noise[30:] = inputs[:, -1 - BANDS : -1].mean(0).exp()[30:]
    told = Rendition(inputs, inputs, torch.ones(400), BANDS, noise, torch.tensor(decay))
    told = replace(told, recorded=told.in_environment(band_levels(spoken)[0].T[:400]))
    raised = fit_post_filter([told])[:, 0]
    monkeypatch.setattr(post_filter, "_GAIN_IN_NOISE", 0)
    ratio = raised / fit_post_filter([told])[:, 0]
    assert ratio[25:30].tolist() == pytest.approx([1] * 5, abs=1e-4)
    assert ratio[30:35].tolist() == pytest.approx([1 + 0.5 / 1.15] * 5, abs=0.03)


def test_only_its_own_voice_is_filtered_and_a_blend_gets_its_share():
    model = filtered_model()
    # Or it would clip, and be turned down.
    model.network.decoder.vocoder.output.bias.data[:11] -= 3
    filtered = leantts.Speaker(model, torch.device("cpu"))
    plain = leantts.Speaker(replace(model, post_filters={}), torch.device("cpu"))
    for voice, change in (("plain", 0), ("other", -20), ("other:1,plain:3", -5)):
        before, after = (each.say("Good day.", voice=voice).samples for each in (plain, filtered))
        assert level(after) - level(before) == pytest.approx(change, abs=0.5)


def test_a_stored_model_of_version_4_and_a_voice_file_of_version_1_open_whole():
    model = read_model(STORED)
    assert model.card.version == 4
    assert torch.equal(find_voice(model, "other").post_filter, steady(-20))
    saved = find_voice(model, STORED / "blend.voice")
    torch.testing.assert_close(saved.post_filter, steady(-10))
    assert saved.style_for(9).tolist() == pytest.approx([-0.2, 0.3] * 4)


def test_only_a_model_with_filters_has_the_new_version_and_it_needs_them(tmp_path):
    save_model(replace(read_model(STORED), post_filters={}), tmp_path / "plain")
    card = json.loads((tmp_path / "plain" / "model.json").read_text())
    assert (card["version"], "post_filters" in card) == (1, False)
    shutil.copytree(STORED, tmp_path / "copy", ignore=shutil.ignore_patterns("post_filters.*"))
    with pytest.raises(leantts.LeanTTSError, match=r"post_filters\.safetensors is missing"):
        read_model(tmp_path / "copy")


@pytest.mark.slow
def test_a_run_that_is_stopped_while_it_fits_them_is_completed_by_the_same_command(
    recordings, tiny_base, tmp_path, monkeypatch
):
    def tune():
        return leantts.finetune(recordings, tmp_path / "run", base=tiny_base, steps=12)

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(post_filters, "_LEAST_SECONDS", 1)
    with monkeypatch.context() as patch:
        patch.setattr(post_filters, "fit_post_filter", interrupt)
        with pytest.raises(KeyboardInterrupt):
            tune()
    before = read_model(tmp_path / "run" / "model")
    assert not before.post_filters
    after = read_model(tune() / "model")
    assert list(after.post_filters) == ["ann", "bob"]
    assert (after.fingerprint(), after.card.voices) == (before.fingerprint(), before.card.voices)
    # They suit only those weights.
    further = leantts.finetune(recordings, tmp_path / "further", base=tmp_path / "run", steps=2)
    assert not read_model(further / "last").post_filters


@pytest.mark.slow
def test_the_onnx_graph_filters_the_voices_that_have_a_filter(tmp_path):
    out = leantts.export(STORED, tmp_path / "out", voice=STORED / "blend.voice")
    packs = np.load(out / "voices.npz")
    assert list(packs) == ["blend", "plain", "other"]

    def level_of(style):
        onnxruntime.set_seed(0)
        inputs = {"input_ids": [[0, 50, 60, 70, 80, 0]], "style": style, "speed": np.ones(1, "f4")}
        return level(onnxruntime.InferenceSession(out / "model.onnx").run(["waveform"], inputs)[0])

    for name, change in (("blend", -10), ("plain", 0), ("other", -20)):
        unknown = packs[name][0] + np.float32(0.003)
        assert level_of(packs[name][0]) - level_of(unknown) == pytest.approx(change, abs=1)
