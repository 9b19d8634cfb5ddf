"""`--like` on a model without style encoders, and the files that keep such a voice."""

import shutil

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import save_file
from support import shared
from tiny import hum, tiny_model

import leantts
from leantts.adaptation import cloning
from leantts.adaptation.alignment import WarpAligner
from leantts.adaptation.reference import clean_pieces, read_speech
from leantts.audio.io import read_audio, resample
from leantts.audio.pitch import track_pitch
from leantts.audio.quality import measure
from leantts.catalog.folder import read_model, save_model
from leantts.catalog.voices import find_voice
from leantts.data.ingest.other_speakers import has_two_voices
from leantts.errors import MismatchError
from leantts.models.styletts2.post_filter import band_levels
from leantts.server.voices import Voices


@pytest.fixture
def heard(monkeypatch, tmp_path):
    """The pieces that a stand-in for the recogniser was given. No voice is cached yet."""
    pieces = []

    def transcribe(given):
        pieces.extend(given)
        return ["the river runs past the mill."] * len(given)

    monkeypatch.setattr(cloning, "transcribe", transcribe)
    monkeypatch.setattr(cloning, "_PROSODY_STEPS", 2)
    monkeypatch.setattr(cloning, "_TIMBRE_STEPS", 2)
    monkeypatch.setenv("LEANTTS_CACHE", str(tmp_path / "cache"))
    return pieces


@pytest.fixture
def clip(tmp_path):
    soundfile.write(tmp_path / "me.wav", hum(3, 140, 16000), 16000)
    return tmp_path / "me.wav"


def speech(name, seconds):
    files = sorted(shared("speech/multi/wavs").glob(f"{name}_*"))
    samples = np.concatenate([resample(*read_audio(file), 24000) for file in files])
    return samples[: seconds * 24000]


@pytest.mark.slow
def test_a_recording_is_fitted_once_for_each_model_and_changes_no_weight(heard, clip, tiny_base):
    with torch.inference_mode():
        speaker = leantts.load(tiny_base)
        own = speaker.say("Good day.").samples
        first = speaker.say("Good day.", like=clip).samples
    again = leantts.load(tiny_base).say("Good day.", like=shutil.copy(clip, clip.with_stem("copy")))
    assert len(heard) == 1
    assert np.array_equal(first, again.samples)
    assert not np.array_equal(first, own)
    assert np.array_equal(speaker.say("Good day.").samples, own)
    tuned = tiny_model()
    tuned.network.bert_encoder.bias.data += 0.01
    leantts.Speaker(tuned, torch.device("cpu")).say("Good day.", like=clip)
    assert len(heard) == 2


@pytest.mark.slow
def test_a_cloned_voice_is_saved_blended_and_served(heard, clip, tiny_base, tmp_path, command):
    saved = tmp_path / "ann.voice"
    assert command("export", tiny_base, "--format", "voice", "--like", clip, "-o", saved)[0] == 0
    speaker, model = leantts.load(tiny_base), read_model(tiny_base)
    cloned = speaker.say("Good day.", like=clip).samples
    assert np.array_equal(speaker.say("Good day.", voice=saved).samples, cloned)
    half = find_voice(model, f"{saved},plain").post_filter
    torch.testing.assert_close(2 * half, find_voice(model, saved).post_filter)

    blended = speaker.say("Good day.", voice=f"{saved},plain").samples
    served = Voices(speaker, [str(saved)], clip)
    assert served.names == ("me", "ann", "plain", "other")
    for wanted, expected in (("ann", cloned), ("me", cloned), ("me+plain", blended)):
        (chunk,) = served.speak("Good day.", served.choose(wanted))
        assert np.array_equal(chunk.samples, expected)
    with pytest.raises(leantts.LeanTTSError, match="never overwritten"):
        leantts.export(tiny_base, saved, "voice", voice="plain")


def test_a_voice_file_that_is_damaged_or_for_other_weights_is_refused(tiny_base, tmp_path):
    saved = leantts.export(tiny_base, tmp_path / "a.voice", "voice", voice="other")
    tuned = tiny_model()
    tuned.network.bert_encoder.bias.data += 0.01
    save_model(tuned, tmp_path / "tuned")
    with pytest.raises(leantts.LeanTTSError, match="made for a model with other weights"):
        leantts.load(tmp_path / "tuned").say("Hi.", voice=saved)
    saved.write_bytes(saved.read_bytes()[:-9])
    with pytest.raises(leantts.LeanTTSError, match="damaged"):
        find_voice(tuned, saved)
    save_file({"styles": torch.zeros(1, 8)}, saved)
    with pytest.raises(leantts.LeanTTSError, match="not written by leantts"):
        find_voice(tuned, saved)


