"""Several processes make the updates that one would."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import soundfile
import torch
from stepping import assert_same_gradients, step_gradients
from tiny import hum, tiny_model
from tiny_mlstm import mlstm_phase
from tiny_phases import batch_with, phases_of, phases_on_corpus, recipe_of

import leantts
from leantts.runtime.distributed import init_distributed
from leantts.runtime.plan import Plan
from leantts.runtime.spawning import run_rank, spawn_ranks
from leantts.store.documents import read_tensors, write_tensors
from leantts.training.checkpoint import CheckpointStore
from leantts.training.engine import Setup

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="gloo on Linux's loopback"),
]


def updates(recordings, setup=None):
    """Every phase's gradients at batch 3, which two do not divide, and a joint step of one clip."""
    seen = {}
    for name, phase in phases_of(recordings, "styletts2", batch=3).items():
        seen[name] = step_gradients(phase, Plan(1), batch_with(phase, own_text=0, rebuilt=0), setup)
    phase = phases_of(recordings, "full", batch=1)["joint"]
    seen["one clip"] = step_gradients(phase, Plan(1), batch_with(phase, rebuilt=1), setup)
    seen["mlstm"] = step_gradients(mlstm_phase(recordings, 3), Plan(1), None, setup)
    for recipe in ("quick", "aligner", "plbert"):
        model = tiny_model() if recipe == "quick" else None
        for phase in phases_on_corpus(recipe_of(recipe, recordings, model, batch=3)):
            seen[f"{recipe} {phase.name}"] = step_gradients(phase, Plan(1), None, setup)
    return seen


def rank_main(job):
    with init_distributed(torch.device("cpu")) as dist:
        seen = updates(Path(job["recordings"]), Setup(dist=dist))
    flat = {
        f"{name}/{number}/{module}": gradient
        for name, each in seen.items()
        for number, step in enumerate(each)
        for module, gradient in step.items()
    }
    write_tensors(Path(job["out"]), flat)


def test_two_ranks_make_the_update_of_one_in_every_phase(recordings, tmp_path, monkeypatch):
    alone = updates(recordings)
    paths = [str(Path(__file__).parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, paths)))
    spawn_ranks(
        "test_distributed", [{"recordings": recordings, "out": tmp_path / name} for name in "01"]
    )
    first, second = (read_tensors(tmp_path / name) for name in "01")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert len(alone["joint"]) == len(alone["one clip"]) == 4
    assert len(first) == sum(len(step) for each in alone.values() for step in each)
    for name, expected in alone.items():
        ours = [{m: first[f"{name}/{n}/{m}"] for m in step} for n, step in enumerate(expected)]
        assert_same_gradients(ours, expected, 1e-5)


def arguments(recordings, tiny_base, run):
    options = ["--steps", 10, "--batch", 3, "--crop", 1, "--set", "checkpoint.every_steps=1"]
    command = ["-m", "leantts", "finetune", recordings, "-o", run, "--base", tiny_base, *options]
    return [*map(str, command), "--device", "cpu"]


def kill_a_rank_in_training(launcher, run):
    while len(list(run.glob("checkpoints/[0-9]*"))) < 2:
        assert launcher.poll() is None
        time.sleep(0.02)
    psutil.Process(launcher.pid).children()[-1].send_signal(signal.SIGKILL)


def test_a_dead_rank_ends_the_job_and_another_number_of_ranks_finishes_it(
    recordings, tiny_base, tmp_path
):
    run = tmp_path / "run"
    command = [sys.executable, *arguments(recordings, tiny_base, run), "--gpus", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
        kill_a_rank_in_training(job, run)
        errors = job.communicate()[1]
    assert job.returncode == 2
    assert "Batch: 3 = 2 + 1 over 2 processes" in errors
    assert "of 2 was killed by signal 9" in errors
    assert "Traceback" not in errors
    leantts.finetune(recordings, run, base=tiny_base, steps=10, batch=3, crop=1)
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["steps"], len(summary["resumed_from"])) == (10, 1)


@contextmanager
def torchrun_nodes(*commands):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nnodes={len(commands)}"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    nodes = [
        subprocess.Popen(
            [*torchrun, f"--node-rank={rank}", *command],
            env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
        )
        for rank, command in enumerate(commands)
    ]
    try:
        yield nodes
    finally:
        for node in nodes:
            node.terminate()


def test_two_torchrun_nodes_finish_a_run_even_if_one_has_to_restart(
    recordings, tiny_base, tmp_path
):
    run = tmp_path / "run"
    command = ["--max-restarts=2", *arguments(recordings, tiny_base, run)]
    with torchrun_nodes(command, command) as nodes:
        kill_a_rank_in_training(nodes[1], run)
        assert [node.wait(timeout=600) for node in nodes] == [0, 0]
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["steps"], len(summary["resumed_from"])) == (10, 1)


def test_nodes_with_different_settings_are_refused(recordings, tiny_base, tmp_path, capfd):
    command = arguments(recordings, tiny_base, tmp_path / "run")
    with torchrun_nodes(command, [*command, "--set", "rates.trunk=0.5"]) as nodes:
        assert all(node.wait(timeout=600) for node in nodes)
    assert "The machines differ in rates.trunk" in capfd.readouterr().err


def test_ranks_keep_to_the_minutes_and_answer_the_callers_hooks(
    tiny_base, tmp_path, monkeypatch, capfd
):
    for number in range(12):
        soundfile.write(tmp_path / f"{number}.wav", hum(0.5, 100 + number, 16000), 16000)
    (tmp_path / "list.txt").write_text("".join(f"{n}.wav|Good morning.\n" for n in range(12)))
    run, steps, stop = tmp_path / "run", [], threading.Event()
    options = {"base": tiny_base, "crop": 1, "device": "cpu", "gpus": 2, "quiet": True}
    leantts.finetune(tmp_path / "list.txt", run, minutes=1e-6, progress=steps.append, **options)
    assert len(json.loads((run / "run.json").read_text())["read_clips"]) < 12
    assert [step["step"] for step in steps] == [1, 2]

    # As on Windows, where a process cannot catch what another sends it.
    send = subprocess.Popen.send_signal
    monkeypatch.setattr(subprocess.Popen, "send_signal", lambda job, _: send(job, signal.SIGKILL))
    hooks = {"progress": lambda _: stop.set(), "stop": stop}
    leantts.finetune(tmp_path / "list.txt", run, minutes=60, steps=500, **hooks, **options)
    saved = CheckpointStore(run / "checkpoints").newest()[1].steps
    assert 2 < saved == len((run / "metrics.jsonl").read_text().splitlines()) < 500
    assert capfd.readouterr() == ("", "")


def test_more_gpus_than_there_are_is_refused(recordings, tiny_base, tmp_path):
    with pytest.raises(leantts.LeanTTSError, match="--gpus 33 needs 33 GPUs"):
        leantts.finetune(recordings, tmp_path / "run", base=tiny_base, gpus=33)


if __name__ == "__main__":
    run_rank(rank_main)
