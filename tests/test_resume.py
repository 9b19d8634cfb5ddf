"""The same command continues a run, and ends where one that was left alone does."""

import errno
import io
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import soundfile
import torch
from filelock import FileLock
from tiny import hum, tiny_model

import leantts
from leantts import progress
from leantts.catalog.folder import save_model
from leantts.recipes.styletts2.quick import ProsodyPhase, TimbrePhase
from leantts.store.cache import cache_folder
from leantts.store.documents import read_tensors
from leantts.training import checkpoint
from leantts.training.checkpoint import CheckpointStore
from leantts.training.engine import Engine

pytestmark = pytest.mark.slow
FIXTURES = Path(__file__).parent / "fixtures"
OPTIONS = {"steps": 10, "crop": 1, "overrides": {"checkpoint.every_steps": 3}}


def summary(run):
    return json.loads((run / "summary.json").read_text())


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def contents(run, *folders):
    files = (path for folder in folders for path in (run / folder).rglob("*") if path.is_file())
    return {path.relative_to(run): path.read_bytes() for path in files}


def assert_same_end(run, alone):
    assert contents(run, "model", "last") == contents(alone, "model", "last")
    assert [line["losses"] for line in metrics(run)] == [line["losses"] for line in metrics(alone)]
    assert summary(run)["updates"] == summary(alone)["updates"]


@pytest.fixture(scope="module")
def tune(recordings, tiny_base):
    def run(out, source=recordings, **changes):
        return leantts.finetune(source, out, **{"base": tiny_base, **OPTIONS, **changes})

    return run


@pytest.fixture(scope="module")
def alone(tune, tmp_path_factory):
    return tune(tmp_path_factory.mktemp("alone") / "run")


def signal_in_update(patch, number, update):
    counter, original = iter(range(1, 1000)), Engine.update

    def signalling(engine, *arguments):
        if not engine._traced and next(counter) == update:
            signal.raise_signal(number)
        return original(engine, *arguments)

    patch.setattr(Engine, "update", signalling)


@pytest.fixture(scope="module")
def stopped_once(tune, tmp_path_factory):
    run = tmp_path_factory.mktemp("stopped") / "run"
    with pytest.MonkeyPatch.context() as patch:
        signal_in_update(patch, signal.SIGINT, 7)
        with pytest.raises(KeyboardInterrupt):
            tune(run)
    return run


@pytest.fixture
def stopped(stopped_once, tmp_path):
    return shutil.copytree(stopped_once, tmp_path / "run")


def test_ctrl_c_saves_first_and_the_run_goes_on_at_the_next_step(stopped, tune, alone):
    assert summary(stopped)["steps"] == 7
    assert leantts.load(stopped / "last").voices == ("ann", "bob")
    tune(stopped, memory="8GiB")
    assert summary(stopped)["resumed_from"] == [7]
    assert_same_end(stopped, alone)
    assert len(list((stopped / "checkpoints").iterdir())) == 2


def test_sigterm_saves_first_too(tune, alone, tmp_path, monkeypatch):
    signal_in_update(monkeypatch, signal.SIGTERM, 2)
    with pytest.raises(SystemExit, match="143"):
        tune(tmp_path / "run")
    tune(tmp_path / "run")
    assert summary(tmp_path / "run")["resumed_from"] == [2]
    assert_same_end(tmp_path / "run", alone)


class ClosedPipe(io.StringIO):
    def write(self, _):
        raise BrokenPipeError(errno.EPIPE, "Broken pipe")


