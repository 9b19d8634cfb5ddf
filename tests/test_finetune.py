"""`leantts finetune` and the loop under it, on a tiny base."""

import json
import re
import shutil

import pytest
import soundfile
import torch
from tiny import CLIPS, hum, tiny_model

import leantts
from leantts.adaptation.alignment import WarpAligner
from leantts.audio.waveform import speech_level
from leantts.catalog.folder import read_model
from leantts.data.features import Features
from leantts.data.prepare import open_source
from leantts.losses.styletts2 import pitch_range_loss
from leantts.recipes.corpus import Corpus, select_corpus
from leantts.recipes.styletts2 import quick
from leantts.recipes.styletts2.quick import (
    ProsodyPhase,
    QuickConfig,
    QuickPhase,
    Rates,
    TimbrePhase,
)
from leantts.recipes.styletts2.warp import WarpExtractor
from leantts.training.state import Plateau

pytestmark = pytest.mark.slow


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def changed_modules(folder):
    base, tuned = tiny_model().network.state_dict(), read_model(folder).network.state_dict()
    return {key.split(".")[0] for key in base if not torch.equal(base[key], tuned[key])}


@pytest.fixture(scope="module")
def run(recordings, tiny_base, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "quick"
    return leantts.finetune(recordings, out=out, base=tiny_base, steps=20, batch=2)


def test_every_phase_takes_its_share_and_updates_its_modules(run):
    summary = json.loads((run / "summary.json").read_text())
    assert summary.pop("peak_bytes") > 2**27
    assert summary == {
        "steps": 20,
        "resumed_from": [],
        "skipped": 0,
        "updates": {
            "prosody": {"prosodic_style": 4, "predictor": 4},
            "timbre": {"acoustic_style": 16, "decoder": 16},
        },
    }
    assert [line["step"] for line in metrics(run)] == list(range(1, 21))
    assert changed_modules(run / "last") == {"predictor", "decoder"}


def test_it_learns(run):
    first, *_, last = (line for line in metrics(run) if line["phase"] == "timbre")
    assert sum(last["validation"].values()) < sum(first["validation_before"].values())


def test_a_short_phase_is_validated_only_at_its_end(run):
    assert [line["step"] for line in metrics(run) if "validation" in line] == [4, 20]


def test_the_pitch_range_loss_asks_for_the_excursions_wherever_they_fall():
    swing = 40 * torch.sin(torch.arange(200) * torch.pi / 25)
    true = torch.cat([200 + swing, torch.zeros(50)])

    def loss(voiced, unvoiced=0.0):
        return pitch_range_loss(torch.cat([voiced, torch.full([50], unvoiced)]), true).item()

    assert loss(170 - swing, unvoiced=300.0) == pytest.approx(0, abs=1e-4)
    assert loss(200 + swing / 2) == pytest.approx(swing.abs().mean().item() / 2 / 10, rel=1e-4)
    # Frames that are predicted to be unvoiced do not count as excursions.
    silenced = (200 + 0 * swing) * (torch.arange(200) < 150)
    assert loss(silenced) == pytest.approx(loss(200 + 0 * swing), rel=1e-4)
    assert pitch_range_loss(true, torch.zeros(250)) == 0


def test_the_run_speaks_in_a_voice_for_each_speaker(run):
    speaker = leantts.load(run)
    assert speaker.voices == ("ann", "bob")
    ann, bob = (speaker.say("Good morning.", voice=name).samples for name in speaker.voices)
    assert ann.tobytes() != bob.tobytes()


def test_the_model_knows_which_texts_it_trained_on(run):
    card = read_model(run / "model").card
    record = json.loads((run / "run.json").read_text())
    assert not set(record["training_clips"]) & set(record["validation_clips"])
    assert sum(card.trained_on(text.upper()) for text, *_ in CLIPS) == len(record["training_clips"])


def test_the_same_seed_gives_the_same_model(run, recordings, tiny_base, tmp_path):
    again = leantts.finetune(recordings, tmp_path / "again", base=tiny_base, steps=20, batch=2)
    for name in ("model.json", "model.safetensors"):
        assert (again / "last" / name).read_bytes() == (run / "last" / name).read_bytes()


def test_the_voice_recipe_changes_the_styles_alone(recordings, tiny_base, tmp_path):
    out = leantts.finetune(recordings, tmp_path / "v", base=tiny_base, recipe="voice", steps=4)
    assert changed_modules(out / "last") == set()
    moved = torch.tensor(list(read_model(out / "last").card.voices.values())) - 0.1
    assert (moved.abs().amax(0) > 1e-4).all()


def test_the_best_model_is_kept_when_training_makes_it_worse(
    recordings, tiny_base, tmp_path, monkeypatch
):
    rising, falling = iter(torch.arange(100.0)), iter(-torch.arange(100.0))
    monkeypatch.setattr(ProsodyPhase, "validation_losses", lambda *_: {"pitch": next(rising)})
    monkeypatch.setattr(TimbrePhase, "validation_losses", lambda *_: {"levels": next(falling)})
    out = leantts.finetune(recordings, tmp_path / "run", base=tiny_base, steps=6)
    assert changed_modules(out / "model") == {"decoder"}


def test_the_best_model_is_scored_anew_when_a_release_has_changed_the_loss(
    run, recordings, tiny_base, tmp_path, monkeypatch
):
    run, losses = shutil.copytree(run, tmp_path / "run"), TimbrePhase.sample_losses
    before = read_model(run / "model").card.voices
    # Any weights would now beat the stored score, even those that climbing the loss leads to.
    monkeypatch.setattr(
        TimbrePhase, "sample_losses", lambda *given: {"sum": sum(losses(*given).values()) - 100}
    )
    monkeypatch.setattr(TimbrePhase, "loss_version", TimbrePhase.loss_version + 1)
    monkeypatch.setattr(TimbrePhase, "lr_factor", lambda *_: -1.0)
    leantts.finetune(recordings, out=run, base=tiny_base, steps=22, batch=2)
    assert read_model(run / "model").card.voices == before != read_model(run / "last").card.voices


def test_a_phase_with_no_update_fails_the_run(recordings, tiny_base, tmp_path, monkeypatch):
    monkeypatch.setattr(
        ProsodyPhase,
        "sample_losses",
        lambda self, _: {"pitch": self.model.prosodic_style.sum()[None] * torch.nan},
    )
    monkeypatch.setattr(ProsodyPhase, "validation_losses", lambda *_: {"pitch": torch.ones(())})
    with pytest.raises(leantts.LeanTTSError, match=r"prosody phase .* made no update"):
        leantts.finetune(recordings, tmp_path / "run", base=tiny_base, steps=5)
    assert metrics(tmp_path / "run")[0]["losses"] == {"pitch": None}


def test_a_run_that_diverges_fails_and_saves_nothing_broken(recordings, tiny_base, tmp_path):
    wild = {"rates.trunk": 1e30}
    with pytest.raises(leantts.LeanTTSError, match="timbre phase failed"):
        leantts.finetune(recordings, tmp_path / "run", base=tiny_base, steps=6, overrides=wild)
    assert "decoder" not in changed_modules(tmp_path / "run/last")


def test_reading_stops_at_its_deadline_with_clips_of_every_speaker(tmp_path, caplog):
    lines = []
    for number in range(12):
        soundfile.write(tmp_path / f"{number}.wav", hum(0.5, 100 + number, 16000), 16000)
        lines.append(f"{number}.wav|Good morning to you.|{'ann' if number else 'bob'}\n")
    (tmp_path / "list.txt").write_text("".join(lines))
    hurried = open_source(tmp_path / "list.txt", until=0)
    assert sorted(clip.speaker for clip in hurried.clips) == ["ann"] * 3 + ["bob"]
    assert "no time to read 8" in caplog.text
    assert len(open_source(tmp_path / "list.txt").clips) == 12


def test_a_dataset_keeps_its_language_when_its_index_is_named(recordings, tiny_base, tmp_path):
    leantts.prepare(recordings, tmp_path / "data", language="en-gb", listen=False)
    out = leantts.finetune(
        tmp_path / "data/dataset.json", tmp_path / "run", base=tiny_base, steps=2
    )
    assert read_model(out / "model").card.text.language == "en-gb"


def test_too_little_free_memory_is_not_blamed_on_the_flag(
    recordings, tiny_base, tmp_path, monkeypatch
):
    monkeypatch.setattr("leantts.launch.memory_plan.available_bytes", lambda _: 2**29)
    with pytest.raises(leantts.LeanTTSError, match="is free: end other programs"):
        leantts.finetune(recordings, tmp_path / "run", base=tiny_base, memory="4GiB")


def test_the_shortest_time_still_runs_every_phase(recordings, tiny_base, tmp_path, caplog):
    out = leantts.finetune(recordings, tmp_path / "run", base=tiny_base, minutes=1e-6)
    assert [line["phase"] for line in metrics(out)] == ["prosody", "timbre"]
    assert "longer than asked" in caplog.text


def test_alignment_stops_when_there_is_enough_and_is_cached(recordings, monkeypatch):
    dataset = open_source(recordings)
    for limit in ({"until": 0}, {"enough": 1}):
        corpus = select_corpus(
            dataset.clips, WarpExtractor(tiny_model(), torch.zeros(8), dataset), **limit
        )
        assert [example.clip.speaker for example in corpus.training] == ["ann", "bob"]
        assert len(corpus.validation) == 1
        monkeypatch.setattr(WarpAligner, "align", lambda *_: pytest.fail("not from the cache"))


def test_a_speakers_clips_come_to_their_usual_level_within_bounds(tmp_path):
    gains = {"ann": (0.7, 1, 1.5), "bob": (0.02, 0.03), "cy": (2.5,)}
    lines = []
    for speaker, each in gains.items():
        for gain in each:
            soundfile.write(tmp_path / f"{gain}.wav", gain * hum(1.5, 150, 16000), 16000)
            lines.append(f"{gain}.wav|Good morning to you.|{speaker}\n")
    (tmp_path / "list.txt").write_text("".join(lines))
    dataset = open_source(tmp_path / "list.txt")
    extractor = WarpExtractor(tiny_model(), torch.zeros(8), dataset)
    waves = (Features.read(extractor.features_file(clip)).wave for clip in dataset.clips)
    usual = round(speech_level(hum(1.5, 150, 16000), 16000))
    levels = [speech_level(wave.numpy(), 24000) for wave in waves]
    assert levels == pytest.approx([usual] * 3 + [-29] * 2 + [-18], abs=0.2)


def test_another_base_does_not_get_this_ones_features(recordings):
    dataset, other = open_source(recordings), tiny_model()
    clip = dataset.clips[0]
    other.network.predictor.duration_output.bias.data += 1
    files = {
        WarpExtractor(m, torch.zeros(8), dataset).features_file(clip) for m in (tiny_model(), other)
    }
    assert len(files) == 2


def test_one_good_clip_is_enough_and_a_mismatched_one_is_named(tiny_base, tmp_path, caplog):
    soundfile.write(tmp_path / "a.wav", hum(1.5, 150, 16000), 16000)
    soundfile.write(tmp_path / "b.wav", hum(0.3, 150, 16000), 16000)
    (tmp_path / "list.txt").write_text(f"a.wav|Good morning.\nb.wav|{'Far too many words. ' * 4}\n")
    out = leantts.finetune(tmp_path / "list.txt", tmp_path / "run", base=tiny_base, steps=2)
    assert leantts.load(out).voices == ("default",)
    assert "Far too many words" in caplog.text


def test_an_existing_run_is_never_overwritten(run, recordings, tiny_base, command):
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    status, _, errors = command("finetune", recordings, "-o", run, "--base", tiny_base)
    assert status == 2
    assert "already a run" in errors
    assert {path: path.read_bytes() for path in run.rglob("*") if path.is_file()} == before


def test_too_small_a_budget_is_refused_with_one_that_works(
    recordings, tiny_base, tmp_path, command
):
    arguments = ["finetune", recordings, "-o", tmp_path / "run", "--base", tiny_base, "--steps", 2]
    status, _, errors = command(*arguments, "--memory", "100MiB")
    assert status == 2
    assert not (tmp_path / "run").exists()
    enough = re.search(r"--memory (\S+GiB)", errors)[1]
    assert command(*arguments, "--memory", enough)[0] == 0


@pytest.mark.slow
def test_a_phase_that_gains_nothing_decays_its_rate_stops_early_and_says_so(
    recordings, tiny_base, tmp_path, monkeypatch, caplog
):
    seen = []

    def lr_factor(phase, step, progress):
        seen.append((phase.name, progress))
        return 1e-9

    monkeypatch.setattr(QuickPhase, "lr_factor", lr_factor)
    monkeypatch.setattr(QuickPhase, "patience", lambda _: 4)
    caplog.set_level("INFO")
    run = leantts.finetune(recordings, tmp_path / "run", base=tiny_base, steps=3000)
    # The first validation is at step 2, patience ends at 6, and the decay takes 2 more.
    assert [line["phase"] for line in metrics(run)] == ["prosody"] * 8 + ["timbre"] * 8
    assert seen[-2:] == [("timbre", 0.5), ("timbre", 0.75)]
    assert "timbre stopped early" in caplog.text
    leantts.finetune(recordings, run, base=tiny_base, steps=3000)
    assert len(metrics(run)) == 16
    leantts.finetune(recordings, run, base=tiny_base, steps=4000)
    assert len(metrics(run)) == 24


def test_steps_beyond_what_the_recordings_can_teach_change_nothing(
    run, recordings, tiny_base, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(quick, "_MOST_EPOCHS", 1)
    monkeypatch.setattr(ProsodyPhase, "least_steps", 4)
    monkeypatch.setattr(TimbrePhase, "least_steps", 16)
    caplog.set_level("INFO")
    longer = leantts.finetune(recordings, tmp_path / "run", base=tiny_base, steps=3000, batch=2)
    assert "timbre stopped early, since more steps need more recordings" in caplog.text
    for path in (run / "model").iterdir():
        assert (longer / "model" / path.name).read_bytes() == path.read_bytes()


def test_however_long_timbre_is_its_squared_rates_sum_to_about_a_default_runs():
    def squares(steps, **rates):
        phase = TimbrePhase(None, QuickConfig(rates=Rates(**rates)), Corpus(), 0, None, None)
        return sum(phase.lr_factor(step, step / steps) ** 2 for step in range(steps))

    assert squares(400) < squares(40_000) < 1.35 * squares(400)
    assert squares(4000, text_encoder=1e-4) > 9 * squares(400)


def test_only_a_real_gain_puts_off_the_early_stop():
    plateau = Plateau()
    for step, score in [(10, 1.0), (20, 0.9), (30, 0.899), (40, 0.95)]:
        assert plateau.ends_at is None
        plateau.note(score, step, patience=20)
    assert plateau.ends_at == 50
