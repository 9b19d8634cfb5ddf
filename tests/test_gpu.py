"""What only a GPU can show."""

import json

import pytest
import torch

import leantts

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
SHORT = {"slm_step.shortest": 1, "slm_step.longest": 1.5}
OPTIONS = {"recipe": "styletts2", "arch": "tiny", "batch": 3, "crop": 1, "overrides": SHORT}


def summary(run):
    return json.loads((run / "summary.json").read_text())


@pytest.mark.parametrize("precision", ["fp32", "auto", "fp16"])
def test_every_phase_runs_and_resumes(recordings, tmp_path, precision):
    for steps in (5, 6):
        run = leantts.train(recordings, tmp_path, steps=steps, precision=precision, **OPTIONS)
    assert (summary(run)["skipped"], summary(run)["resumed_from"]) == (0, [5])


def test_the_full_recipe_keeps_within_the_budget_of_a_4_gb_card():
    options = {"recipe": "full", "arch": "libritts", "phase": "joint", "precision": "fp32"}
    result = leantts.plan(memory="3.75GiB", measure=True, **options)
    assert result["phases"][0]["updates"]["wd"] == 1
    assert result["peak_bytes"] < 3.75 * 2**30


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="fewer than two GPUs")
def test_two_gpus_share_every_phase(recordings, tmp_path):
    assert summary(leantts.train(recordings, tmp_path, steps=5, gpus=2, **OPTIONS))["steps"] == 5
