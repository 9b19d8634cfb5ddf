"""Speaking like a recording, and in sampled styles."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from tiny import hum, tiny_model
from tiny_original import whole_model

import leantts
from leantts.catalog.resolve import open_model
from leantts.data.dataset import Clip, Dataset
from leantts.evaluation import evaluate
from leantts.formats.styletts2.kokoro import KOKORO
from leantts.models.styletts2.card import Card, Model
from leantts.models.styletts2.inference import InferenceCorrections
from leantts.server.voices import Voices
from leantts.synthesis import styles
from leantts.synthesis.styles import reference_mel

WHOLE_V1 = Path(__file__).parent / "fixtures" / "whole-v1"
ANN = {"ann": (0.5,) * 8}


def speaker_of(model):
    return leantts.Speaker(model, torch.device("cpu"))


def say(speaker, text="jˈɛs.", **options):
    return speaker.say(text, phonemes=True, **options).samples


@pytest.fixture
def spoken(monkeypatch):
    """The inference corrections, tokens and style of each sentence."""
    calls, predict_prosody = [], InferenceCorrections.predict_prosody

    def record(corrections, network, tokens, style, *rest):
        calls.append((corrections, tokens.tolist(), style))
        return predict_prosody(corrections, network, tokens, style, *rest)

    monkeypatch.setattr(InferenceCorrections, "predict_prosody", record)
    return calls


@pytest.mark.slow
def test_a_model_with_support_modules_in_format_1_opens_and_sounds_as_it_did():
    assert len(open_model(WHOLE_V1).support.names) == 8
    stored = np.load(WHOLE_V1.parent / "whole-v1-loudness.npy")
    samples = say(leantts.load(WHOLE_V1), alpha=0, beta=0)
    np.testing.assert_allclose(samples.reshape(-1, 600).std(1), stored, rtol=0.02)


@pytest.mark.slow
def test_every_flag_reaches_the_speech(command, recordings, tmp_path):
    def wave(*flags):
        arguments = ["jˈɛs.", "--phonemes", "--model", WHOLE_V1, "-o", tmp_path / "a.wav"]
        assert command("say", *arguments, *flags)[0] == 0
        return (tmp_path / "a.wav").read_bytes()

    changes = [("--alpha", 1), ("--beta", 0), ("--diffusion-steps", 3), ("--guidance", 3)]
    waves = [wave(), wave("--like", recordings / "0.wav"), *(wave(*each) for each in changes)]
    assert len(set(waves)) == len(waves)
    assert wave() == waves[0]


@pytest.mark.slow
def test_the_style_is_carried_over_and_then_mixed_with_the_voice(spoken, monkeypatch):
    monkeypatch.setattr(styles, "sample_style", lambda *_, **__: torch.ones(8))
    say(speaker_of(whole_model(voices={"zero": (0,) * 8})), "jˈɛs. " * 30)
    shares = torch.tensor([0.3] * 4 + [0.7] * 4)
    torch.testing.assert_close(spoken[0][2], shares)
    torch.testing.assert_close(spoken[1][2], shares * (0.7 * shares + 0.3))


def test_a_single_speaker_needs_no_voice_and_samples_with_its_own_spread(spoken):
    model = whole_model(multispeaker=False)
    support = model.card.support.model_copy(update={"sigma_data": 0.1})
    narrow = Model(model.card.model_copy(update={"support": support}), model.network, model.support)
    say(speaker_of(model))
    say(speaker_of(model), seed=1)
    say(speaker_of(narrow))
    assert len({tuple(style.tolist()) for *_, style in spoken}) == 3


def test_the_habits_outlive_the_support_modules_and_kokoro_has_none(spoken):
    model = whole_model(multispeaker=False, hifigan=True, voices=ANN)
    bare = Card.model_validate_json(
        model.card.model_copy(update={"support": None}).model_dump_json()
    )
    kokoro = Card.model_validate({**dict(model.card), "base": KOKORO, "habits": None})
    for card, support in [(model.card, model.support), (bare, None), (kokoro, model.support)]:
        say(speaker_of(Model(card, model.network, support)))
    published = InferenceCorrections(delay=1, hold=5, cut=50)
    habits = [(corrections, tokens.count(0)) for corrections, tokens, _ in spoken]
    assert habits == [(published, 1), (published, 1), (InferenceCorrections(), 2)]


@torch.no_grad()
def test_without_trained_diffusion_the_voice_or_reference_is_used(spoken, recordings, caplog):
    model = whole_model(voices=ANN, untrained=("diffusion",))
    speaker, short = speaker_of(model), recordings / "5.wav"
    assert "diffusion was not trained" in caplog.text
    say(speaker, guidance=2)
    say(speaker, like=short)
    assert "ignores guidance" in caplog.text
    assert spoken[0][2].tolist() == list(ANN["ann"])
    assert torch.equal(spoken[1][2], model.support.style_of(reference_mel(short)[None])[0])


@pytest.mark.parametrize(("seconds", "frames"), [(0.05, 66), (2, 161), (40, 2401)])
def test_a_reference_is_trimmed_and_of_a_usable_length(tmp_path, seconds, frames):
    soundfile.write(tmp_path / "a.wav", np.pad(hum(seconds, 200, 8000), 16000), 8000)
    assert frames <= reference_mel(tmp_path / "a.wav").shape[1] <= frames + 8


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({}, "no stored voice.*--like"),
        ({"voice": "ann"}, "no stored voice"),
        ({"like": "missing.wav"}, "does not exist"),
        ({"like": "silent.wav"}, "is silent"),
        ({"like": "silent.wav", "voice": "ann"}, "not both"),
        ({"alpha": 1.5}, "alpha"),
        ({"beta": float("nan")}, "beta"),
        ({"diffusion_steps": 1}, "diffusion_steps"),
        ({"guidance": -1}, "guidance"),
    ],
)
def test_a_mistake_is_raised_before_the_stream_begins(options, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("silent.wav", np.zeros(8000), 8000)
    with pytest.raises(leantts.LeanTTSError, match=complaint):
        speaker_of(whole_model()).stream("jˈɛs.", phonemes=True, **options)


def test_like_with_neither_style_encoders_nor_a_voice_names_the_cause(recordings):
    model = tiny_model()
    voiceless = replace(model, card=model.card.model_copy(update={"voices": {}}))
    with pytest.raises(leantts.LeanTTSError, match="nor a stored voice to start from"):
        leantts.Speaker(voiceless, torch.device("cpu")).say("Hi.", like=recordings / "0.wav")


@pytest.mark.slow
def test_eval_borrows_a_voice_from_a_clip_that_it_does_not_compare_with(recordings, monkeypatch):
    compared = []

    class Likeness:
        def __init__(self, audios):
            compared.extend(len(samples) / rate for samples, rate in audios)

        def ceiling(self):
            return None

        def __call__(self, *_):
            return 0.5

    monkeypatch.setattr(evaluate, "Likeness", Likeness)
    monkeypatch.setattr(evaluate, "quality", lambda *_: 3.0)
    monkeypatch.setattr(evaluate, "Transcriber", lambda _: lambda *_: "")
    monkeypatch.setattr("leantts.evaluation.evaluate.english_sentences", lambda: ["Yes."])
    clips = [
        Clip(str(n), recordings / f"{n}.wav", "Hum.", "ann", seconds, False)
        for n, seconds in enumerate([2.6, 2.0])
    ]
    model = whole_model()
    scores = evaluate.score(speaker_of(model), model.card, Dataset(clips, "en-us"))
    assert compared == [2.0]
    assert len(scores.sentences) == 1


@pytest.mark.slow
def test_a_server_keeps_the_voice_of_a_recording_that_is_gone(tmp_path):
    soundfile.write(tmp_path / "bob.wav", hum(3, 150, 24000), 24000)
    voices = Voices(speaker_of(whole_model()), like=tmp_path / "bob.wav")
    before = next(voices.speak("Yes.", {"bob": 1})).samples
    (tmp_path / "bob.wav").unlink()
    np.testing.assert_array_equal(next(voices.speak("Yes.", {"bob": 1})).samples, before)
