import json
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support import shared

from leantts.audio.io import read_audio
from leantts.data.prepare import open_source, prepare
from leantts.errors import LeanTTSError

FIXTURE = Path(__file__).parent / "fixtures" / "dataset-v1"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LEANTTS_CACHE", str(tmp_path / "cache"))


def record(path, seconds=0.5, level=0.3, rate=8000, subtype=None):
    soundfile.write(path, level * np.sin(np.arange(int(seconds * rate)) / 5), rate, subtype)


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def voice(tmp_path):
    folder = tmp_path / "voice"
    folder.mkdir()
    record(folder / "a.wav")
    record(folder / "b.flac", 0.25, rate=48000)
    (folder / "list.txt").write_text("a.wav|The first clip.\nb.flac|The second.\n")
    return folder


@pytest.mark.parametrize(
    ("name", "clips", "minutes", "speakers"),
    [("ljspeech", 116, 12.75, 1), ("multi", 39, 4.67, 4), ("de", 21, 1.86, 1)],
)
def test_real_corpora_are_kept_whole(tmp_path, name, clips, minutes, speakers):
    result = prepare(shared(f"speech/{name}"), tmp_path / "out")
    assert (result.clips, result.speakers, result.rejected) == (clips, speakers, [])
    assert result.seconds / 60 == pytest.approx(minutes, abs=0.01)


def test_audio_is_kept_exactly_and_the_originals_untouched(voice, tmp_path):
    before = contents(voice)
    result = prepare(str(voice), str(tmp_path / "out"))
    assert asdict(result) == {"clips": 2, "seconds": 0.75, "speakers": 1, "rejected": []}
    assert contents(voice) == before
    for clip, name in zip(open_source(tmp_path / "out").clips, ["a.wav", "b.flac"], strict=True):
        np.testing.assert_equal(read_audio(clip.audio), read_audio(voice / name))
        assert clip.speaker == "default"


def test_float_audio_past_full_scale_is_turned_down_not_clipped(voice):
    record(voice / "a.wav", level=4, subtype="FLOAT")
    stored, _ = read_audio(open_source(voice).clips[0].audio)
    np.testing.assert_allclose(stored, read_audio(voice / "a.wav")[0] / 4, atol=1e-4)


def test_equal_data_gives_an_equal_dataset_anywhere(voice, tmp_path):
    prepare(voice, tmp_path / "one")
    prepare(shutil.copytree(voice, tmp_path / "moved") / "list.txt", tmp_path / "two")
    prepare(tmp_path / "two", tmp_path / "three")
    assert contents(tmp_path / "one") == contents(tmp_path / "two") == contents(tmp_path / "three")


def test_every_bad_clip_is_named_and_the_rest_kept(voice, tmp_path):
    record(voice / "silent.wav", level=0)
    record(voice / "none.wav", seconds=0)
    record(voice / "click.wav", seconds=0.01)
    record(voice / "nan.wav", level=np.nan, subtype="FLOAT")
    record(voice / "long.wav", seconds=31)
    record(voice / "slow.wav", rate=2000)
    (voice / "cut.wav").write_bytes((voice / "a.wav").read_bytes()[:4000])
    problems = [
        ("silent.wav", "Words.", "silent"),
        ("none.wav", "Words.", "no samples"),
        ("click.wav", "Words.", "shorter than"),
        ("nan.wav", "Words.", "not finite"),
        ("long.wav", "Words.", "longer than 30 s. Cut it"),
        ("slow.wav", "Words.", "2000 Hz"),
        ("cut.wav", "Words.", "cut short"),
        ("gone.wav", "Words.", "No such recording"),
        ("a.wav", "...", "no words"),
        ("a.wav", "words " * 120, "719 characters"),
        ("a.wav", "Good.", "repeats"),
    ]
    lines = ["a.wav|Good.", *(f"{name}|{text}" for name, text, _ in problems)]
    (voice / "list.txt").write_text("\n".join(lines))
    result = asdict(prepare(voice, tmp_path / "out"))
    assert result["clips"] == 1
    assert str(tmp_path) not in json.dumps(result)
    for line, (row, (name, _, cause)) in enumerate(
        zip(result["rejected"], problems, strict=True), 2
    ):
        assert (row["file"], row["line"]) == (name, line)
        assert cause in row["reason"]


def test_transcripts_may_lie_beside_their_audio(voice, tmp_path):
    (voice / "list.txt").unlink()
    (voice / "a.txt").write_text("The first\nclip.\n")
    (voice / "b.lab").write_text("The second.", "utf-16")
    (voice / "notes.txt").write_text("Recorded in May.")
    (voice / "._a.wav").touch()
    record(voice / "c.wav")
    for _ in range(2):  # The second time, the dataset lies among the recordings.
        assert [row.file for row in prepare(voice, voice / "out").rejected] == ["c.wav"]
    texts = [clip.text for clip in open_source(voice / "out").clips]
    assert texts == ["The first clip.", "The second."]


