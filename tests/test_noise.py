"""Measuring and denoising recordings, and leaving out other speakers."""

import json
import logging
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
from support import shared
from tiny import hum, tiny_model

from leantts.adaptation.post_filter import Rendition
from leantts.audio import spectra
from leantts.audio.denoise import denoise
from leantts.audio.environment import Environment
from leantts.audio.io import read_audio, resample
from leantts.audio.quality import measure
from leantts.data.dataset import read_index
from leantts.data.denoising import apply_denoising
from leantts.data.features import Features
from leantts.data.prepare import Cleaning, open_source, prepare
from leantts.errors import LeanTTSError
from leantts.recipes.corpus import Corpus
from leantts.recipes.source import SourceReader
from leantts.recipes.styletts2.model import TrainableStyleTTS2
from leantts.recipes.styletts2.quick import QuickConfig, QuickSample, TimbrePhase
from leantts.recipes.styletts2.warp import WarpExtractor

RATE = 16000


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("LEANTTS_CACHE", str(tmp_path / "cache"))
    caplog.set_level(logging.INFO, "leantts")


def speech(speaker, count=1):
    """Some of a speaker's recordings: a folder of shared/speech, or a speaker of its `multi`."""
    folder, pattern = ("multi", f"{speaker}*") if speaker[0] == "p" else (speaker, "*")
    files = sorted(shared(f"speech/{folder}").rglob(f"{pattern}.flac"))[2 : 2 + count]
    return [resample(*read_audio(file), RATE) for file in files]


def with_hiss(samples, snr_db=15):
    hiss = np.random.default_rng(0).normal(size=len(samples)).astype(np.float32)
    return samples + hiss * samples.std() * 10 ** (-snr_db / 20)


def in_room(samples, seconds):
    times = np.arange(round(seconds * RATE)) / RATE
    response = np.random.default_rng(0).normal(size=len(times)) * 10 ** (-3 * times / seconds)
    size = 2 * len(samples)
    wet = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(response, size))[: len(samples)]
    return (0.5 * wet / np.abs(wet).max()).astype(np.float32)


def error_db(samples, clean):
    return 10 * np.log10(np.var(samples - clean) / np.var(clean))


def write(folder, waves):
    folder.mkdir(exist_ok=True)
    for number, wave in enumerate(waves):
        soundfile.write(folder / f"{number}.wav", wave, RATE)
    lines = (f"{n}.wav|Clip {n}{' la' * (len(w) // 3000)}.\n" for n, w in enumerate(waves))
    (folder / "list.txt").write_text("".join(lines))
    return folder


def numbers(clips):
    return [int(clip.text.split()[1]) for clip in clips]


def run_of(dataset, read_clips=None):
    """What a `SourceReader` needs of the record of a run on `dataset`."""
    ids = tuple(clip.id for clip in dataset.clips)
    clips = {"clip_order": ids, "training_clips": ids[1:], "validation_clips": ids[:1]}
    return SimpleNamespace(reading=3, read_clips=read_clips, **clips)


@pytest.fixture
def noisy(tmp_path):
    """Two noisy clips, then a clean one."""
    first, second, third = speech("ljspeech", 3)
    return write(tmp_path / "noisy", [with_hiss(first[: 4 * RATE]), with_hiss(second), third])


@pytest.mark.parametrize("rate", [8000, 22050, 44100])
def test_the_inverse_transform_gives_the_samples_back(rate):
    samples = hum(0.3, 150, rate)[:-7]
    restored = spectra.istft(spectra.stft(samples, rate), rate, len(samples))
    np.testing.assert_allclose(restored, samples, atol=1e-5)