@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGHUP")
@pytest.mark.parametrize(
    ("name", "ending"), [("SIGINT", KeyboardInterrupt), ("SIGHUP", SystemExit)]
)
def test_a_signal_saves_though_nothing_can_be_printed(name, ending, stopped, tune, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(sys, "stderr", ClosedPipe())
    progress.log_to_stderr()
    signal_in_update(monkeypatch, getattr(signal, name), 1)
    earlier = signal.signal(signal.SIGHUP, lambda *_: pytest.fail("The hangup was not caught."))
    try:
        with pytest.raises(ending):
            tune(stopped)
    finally:
        signal.signal(signal.SIGHUP, earlier)
    assert CheckpointStore(stopped / "checkpoints").newest()[1].steps == 8


def test_a_caller_follows_a_quiet_run_and_stops_it(stopped, tune, capfd, caplog):
    steps, stop = [], threading.Event()
    progress.log_to_stderr()

    def follow(step):
        steps.append(step)
        if step["step"] == 9:
            stop.set()

    assert tune(stopped, progress=follow, stop=stop, quiet=True) == stopped
    assert [step.pop("fraction") for step in steps] == pytest.approx([0.8, 0.9], abs=0.05)
    assert steps == metrics(stopped)[7:]
    assert CheckpointStore(stopped / "checkpoints").newest()[1].steps == 9
    assert capfd.readouterr() == ("", "")
    assert "Stopped after step 9" in caplog.text


def test_a_callback_that_fails_costs_no_step(stopped, tune):
    with pytest.raises(KeyError, match="loss"):
        tune(stopped, progress=lambda step: step["loss"])
    assert CheckpointStore(stopped / "checkpoints").newest()[1].steps == 8


def test_a_stop_before_training_does_not_wait_for_the_preparation(tune, tmp_path, caplog):
    stop = threading.Event()
    stop.set()
    assert not tune(tmp_path / "run", stop=stop).exists()
    assert "Stopped before training began" in caplog.text


def test_continuing_keeps_every_file_of_the_users(stopped, tune, alone):
    oldest = min((stopped / "checkpoints").iterdir()).name
    mine = ["model/README.md", "last/mine.txt", "last/a/b.txt", ".paper.draft.md"]
    mine += ["checkpoints/2024/state.json", f"checkpoints/{oldest}/good.txt"]
    for name in mine:
        (stopped / name).parent.mkdir(exist_ok=True)
        (stopped / name).write_text("mine")
    tune(stopped)
    found = {path.as_posix() for path, text in contents(stopped, ".").items() if text == b"mine"}
    assert found == {*mine[:-1], f"checkpoints/{oldest}-kept/good.txt"}
    assert contents(stopped, "model").items() > contents(alone, "model").items()
    notes = (json.loads((run / "report/notes.json").read_bytes()) for run in (stopped, alone))
    assert len({each["best_step"] for each in notes}) == 1


def test_a_run_goes_on_as_before_with_a_reordered_list_and_a_damaged_cache(
    stopped, tune, alone, recordings, tmp_path, monkeypatch
):
    for kind in ("features", "plans"):
        shutil.copytree(cache_folder(kind), tmp_path / "cache" / kind)
    monkeypatch.setenv("LEANTTS_CACHE", str(tmp_path / "cache"))
    lines = (recordings / "list.txt").read_text().splitlines()[::-1]
    (tmp_path / "list.txt").write_text("".join(f"{recordings}/{line}\n" for line in lines))
    for number, path in enumerate(sorted(cache_folder("features").glob("warp*/*.safetensors"))):
        path.write_bytes(path.read_bytes()[:-400] + bytes(400 * (number % 2)))
    for path in cache_folder("plans").iterdir():
        path.write_bytes(path.read_bytes()[:10])
    (stopped / "plan.json").write_text("[]")
    assert_same_end(tune(stopped, tmp_path / "list.txt"), alone)


def test_the_newest_weights_stand_in_for_a_lost_best_model_with_a_warning(stopped, caplog):
    (stopped / "model/model.json").unlink()
    assert leantts.load(stopped).voices == ("ann", "bob")
    assert f"is missing, so this uses {stopped / 'last'}" in caplog.text


def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(stopped, tune, alone, caplog):
    shard = max((stopped / "checkpoints").glob("*/*.safetensors"))
    content = bytearray(shard.read_bytes())
    content[-100] ^= 1
    shard.write_bytes(content)
    tune(stopped)
    assert "is missing or damaged" in caplog.text
    assert summary(stopped)["resumed_from"] == [6]
    assert_same_end(stopped, alone)


@pytest.mark.parametrize("lost", ["*/*.safetensors", "*"])
def test_a_run_with_no_whole_checkpoint_is_not_started_over(stopped, tune, lost):
    for path in list((stopped / "checkpoints").glob(lost)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    before = contents(stopped, ".")
    with pytest.raises(leantts.LeanTTSError, match="cannot continue"):
        tune(stopped)
    assert contents(stopped, ".") == before


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"crop": 1.5}, "its crop is 1.0, not 1.5"),
        ({"recipe": "voice"}, "its recipe is quick, not voice"),
        ({"seed": 1}, "its seed is 0, not 1"),
        ({"overrides": {"optimizer.bits": 8}}, "its optimizer.bits is 32, not 8"),
    ],
)
def test_a_changed_recipe_is_named_and_refused(stopped_once, tune, changes, named):
    before = contents(stopped_once, ".")
    with pytest.raises(leantts.LeanTTSError, match=named):
        tune(stopped_once, **changes)
    assert contents(stopped_once, ".") == before