@pytest.mark.parametrize(
    ("samples", "message"),
    [(np.zeros(80000), "is silent"), (np.pad(hum(1, 140, 16000), 40000), r"too short: it has 1\.")],
    ids=["silent", "short"],
)
def test_an_unusable_recording_is_refused_before_any_work(samples, message, heard, clip, tiny_base):
    soundfile.write(clip, samples, 16000)
    with pytest.raises(leantts.LeanTTSError, match=message):
        leantts.load(tiny_base).say("Hi.", like=clip)
    assert not heard


def test_neither_a_knock_nor_a_long_pause_loses_the_speech(clip):
    quiet, knock = hum(4, 140, 24000) / 20, np.random.default_rng(0).uniform(-1, 1, 2400)
    soundfile.write(clip, np.r_[knock, quiet, np.zeros(32 * 24000), quiet], 24000)
    assert 8 < len(read_speech(clip)) / 24000 < 9


@pytest.mark.slow
def test_a_piece_that_cannot_be_aligned_is_left_out(heard, clip, tiny_base, monkeypatch, caplog):
    def features(aligner, *arguments):
        if arguments[0] is heard[0]:
            raise MismatchError("the transcript is much too short for the recording")
        return original(aligner, *arguments)

    original = WarpAligner.features
    monkeypatch.setattr(WarpAligner, "features", features)
    monkeypatch.setattr("leantts.adaptation.reference._LONGEST_PIECE_SECONDS", 2.5)
    caplog.set_level("INFO")
    assert leantts.load(tiny_base).say("Hi.", like=clip).samples.any()
    assert "that are unclear" in caplog.text


@pytest.mark.slow
def test_music_is_refused(clip, tiny_base):
    notes = [hum(0.4, 220 * 2 ** (step / 12), 16000) for step in (0, 4, 7, 12, 7, 4, 2, 5, 9, 5)]
    soundfile.write(clip, np.concatenate(notes) + hum(4, 110, 16000), 16000)
    with pytest.raises(leantts.LeanTTSError, match="too little speech: it may be music"):
        leantts.load(tiny_base).say("Hi.", like=clip)


@pytest.mark.slow
def test_a_long_recording_is_cut_and_only_a_noisy_one_is_denoised(clip):
    clean = speech("p226", 28)
    pieces, _ = clean_pieces(clean, clip)
    assert max(map(len, pieces)) <= 12 * 24000
    assert np.array_equal(np.concatenate(pieces), clean)
    noisy = clean + np.random.default_rng(0).normal(0, clean.std() / 5, len(clean)).astype("f4")
    denoised = np.concatenate(clean_pieces(noisy, clip)[0])
    assert measure(denoised, 24000).snr_db > measure(noisy, 24000).snr_db + 10


@pytest.mark.slow
def test_two_people_are_told_from_one():
    woman, man = speech("p225", 14), speech("p226", 14)
    assert not has_two_voices(woman, 24000)
    assert not has_two_voices(man, 24000)
    assert has_two_voices(np.r_[woman[: 7 * 24000], man[7 * 24000 :]], 24000)


@pytest.mark.slow
def test_kokoro_takes_on_a_mans_pitch_and_spectrum_from_five_seconds(clip):
    recorded = speech("p226", 30)
    soundfile.write(clip, recorded[: 5 * 24000], 24000)
    speaker, text = leantts.load("kokoro"), "We should leave before dark, to reach the village."
    waves = [speaker.say(text, like=clip).samples, speaker.say(text).samples, recorded[120_000:]]

    def pitch(samples):
        hz, voiced = track_pitch(samples)
        return np.median(hz[voiced])

    def spectrum(samples):
        levels = band_levels(torch.from_numpy(samples)[None])[0, :68].logsumexp(1)
        return levels - levels.mean()

    assert pitch(waves[0]) == pytest.approx(pitch(waves[2]), rel=0.12)
    cloned, built_in, real = map(spectrum, waves)
    assert (cloned - real).std() < 0.6 * (built_in - real).std()