def test_ipa_transcripts_are_detected_unless_overridden(voice, tmp_path):
    (voice / "list.txt").write_text("a|həlˈoʊ .|0\na|ðə|0\nb|jˈɛs , sˌɜː|0\nb|ɡˈʊd|0", "utf-8")
    assert [clip.phonemized for clip in open_source(voice).clips] == [True] * 4
    prepare(voice, tmp_path / "out", phonemes=False)
    assert [clip.phonemized for clip in open_source(tmp_path / "out").clips] == [False] * 4


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (shutil.rmtree, "does not exist"),
        (lambda v: (v / "list.txt").write_text(""), "is empty"),
        (lambda v: (v / "list.txt").unlink(), "have no transcripts"),
        (lambda v: [path.unlink() for path in list(v.iterdir())], "holds no recordings"),
        (lambda v: (v / "list.txt").write_text("a.wav|?"), r"No clip.*\n.*a\.wav \(line 1\)"),
        (lambda v: shutil.copy(v / "list.txt", v / "val.txt"), r"lists \(list.txt, val.txt\)"),
    ],
)
def test_an_unusable_source_gets_one_message_and_no_dataset(voice, tmp_path, spoil, cause):
    spoil(voice)
    with pytest.raises(LeanTTSError, match=cause):
        prepare(voice, tmp_path / "new" / "out")
    assert not list(tmp_path.glob("new/*"))


def test_nothing_but_an_earlier_dataset_is_replaced(voice, tmp_path):
    with pytest.raises(LeanTTSError, match="not a leantts dataset"):
        prepare(voice, voice)
    with pytest.raises(LeanTTSError, match="Cannot write"):
        prepare(voice, voice / "a.wav" / "out")
    out = tmp_path / "out"
    prepare(voice, out)
    (voice / "list.txt").write_text("a.wav|Only this.")
    assert prepare(voice, out).clips == len(list(out.glob("audio/*"))) == 1
    with pytest.raises(LeanTTSError, match="holds the recordings"):
        prepare(out, out)
    (out / "notes.txt").write_text("mine")
    with pytest.raises(LeanTTSError, match=r"would delete .*notes\.txt"):
        prepare(voice, out)


def test_a_source_is_prepared_again_only_when_it_changes(voice):
    first = open_source(voice).clips[0]
    first.audio.write_bytes(b"marked")
    assert open_source(voice).clips[0].audio.read_bytes() == b"marked"
    first.audio.unlink()
    assert open_source(voice).clips[0].audio.exists()
    record(voice / "a.wav", seconds=1)
    rerecorded = open_source(voice).clips[0]
    (voice / "list.txt").write_text("a.wav|Corrected.")
    corrected = open_source(voice).clips[0]
    assert (rerecorded.seconds, corrected.text) == (1, "Corrected.")
    assert len({first.id, rerecorded.id, corrected.id}) == 3


def test_rejections_are_logged_even_when_the_cache_is_used(voice, caplog):
    (voice / "b.flac").write_bytes(b"")
    open_source(voice)
    open_source(voice)
    assert caplog.text.count("b.flac (line 2): The recording is an empty file") == 2


def test_a_dataset_keeps_its_language_unless_another_is_given(voice, tmp_path):
    prepare(voice, tmp_path / "out", language="de_DE")
    assert open_source(tmp_path / "out", None).language == "de"
    assert open_source(tmp_path / "out", "en-GB").language == "en-gb"
    assert open_source(voice, None).language == "en-us"


def test_a_version_1_dataset_still_opens_and_its_ids_still_hold(tmp_path):
    dataset = open_source(FIXTURE)
    found = [(clip.text, clip.speaker, clip.seconds, clip.phonemized) for clip in dataset.clips]
    assert found == [("A low tone.", "001", 0.125, False), ("ɐ hˈaɪ tˈoʊn .", "Ann", 0.125, True)]
    prepare(FIXTURE, tmp_path / "again")
    assert [c.id for c in open_source(tmp_path / "again").clips] == [c.id for c in dataset.clips]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [('"version": 1', '"version": 2', "Upgrade leantts"), ('"clips"', "", "is damaged")],
)
def test_a_newer_or_damaged_dataset_says_so(tmp_path, old, new, cause):
    index = shutil.copytree(FIXTURE, tmp_path / "copy") / "dataset.json"
    index.write_text(index.read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(LeanTTSError, match=cause):
        open_source(index.parent)