def test_a_changed_corpus_or_base_is_named_and_refused(stopped, tune, alone, recordings, tmp_path):
    lines = (recordings / "list.txt").read_text().splitlines()[1:]
    (tmp_path / "list.txt").write_text("".join(f"{recordings}/{line}\n" for line in lines))
    with pytest.raises(leantts.LeanTTSError, match="6 clips then, 5 now"):
        tune(stopped, tmp_path / "list.txt")
    with pytest.raises(leantts.LeanTTSError, match="started from other weights"):
        tune(stopped, base=alone)


def test_a_finished_run_keeps_no_frozen_weights_and_says_what_can_go(tune, tmp_path, caplog):
    with caplog.at_level("INFO", "leantts"):
        run = tune(tmp_path / "run", steps=2, recipe="voice")
    assert "you can delete checkpoints/ (" in caplog.text
    shards = sum(path.stat().st_size for path in run.glob("checkpoints/*/*.safetensors"))
    assert shards < (run / "model/model.safetensors").stat().st_size / 10
    for name in ("checkpoints", "last"):
        shutil.rmtree(run / name)
    assert leantts.load(run).say("Yes.").samples.any()


def test_frozen_weights_that_the_base_has_otherwise_come_from_the_runs_own_models(
    stopped, tune, tmp_path
):
    # The same magnitudes, so that it passes for the same base.
    base = tiny_model()
    base.network.bert_encoder.weight.data.neg_()
    save_model(base, tmp_path / "base")
    lost = shutil.copytree(stopped, tmp_path / "lost")
    (stopped / "last/model.safetensors").write_bytes(b"damaged")
    assert summary(tune(stopped, base=tmp_path / "base"))["steps"] == 10
    weight = read_tensors(stopped / "last/model.safetensors")["bert_encoder.weight"]
    assert torch.equal(weight, -base.network.bert_encoder.weight)

    for name in ("model", "last"):
        shutil.rmtree(lost / name)
    with pytest.raises(leantts.LeanTTSError, match=r"frozen .*bert_encoder\.weight is neither"):
        tune(lost, base=tmp_path / "base")


def test_a_finished_run_stays_as_it_is_until_it_is_made_longer(alone, tune, tmp_path, caplog):
    run = shutil.copytree(alone, tmp_path / "run")
    tune(run)
    assert "it is finished" in caplog.text
    assert contents(run, ".") == contents(alone, ".")
    tune(run, steps=12)
    assert summary(run)["resumed_from"] == [10]
    assert summary(run)["updates"]["timbre"]["decoder"] == 10


def test_a_longer_run_takes_in_more_clips_and_validates_on_the_same(tune, tmp_path):
    short, long = (
        json.loads((tune(tmp_path / "run", steps=steps) / "run.json").read_text())
        for steps in (2, 5)
    )
    assert (len(short["training_clips"]), len(long["training_clips"])) == (2, 5)
    assert short["validation_clips"] == long["validation_clips"]


def test_a_run_goes_on_when_a_later_release_reads_its_source_differently(
    stopped, tune, recordings, tmp_path, caplog
):
    source = shutil.copytree(recordings, tmp_path / "source")
    record = json.loads((stopped / "run.json").read_text())
    listed = (source / "list.txt").read_text()
    (source / "list.txt").write_text(listed.replace(".|", "!|", 3))
    with pytest.raises(
        leantts.LeanTTSError, match=r"other recordings.*3 of its 6 clips differ"
    ) as no:
        tune(stopped, source)
    assert f"--base {stopped} " in str(no.value)
    del record["reading"]
    (stopped / "run.json").write_text(json.dumps(record))
    assert summary(tune(stopped, source))["steps"] == 10
    assert "now reads differently" in caplog.text
    (source / "list.txt").write_text(listed.replace(".|", "?|"))
    with pytest.raises(leantts.LeanTTSError, match="an earlier leantts read them differently"):
        tune(stopped, source, steps=11)


