"""The language that a text is read in."""

import numpy as np
import pytest
import torch
from tiny import tiny_model

import leantts
from leantts.catalog import resolve, voices
from leantts.catalog.voices import find_voice, voice_language
from leantts.formats.styletts2.kokoro import KOKORO
from leantts.models.styletts2.card import Model
from leantts.synthesis.speaker import blend_voices
from leantts.text.languages import KOKORO_LANGUAGES, kokoro_speaks
from leantts.text.phonemes import canonical_language


@pytest.fixture
def kokoro(tmp_path, monkeypatch):
    """A tiny model that passes for Kokoro, with voice files in the working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(voices, "_KOKORO_SHAPE", (510, 1, 8))
    style = np.full((510, 1, 8), 0.1, "<f4")
    for name in ("ef_dora.bin", "ff_siwis (1).bin", "df_anna.bin", "elena.bin"):
        style.tofile(name)
    np.savez("all.npz", if_sara=style, af_sky=style)
    model = tiny_model()
    own = {**model.card.voices, "jm_own": (0.2,) * 8}
    return Model(model.card.model_copy(update={"base": KOKORO, "voices": own}), model.network)


def test_kokoros_languages_are_known_in_every_variety():
    assert all(canonical_language(code) == code for code in KOKORO_LANGUAGES.values())
    assert all(map(kokoro_speaks, ["en-us", "es-419", "pt", "fr-be", "cmn"]))
    assert not any(map(kokoro_speaks, ["de", "yue", "eo"]))


@pytest.mark.parametrize(
    ("voice", "language"),
    [
        ("ef_dora.bin", "es"),
        ("ff_siwis (1).bin", "fr-fr"),
        ("all.npz:if_sara", "it"),
        ("all.npz:af_sky:1,ef_dora.bin:2", "es"),
        ("all.npz:af_sky,ef_dora.bin", "en-us"),
        *[(voice, None) for voice in ("df_anna.bin", "elena.bin", "jm_own", None)],
    ],
)
def test_a_voice_has_the_language_of_its_name(kokoro, voice, language):
    assert find_voice(kokoro, voice).language == language


def test_a_published_voice_has_its_language_before_it_is_downloaded(kokoro, command, monkeypatch):
    monkeypatch.setattr(resolve, "open_model", lambda *_: kokoro)
    assert voice_language(kokoro.card, "zf_xiaoni") == "cmn"
    text = "Once. [voice:bf_emma] Water. [voice:default] Once."
    assert command("phonemes", text, "--voice", "ef_dora")[1].splitlines() == [
        *("ˈonθe.", "[voice:bf_emma] wˈɔːtə.", "[voice:default] ˈonθe.")
    ]
    assert command("phonemes", "Once.", "--voice", "ef_dora", "--language", "en")[1] == "wˈʌns.\n"


def test_each_voice_speaks_its_language_unless_another_is_asked_for(kokoro):
    speaker = leantts.Speaker(kokoro, torch.device("cpu"))

    def same(text, phonemes, **options):
        spoken = speaker.say(text, **options).samples
        return np.array_equal(spoken, speaker.say(phonemes, phonemes=True, **options).samples)

    assert same("Once.", "ˈonθe.", voice="ef_dora.bin")
    assert same("Once.", "wˈʌns.", voice="ef_dora.bin", language="en")
    assert same("Once. [voice:ef_dora.bin] Once.", "wˈʌns. [voice:ef_dora.bin] ˈonθe.")
    assert blend_voices(speaker, {("plain", None): 1, ("ef_dora.bin", None): 2}).language == "es"