@pytest.mark.parametrize("snr_db", [10, 20])
def test_noise_is_measured_even_between_stretches_of_digital_silence(snr_db):
    [clean] = speech("ws")
    quality = measure(np.pad(with_hiss(clean, snr_db), RATE // 2), RATE)
    assert quality.snr_db == pytest.approx(snr_db, abs=1.5)


def test_reverberation_clipping_and_bandwidth_are_measured():
    [clean] = speech("ws")
    assert measure(clean, RATE).reverberation_seconds < 0.27
    assert measure(in_room(clean, 0.5), RATE).reverberation_seconds == pytest.approx(0.5, abs=0.15)
    assert measure((10 * clean).clip(-1, 1), RATE).clipped > 0.01 > measure(clean, RATE).clipped
    narrow = resample(resample(clean, RATE, 8000), 8000, RATE)
    assert measure(narrow, RATE).bandwidth_hz == pytest.approx(4000, abs=200)


def test_denoising_brings_speech_nearer_to_the_clean_and_quietens_its_pauses():
    clean = np.pad(speech("ws")[0], RATE // 2)
    noisy = with_hiss(clean)
    assert measure(noisy, RATE).excess > 0
    denoised = denoise(noisy, RATE)
    assert (denoised.dtype, denoised.shape) == (np.float32, noisy.shape)
    assert error_db(denoised, clean) < error_db(noisy, clean) - 4
    assert denoised[: RATE // 4].std() < noisy[: RATE // 4].std() / 10


def test_denoising_shortens_reverberation():
    wet = in_room(speech("ws")[0], 0.5)
    before, after = (measure(each, RATE) for each in (wet, denoise(wet, RATE)))
    assert after.reverberation_seconds < before.reverberation_seconds - 0.05


def near_in_room(samples):
    wet = in_room(samples, 0.6)
    return samples + wet * samples.std() / wet.std()


@pytest.mark.parametrize("degrade", [with_hiss, near_in_room])
def test_clean_speech_in_a_recordings_environment_measures_as_the_recording_does(degrade):
    (clean,) = speech("ws")
    clean, recorded = (resample(each, RATE, 24000) for each in (clean, degrade(clean)))
    seconds = measure(recorded, 24000).reverberation_seconds or 0
    environment = Environment.of(recorded, recorded, seconds, seed=0)
    simulated = environment.around(torch.from_numpy(clean)).numpy()
    dry, real, ours = (measure(each, 24000) for each in (clean, recorded, simulated))
    key = "snr_db" if degrade is with_hiss else "reverberation_seconds"
    dry, real, ours = (getattr(each, key) for each in (dry, real, ours))
    assert abs(ours - real) < 0.25 * abs(dry - real)


def test_a_moment_of_sound_has_no_environment():
    moment = np.pad(hum(0.02, 150, 24000), 4800)
    assert Environment.of(moment, moment, 0, seed=0) is None


def features_of(folder, waves):
    prepare(write(folder / "in", waves), folder / "data", listen=False)
    dataset = read_index(folder / "data")
    extractor = WarpExtractor(tiny_model(), torch.zeros(8), dataset)
    clips = sorted(dataset.clips, key=lambda clip: clip.text)
    return [Features.read(extractor.features_file(clip)) for clip in clips]


@pytest.mark.slow
def test_a_denoised_clips_features_have_its_recording_in_step_and_at_the_same_level(tmp_path):
    clean, other = (each[: 4 * RATE] for each in speech("ljspeech", 2))
    gated = with_hiss(np.pad(clean, RATE // 4))
    gated[2 * RATE : 5 * RATE // 2] = 0
    denoised, untouched = features_of(tmp_path, [gated, other])
    assert untouched.environment is None
    recording, noise = denoised.environment.recording, denoised.environment.noise
    # They differ by what the denoiser took, which is most of the noise.
    assert 0.5 * noise.std() < (recording - denoised.wave).std() < noise.std()
    # Neither the margins nor the gate's silence lack the noise.
    assert recording.unfold(0, 2400, 600).std(1).min() / noise.std() == pytest.approx(1, abs=0.1)


@pytest.mark.slow
def test_a_hum_is_not_taken_for_the_voice_in_a_pause(tmp_path):
    clean = speech("ws")[0][: 2 * RATE]
    paused = np.concatenate([clean, np.zeros(RATE, np.float32), clean])
    phase = 2 * np.pi * 60 * np.arange(len(paused)) / RATE
    mains = sum(np.sin(k * phase) / k for k in range(1, 20))
    (clip,) = features_of(tmp_path, [paused + 0.15 * clean.std() * mains])
    assert clip.pitch.any()
    assert not ((clip.pitch - 60).abs() < 3).any()


@pytest.mark.slow
def test_a_clip_too_short_to_tell_its_room_gets_the_speakers(tmp_path):
    first, second, third = (in_room(each, 0.6) for each in speech("ljspeech", 3))
    clips = features_of(tmp_path, [first[: 5 * RATE], second[: 5 * RATE], third[:RATE]])
    assert min(len(clip.environment.response) for clip in clips) > 0.35 * 24000


@pytest.mark.slow
def test_speech_that_matches_under_the_noise_costs_no_loss_and_needs_no_filter(tmp_path):
    (clip,) = features_of(tmp_path, [with_hiss(speech("ljspeech")[0][: 3 * RATE], 10)])
    environment = clip.environment
    model = TrainableStyleTTS2(tiny_model(), ["a"], {"a": torch.zeros(8)})
    # Speech that the denoised wave is far from, and that the recording holds exactly.
    spoken = 0.1 * clip.wave.flip(0)
    clip = replace(clip, environment=replace(environment, recording=environment.around(spoken)))
    model.network.decoder.render = lambda *_: (spoken[None], torch.zeros(1, 8, 2 * clip.frames))
    phase = TimbrePhase(model, QuickConfig(crop=5), Corpus(), 0, clip, None)
    told, misled = (
        sum(phase.sample_losses([QuickSample(each, 0, 0)]).values()).item()
        for each in (clip, replace(clip, environment=None))
    )
    assert told < 1e-4 < 0.5 < misled
    rendition = Rendition.of(clip, model.network, torch.zeros(8))
    expected = rendition.in_environment(rendition.inputs[:, -81:-1])
    assert (rendition.recorded - expected)[:, :60].mean().abs() < 0.1


def test_clean_speech_and_what_is_no_speech_are_within_the_limits():
    [clean] = speech("ljspeech")
    for samples in (clean, hum(2, 120, RATE), np.zeros(2 * RATE, np.float32), clean[:10]):
        assert (measure(samples, RATE).excess or 0) <= 0
        forced = denoise(samples, RATE)
        assert forced.shape == samples.shape
        assert np.isfinite(forced).all()


@pytest.mark.slow
def test_auto_denoises_only_the_noisy_clips_and_says_so(noisy, tmp_path, caplog):
    before = {path: path.read_bytes() for path in noisy.iterdir()}
    prepare(noisy, tmp_path / "out", listen=False)
    clips = read_index(tmp_path / "out").clips
    for number, clip in enumerate(clips):
        given = read_audio(noisy / f"{number}.wav")[0]
        np.testing.assert_array_equal(read_audio(clip.recording)[0], given)
        assert np.array_equal(read_audio(clip.audio)[0], given) == (number == 2)
    assert {path: path.read_bytes() for path in noisy.iterdir()} == before
    assert "noise 15 dB below the speech" in caplog.text
    assert "no clipping, bandwidth 8.0 kHz" in caplog.text
    assert "2 of 3 clips are denoised" in caplog.text
    assert [clip.id for clip in SourceReader().read(noisy, None).clips] == [c.id for c in clips]


@pytest.mark.slow
def test_preparing_with_another_mode_keeps_corrections_and_no_stale_audio(noisy, tmp_path, caplog):
    out = tmp_path / "out"
    prepare(noisy, out, listen=False, denoise="on")
    first = read_index(out).clips[0]
    (out / "review.txt").write_text(f"audio/{first.original.name}|Other words.\n")
    assert len(list(out.glob("audio/*"))) == 6
    prepare(noisy, out, listen=False, denoise="off")
    assert len(list(out.glob("audio/*"))) == 3
    assert "Removed" not in caplog.text
    assert "will learn their noise" in caplog.text
    # A run's `auto` takes the dataset as it was prepared.
    clips = SourceReader().read(out, None).clips
    assert (clips[0].text, clips[0].audio) == ("Other words.", first.original)
    assert all(clip.original for clip in SourceReader(denoise="on").read(out, None).clips)
    assert len(list(out.glob("audio/*"))) == 3


@pytest.mark.slow
def test_a_version_2_dataset_is_denoised_into_the_cache_and_damage_there_is_mended(noisy, tmp_path):
    out = tmp_path / "out"
    prepare(noisy, out, listen=False, denoise="off")
    index = json.loads((out / "dataset.json").read_text()) | {"version": 2}
    del index["denoise"]
    (out / "dataset.json").write_text(json.dumps(index))
    copy = SourceReader().read(out, None).clips[0].audio
    assert tmp_path / "cache" in copy.parents
    whole = copy.read_bytes()
    copy.write_bytes(whole[:2000])
    assert SourceReader().read(out, None).clips[0].audio.read_bytes() == whole


@pytest.mark.slow
def test_a_run_keeps_the_audio_that_it_began_with(noisy, tmp_path):
    prepare(noisy, tmp_path / "out", listen=False)
    for began in ("off", "on"):
        dataset = SourceReader(denoise=began).read(noisy, None)
        ids = [clip.id for clip in dataset.clips]
        for source in (noisy, tmp_path / "out"):
            for read_clips in (None, tuple(ids)):
                reader = SourceReader(earlier=run_of(dataset, read_clips))
                assert [clip.id for clip in reader.read(source, None).clips] == ids
    with pytest.raises(LeanTTSError, match="--denoise off would change the audio"):
        SourceReader(earlier=run_of(dataset), denoise="off").read(noisy, None)


@pytest.mark.slow
def test_clips_that_there_is_no_time_to_denoise_are_left_out(tmp_path, caplog):
    source = write(tmp_path / "short", [hum(0.3, 100 + n, RATE) for n in range(5)])
    assert len(apply_denoising(open_source(source), "on", tmp_path, seconds=0).clips) == 3
    assert "no time to denoise 2 clips" in caplog.text


@pytest.mark.slow
def test_a_run_that_ran_out_of_time_to_denoise_finds_the_same_clips_again(tmp_path, monkeypatch):
    def slowly(samples, rate):
        clock.append(1)
        return samples

    source, clock = write(tmp_path / "short", [hum(0.3, 100 + n, RATE) for n in range(9)]), []
    for module in ("data.denoising", "data.prepare", "recipes.source"):
        monkeypatch.setattr(f"leantts.{module}.time", SimpleNamespace(monotonic=lambda: sum(clock)))
    monkeypatch.setattr("leantts.data.denoising.in_threads", map)
    monkeypatch.setattr("leantts.data.denoising.denoise", slowly)
    prepare(source, tmp_path / "out", listen=False, denoise="off")
    reader = SourceReader(minutes=1, denoise="on")
    began = reader.read(tmp_path / "out", None)
    assert len(began.clips) < 9
    resumed = SourceReader(earlier=run_of(began, reader.read_clips)).read(tmp_path / "out", None)
    assert resumed.clips == began.clips


def test_an_unknown_mode_is_refused(tmp_path):
    with pytest.raises(LeanTTSError, match="auto, on or off, not 'yes'"):
        prepare(tmp_path, tmp_path / "out", denoise="yes")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("guest", "host", "turns"), [("ws", "ljspeech", 1), ("ws", "p227", 4), ("ljspeech", "p225", 4)]
)
def test_a_run_leaves_another_speaker_out_unless_it_began_with_them(
    tmp_path, caplog, guest, host, turns
):
    source = write(tmp_path / "talk", speech(guest, 10) + speech(host, turns))
    dataset = SourceReader().read(source, None)
    assert numbers(dataset.clips) == list(range(10))
    assert "Left out 10.wav (line 11): Someone else seems to speak" in caplog.text
    for began in (dataset, open_source(source)):
        resumed = SourceReader(earlier=run_of(began)).read(source, None)
        assert numbers(resumed.clips) == numbers(began.clips)


@pytest.mark.slow
@pytest.mark.parametrize("column", ["speaker", "description"])
def test_clips_that_a_list_gives_a_speaker_or_a_description_all_stay(tmp_path, column):
    source = write(tmp_path / "talk", speech("ws", 6) + speech("ljspeech"))
    assert len(SourceReader().read(source, None).clips) == 6
    rows = (source / "list.txt").read_text().replace("\n", "|merry\n")
    (source / "list.txt").write_text(f"audio|text|{column}\n{rows}")
    assert len(SourceReader().read(source, None).clips) == 7


@pytest.mark.slow
def test_a_clip_that_two_share_is_struck_out_until_the_user_deletes_its_line(tmp_path):
    *own, last = speech("ws", 8)
    shared_clip = np.concatenate([last[: 3 * RATE], speech("ljspeech")[0][: 4 * RATE]])
    source, out = write(tmp_path / "talk", [*own, shared_clip]), tmp_path / "out"
    for _ in range(2):
        [rejection] = prepare(source, out, listen=False).rejected
        assert "Someone else" in rejection.reason
        assert numbers(open_source(out).clips) == list(range(7))
    review = out / "review.txt"
    assert "7.wav (line 8)" in review.read_text()
    review.write_text(review.read_text().replace(f"{rejection.file}|-\n", ""))
    assert len(open_source(out, cleaning=Cleaning()).clips) == 8
    assert prepare(source, out, listen=False).clips == 8
    shutil.rmtree(out)
    assert prepare(source, out, listen=False).clips == 7


@pytest.mark.slow
def test_without_a_main_speaker_nothing_is_left_out(tmp_path, caplog):
    waves = [wave for name in ("ws", "p225", "p227", "p228") for wave in speech(name, 4)]
    assert len(SourceReader().read(write(tmp_path / "panel", waves), None).clips) == 16
    assert "Several people seem to speak" in caplog.text


@pytest.mark.slow
def test_finetune_trains_on_the_denoised_clips_unless_told_not_to(noisy, tiny_base, command):
    for mode in ("auto", "off"):
        data, run = noisy.with_name(f"data-{mode}"), noisy.with_name(f"run-{mode}")
        assert command("prepare", noisy, "-o", data, "--no-listen", "--denoise", mode)[0] == 0
        options = "--base", tiny_base, "--recipe", "voice", "--steps", 2, "--denoise", mode
        status, _, errors = command("finetune", noisy, "-o", run, *options)
        assert status == 0, errors
        clips = read_index(data).clips
        assert any(clip.original for clip in clips) == (mode == "auto")
        assert json.loads((run / "run.json").read_text())["clip_order"] == [c.id for c in clips]