def test_two_runs_cannot_share_a_folder(stopped, tune):
    with FileLock(stopped / ".lock"), pytest.raises(leantts.LeanTTSError, match="Another process"):
        tune(stopped)


def test_too_little_disk_is_refused_at_the_start(tune, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    with pytest.raises(leantts.LeanTTSError, match=r"of disk .* which is [1-9][\d.]+[KM]iB more"):
        tune(tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_full_disk_stops_the_run_and_loses_nothing(stopped, tune, alone, monkeypatch):
    def fill(path, _):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "write_tensors", fill)
        with pytest.raises(leantts.LeanTTSError, match="is full"):
            tune(stopped)
    tune(stopped)
    assert summary(stopped)["resumed_from"] == [7, 7]
    assert_same_end(stopped, alone)


def test_checkpoints_are_written_by_time_too(tune, tmp_path):
    settings = {"checkpoint.every_minutes": 1e-9, "checkpoint.keep": 9}
    saved = CheckpointStore(tune(tmp_path / "run", steps=3, overrides=settings) / "checkpoints")
    assert {saved.position(name).steps for name in saved.names()} == {0, 1, 2, 3}


def poison(patch, kind, steps):
    """Make the first item of those steps' batches a recording of NaN."""
    original = kind.batch

    def batch(phase, step):
        items = original(phase, step)
        if step in steps:
            items[0].features.wave.fill_(torch.nan)
            items[0].features.pitch.fill_(torch.nan)
        return items

    patch.setattr(kind, "batch", batch)


def test_a_step_that_is_not_finite_is_skipped_by_term_and_clip(tune, tmp_path, monkeypatch, caplog):
    poison(monkeypatch, ProsodyPhase, {0})
    run = tune(tmp_path / "run", batch=3)
    fault = metrics(run)[0]["skipped"]
    assert fault["terms"] == ["loss pitch", "loss pitch_range"]
    assert len(fault["clips"]) == 1
    assert f"loss pitch_range not finite, on {fault['clips'][0]}" in caplog.text
    assert (summary(run)["skipped"], summary(run)["steps"]) == (1, 10)


def test_a_streak_of_them_goes_back_to_the_last_good_state(tune, tmp_path, monkeypatch):
    poison(monkeypatch, TimbrePhase, range(4, 12))
    run = tune(tmp_path / "run", steps=14)
    assert [line.get("rolled_back_to") for line in metrics(run)] == [None] * 11 + [3, None, None]
    assert summary(run)["updates"]["timbre"]["decoder"] == 2


def test_weights_that_keep_breaking_stop_the_run_and_reach_no_checkpoint(tune, tmp_path):
    wild = {"rates.trunk": 1e38, "checkpoint.every_steps": 1, "checkpoint.keep": 50}
    with pytest.raises(leantts.LeanTTSError, match=r"timbre phase failed.*going back 3 times"):
        tune(tmp_path / "run", steps=30, overrides=wild)
    stored = [
        t for f in (tmp_path / "run").rglob("*.safetensors") for t in read_tensors(f).values()
    ]
    assert stored
    assert all(tensor.isfinite().all() for tensor in stored)


def test_a_loss_that_diverges_goes_back_too(tune, tmp_path, monkeypatch, caplog):
    original, calls = ProsodyPhase.update, iter(range(1000))

    def update(phase, batch, engine):
        if not engine._traced and 22 <= next(calls) < 30:
            batch[0].features.pitch.add_(1e5)
        original(phase, batch, engine)

    monkeypatch.setattr(ProsodyPhase, "update", update)
    monkeypatch.setattr(ProsodyPhase, "share", 25)
    run = tune(tmp_path / "run", steps=32)
    assert "Back to the weights of step 21: loss pitch has diverged" in caplog.text
    assert summary(run)["skipped"] == 0


@pytest.mark.parametrize("checkpoint", ["run-v2/checkpoints/000003", "checkpoint-v2"])
def test_a_stored_run_of_version_2_continues(tmp_path, checkpoint):
    run = shutil.copytree(FIXTURES / "run-v2", tmp_path / "run")
    shutil.copytree(FIXTURES / checkpoint, run / "checkpoints/000003", dirs_exist_ok=True)
    base = FIXTURES / "run-v1"
    leantts.finetune(FIXTURES / "dataset-v1", run, base=base, recipe="voice", steps=4)
    assert summary(run)["resumed_from"] == [2]
    assert summary(run)["updates"]["timbre"] == {"acoustic_style": 3}


def test_a_run_of_version_1_is_left_whole_and_serves_as_a_base(tune, tmp_path):
    run = shutil.copytree(FIXTURES / "run-v1", tmp_path / "run")
    with pytest.raises(leantts.LeanTTSError, match="name it as --base"):
        tune(run)
    assert contents(run, "model") == contents(FIXTURES / "run-v1", "model")


# Forks a new attempt for each line that it reads, so that torch is imported only once.
ATTEMPTS = """
import os, sys
import leantts.api, transformers.models.wavlm.modeling_wavlm, torch._dynamo
from leantts.training import checkpoint
from leantts.training.trainer import PhaseRunner

def announce(owner, name):
    original = getattr(owner, name)
    def announced(*arguments):
        print(name, flush=True)
        return original(*arguments)
    setattr(owner, name, announced)

announce(checkpoint, "write_tensors")
announce(PhaseRunner, "_step"), announce(PhaseRunner, "open")
for out in sys.stdin:
    if os.fork() == 0:
        print(os.getpid(), flush=True)
        settings = {"checkpoint.every_steps": 1, "slm_step.shortest": 1, "slm_step.longest": 1}
        options = {"recipe": "styletts2", "arch": "tiny", "batch": 1, "crop": 1, "steps": 7}
        leantts.train(sys.argv[1], out.strip(), overrides=settings, **options)
        os._exit(0)
    print("status", os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_run_killed_at_random_moments_ends_the_same_bit_for_bit(recordings, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    chance = random.Random(0)
    with subprocess.Popen(
        [sys.executable, "-c", ATTEMPTS, recordings], env=environment, **pipes
    ) as server:

        def attempt(out, event=None, count=0, longest=0.0):
            """Kill it at most `longest` seconds after the `count`th `event`."""
            print(out, file=server.stdin, flush=True)
            pid = int(server.stdout.readline())
            while not (line := server.stdout.readline().strip()).startswith("status"):
                assert line
                if line == event and (count := count - 1) == 0:
                    time.sleep(chance.uniform(0, longest))
                    os.kill(pid, signal.SIGKILL)
            return int(line.split()[1])

        assert attempt(tmp_path / "alone") == 0
        # In the first save of all, in a step, at a phase's start, and in later saves and steps.
        moments = [("write_tensors", 1, 0.005), ("_step", 2, 0.3), ("open", 1, 0.3)]
        moments += [("write_tensors", 3, 0.02), ("_step", 2, 0.5)]
        for moment in moments:
            assert attempt(tmp_path / "run", *moment) == -signal.SIGKILL
        assert attempt(tmp_path / "run") == 0
    assert len(summary(tmp_path / "run")["resumed_from"]) >= 4
    assert_same_end(tmp_path / "run", tmp_path / "alone")


def test_a_continued_run_keeps_its_plan_until_the_budget_changes(tune, tmp_path):
    def micro_batches(**options):
        stored = json.loads((tune(tmp_path, batch=2, **options) / "plan.json").read_text())
        return stored, [phase["micro_batch"] for phase in stored["phases"]]

    stored, first = micro_batches(steps=2)
    stored["phases"][1] |= {"micro_batch": 1, "text_batch": 1}
    (tmp_path / "plan.json").write_text(json.dumps(stored))
    assert (first, micro_batches(steps=3)[1]) == ([2, 2], [2, 1])
    assert micro_batches(steps=4, memory="20GiB")[1] == [2, 2]


def test_a_hurried_run_goes_on_with_the_clips_that_it_read(tune, tmp_path):
    for number in range(12):
        soundfile.write(tmp_path / f"{number}.wav", hum(0.5, 100 + number, 16000), 16000)
    (tmp_path / "list.txt").write_text("".join(f"{n}.wav|Good morning.\n" for n in range(12)))
    run = tune(tmp_path / "run", tmp_path / "list.txt", steps=3, minutes=1e-6)
    first = json.loads((run / "run.json").read_text())
    assert len(first["read_clips"]) < 12
    tune(run, tmp_path / "list.txt", steps=3, minutes=10)
    assert json.loads((run / "run.json").read_text())["read_clips"] == first["read_clips"]
    assert (summary(run)["resumed_from"], summary(run)["steps"]) == ([2], 3)
