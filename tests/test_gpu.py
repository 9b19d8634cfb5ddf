"""The GPU branches, on a real card if there is one and otherwise on the simulated one."""

import json
import re
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient
from gpu_runner import is_simulated
from stepping import assert_same_gradients, step_gradients
from test_nvidia_training import tacotron_case, waveglow_case
from test_whisper_slm import joint, write_whisper
from tiny import tiny_model
from tiny_mlstm import mlstm_phase
from tiny_nvidia import TACOTRON_V2, WAVEGLOW_V2
from tiny_phases import phases_of, phases_on_corpus, recipe_of

import leantts
from leantts.audio.io import read_audio
from leantts.data.ingest import transcription
from leantts.evaluation import evaluate
from leantts.launch import self_test
from leantts.launch.memory_plan import free_bytes
from leantts.planner.footprint import Target, trace
from leantts.recipes.registry import RECIPES
from leantts.runtime.distributed import DistributedContext
from leantts.runtime.kernels import without_tf32
from leantts.runtime.memory import release_unused, within_budget
from leantts.runtime.rng import drawing_on_host
from leantts.server.app import Access, create_app
from leantts.server.voices import Voices
from leantts.training.engine import Setup, open_engine
from leantts.training.manager import first_non_finite

pytestmark = [pytest.mark.gpu, pytest.mark.slow]

CARD = torch.device("cuda", 0)
WHOLE = Path(__file__).parent / "fixtures" / "whole-v1"
SHORT = {"slm_step.shortest": 1, "slm_step.longest": 1.5}
OPTIONS = {"recipe": "styletts2", "arch": "tiny", "batch": 3, "crop": 1, "overrides": SHORT}
# A real card has an FFT of its own, and iSTFTNet's input phases jump by 2 pi with its last bit.
AGREEMENT = 2e-3 if is_simulated() else 0.1
# `styletts2` is `stage1` and then `stage2`. The phases left out do a part of what a later one does.
PHASES = [
    ("quick", "prosody"),
    ("quick", "timbre"),
    ("voice", "timbre"),
    ("aligner", "aligner"),
    ("plbert", "plbert"),
    ("stage1", "adversarial"),
    ("stage2", "prosody"),
    ("stage2", "joint"),
    ("full", "joint"),
    ("prompt", "prompt"),
    ("waveglow", "waveglow"),
    ("tacotron2", "tacotron2"),
]
each_phase = pytest.mark.parametrize(("recipe", "name"), PHASES)


@pytest.fixture(autouse=True)
def _true_fp32():
    with without_tf32():
        yield


@pytest.fixture
def _host_draws():
    with drawing_on_host():
        yield


def case_of(recordings, recipe, name, batch=1):
    """A new phase on the host, and a batch for it."""
    if recipe in ("waveglow", "tacotron2"):
        return {"waveglow": waveglow_case, "tacotron2": tacotron_case}[recipe]()
    if recipe in ("stage1", "stage2", "full"):
        phases = phases_of(recordings, recipe, batch=batch).values()
    else:
        model = tiny_model() if recipe in ("quick", "voice", "prompt") else None
        changes = {"weights.slm": 1} if recipe == "quick" else {}
        phases = phases_on_corpus(recipe_of(recipe, recordings, model, batch=batch, **changes))
    (phase,) = [phase for phase in phases if phase.name == name]
    return phase, phase.batch(0)


def on_host(steps):
    return [{module: gradient.cpu() for module, gradient in step.items()} for step in steps]


@contextmanager
def room_for(size):
    """Cap the allocator at `size` bytes more than it holds."""
    release_unused(cycles=True)
    # The simulated card takes a cap of 0 for none.
    with within_budget(CARD, torch.cuda.memory_reserved() + size + 1, 0):
        yield


def summary(run):
    return json.loads((run / "summary.json").read_text())


def test_no_recipe_is_left_out():
    assert {recipe for recipe, _ in PHASES} | {"styletts2"} == set(RECIPES)


@each_phase
@pytest.mark.usefixtures("_host_draws")
def test_an_update_agrees_with_the_cpus(recordings, recipe, name):
    phase, batch = case_of(recordings, recipe, name)
    expected = step_gradients(phase, phase.plans(len(batch), False)[0], batch)
    phase, batch = case_of(recordings, recipe, name)
    found = step_gradients(phase, phase.plans(len(batch), True)[0], batch, Setup(CARD))
    assert all(gradient.is_cuda for step in found for gradient in step.values())
    assert_same_gradients(on_host(found), expected, AGREEMENT)


@each_phase
@pytest.mark.parametrize(
    ("dtype", "plan"), [(torch.bfloat16, -1), (torch.float16, 0)], ids=["bf16-lean", "fp16-fast"]
)
def test_16_bits_update_every_module(recordings, recipe, name, dtype, plan):
    if dtype == torch.bfloat16 and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("the card has no bf16")
    phase, batch = case_of(recordings, recipe, name)
    plans = [phase.plans(len(batch), True)[plan]]
    with open_engine(phase, plans, Setup(CARD, dtype)) as engine:
        result = engine.update(batch)
    assert result.fault is None
    assert set(result.updated) == {group.module for group in phase.param_groups()}
    assert all(weight.isfinite().all() for weight in phase.weights.parameters())


@pytest.mark.usefixtures("_host_draws")
def test_mlstms_agree_with_the_cpus_and_train_in_16_bits(recordings):
    phase = mlstm_phase(recordings, 2)
    batch, (fastest, *_, leanest) = phase.batch(0), phase.plans(2, True)
    expected = step_gradients(phase, phase.plans(2, False)[0], batch)
    phase = mlstm_phase(recordings, 2)
    found = step_gradients(phase, fastest, batch, Setup(CARD))
    assert_same_gradients(on_host(found), expected, AGREEMENT)

    block, seen = phase.model.network.predictor.curve_lstm.blocks[1], set()
    for layer in (block.up, block.gates):
        layer.register_forward_hook(lambda layer, _, output: seen.add((layer, output.dtype)))
    has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    for dtype, plan in [(torch.float16, fastest), (torch.bfloat16, leanest)][: 1 + has_bf16]:
        seen.clear()
        with open_engine(phase, [plan], Setup(CARD, dtype)) as engine:
            result = engine.update(batch)
        assert result.fault is None
        assert "predictor" in result.updated
        assert seen == {(block.up, dtype), (block.gates, torch.float32)}


def test_whisper_as_the_slm_computes_in_16_bits_on_an_fp32_mel(recordings, tmp_path):
    has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    dtype = torch.bfloat16 if has_bf16 else torch.float16
    phase, seen = joint(recordings, write_whisper(tmp_path), batch=1), set()
    phase.model.slm.encoder.whisper.conv1.register_forward_hook(
        lambda _, inputs, output: seen.add((inputs[0].dtype, output.dtype, output.is_cuda))
    )
    with open_engine(phase, [phase.plans(1, True)[-1]], Setup(CARD, dtype)) as engine:
        result = engine.update(phase.batch(0))
    assert result.fault is None
    assert set(result.updated) == {group.module for group in phase.param_groups()}
    assert seen == {(torch.float32, dtype, True)}


def test_the_optimisers_state_on_the_host_gives_the_same_weights():
    def two_updates(host_state):
        phase, batch = waveglow_case()
        plan = replace(phase.plans(3, True)[0], host_state=host_state)
        with open_engine(phase, [plan], Setup(CARD)) as engine:
            for step in range(2):
                engine.update(batch, step)
            places = {t.device.type for t in engine.optimizer.tensors().values() if t.dim()}
        return phase.weights.cpu().state_dict(), places

    (kept, on_card), (moved, off_card) = two_updates(False), two_updates(True)
    assert (on_card, off_card) == ({"cuda"}, {"cpu"})
    torch.testing.assert_close(moved, kept)
    unchanged = waveglow_case()[0].weights.state_dict()
    assert not all(torch.equal(moved[key], unchanged[key]) for key in moved)


def test_a_step_that_meets_the_cards_cap_is_made_on_a_leaner_plan(recordings, caplog):
    phase, batch = case_of(recordings, "stage1", "reconstruct", batch=4)
    fastest, *_, leanest = phase.plans(4, True)
    release_unused(cycles=True)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    expected = on_host(step_gradients(phase, fastest, batch, Setup(CARD)))
    needed = torch.cuda.max_memory_allocated() - before

    phase, batch = case_of(recordings, "stage1", "reconstruct", batch=4)
    with room_for(needed * 3 // 4):
        found = on_host(step_gradients(phase, fastest, batch, Setup(CARD), [leanest]))
    assert "Trying again with a leaner plan" in caplog.text
    assert_same_gradients(found, expected, AGREEMENT)


def test_the_default_budget_leaves_room_for_the_libraries():
    with within_budget(CARD, free_bytes(CARD), Target("cuda").unseen_bytes):
        free, total = torch.cuda.mem_get_info()
        may_take = torch.cuda.get_per_process_memory_fraction() * total
        assert 2**28 < free - (may_take - torch.cuda.memory_reserved()) < 2**29


def test_finetune_transcribes_trains_and_resumes_on_the_card(
    recordings, tiny_base, tmp_path, monkeypatch, caplog
):
    devices = []

    def whisper(name, language, device):
        devices.append(device)
        return lambda clips: [transcription.Hypothesis("Bring a lamp.", 0.9, 0, "en")] * len(clips)

    monkeypatch.setattr(transcription, "Whisper", whisper)
    (untranscribed := tmp_path / "clips").mkdir()
    for name in ("0.wav", "1.wav", "4.wav"):
        (untranscribed / name).write_bytes((recordings / name).read_bytes())
    for steps in (2, 3):
        options = {"base": tiny_base, "steps": steps, "batch": 2, "device": "cuda"}
        run = leantts.finetune(untranscribed, tmp_path / "run", **options)
    assert devices == ["cuda:0"]
    assert (summary(run)["skipped"], summary(run)["resumed_from"]) == (0, [2])
    assert leantts.load(run, device="cpu").say("Yes.").samples.any()


def test_train_passes_from_phase_to_phase_in_fp16(recordings, tmp_path):
    options = OPTIONS | {"recipe": "stage1", "batch": 1, "precision": "fp16"}
    run = leantts.train(recordings, tmp_path, steps=2, **options)
    assert (summary(run)["steps"], summary(run)["skipped"]) == (2, 0)


@pytest.mark.skipif(is_simulated(), reason="too slow on the simulated card")
@pytest.mark.parametrize("precision", ["fp32", "auto", "fp16"])
def test_every_phase_runs_and_resumes(recordings, tmp_path, precision):
    for steps in (5, 6):
        run = leantts.train(recordings, tmp_path, steps=steps, precision=precision, **OPTIONS)
    assert (summary(run)["skipped"], summary(run)["resumed_from"]) == (0, [5])


@pytest.fixture
def commands(tiny_base, recordings):
    return {
        "voice": ["say", "Bring a lamp.", "--model", tiny_base],
        "like": ["say", "Bring a lamp.", "--model", WHOLE, "--like", recordings / "0.wav"],
        "tacotron2": ["say", "Yes.", "--model", TACOTRON_V2, "--vocoder", WAVEGLOW_V2],
        "vocode": ["vocode", recordings / "5.wav", "--model", WAVEGLOW_V2],
    }


@pytest.mark.parametrize("name", ["voice", "like", "tacotron2", "vocode"])
@pytest.mark.usefixtures("_host_draws")
def test_the_card_speaks_as_the_cpu_does(command, commands, tmp_path, name):
    def speech(device):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.max_memory_allocated()
        status, _, errors = command(*commands[name], "-o", tmp_path / "a.wav", "--device", device)
        assert status == 0, errors
        assert (torch.cuda.max_memory_allocated() > before) == (device == "cuda")
        return read_audio(tmp_path / "a.wav")[0]

    expected = speech("cpu")
    assert np.linalg.norm(speech("cuda") - expected) < AGREEMENT * np.linalg.norm(expected)


@pytest.fixture
def _judges(monkeypatch):
    """Stand-ins for the four networks of `eval`, which run on the CPU whatever speaks."""

    class Likeness:
        def __init__(self, recordings):
            self.ceiling = lambda: 0.9

        def __call__(self, samples, rate):
            return float(np.abs(samples).mean())

    monkeypatch.setattr(evaluate, "Transcriber", lambda _: lambda *_: "the")
    monkeypatch.setattr(evaluate, "Likeness", Likeness)
    monkeypatch.setattr(evaluate, "quality", lambda *_: 3.0)
    monkeypatch.setattr(evaluate, "naturalness", lambda *_: 3.0)
    monkeypatch.setattr(evaluate, "word_error_rate", lambda *_: 1.0)
    monkeypatch.setattr(evaluate, "english_sentences", lambda: ["It rains."])


@pytest.mark.usefixtures("_judges")
def test_eval_speaks_on_the_card(command, tiny_base, recordings):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.max_memory_allocated()
    assert command("eval", tiny_base, recordings, "--device", "cpu")[0] == 0
    assert torch.cuda.max_memory_allocated() == before
    status, output, errors = command("eval", tiny_base, recordings, "--json")
    assert status == 0, errors
    assert json.loads(output)["likeness"] > 0
    assert torch.cuda.max_memory_allocated() > before


@pytest.mark.usefixtures("_judges")
@pytest.mark.parametrize("name", ["voice", "vocode", "eval"])
def test_a_command_that_runs_out_of_memory_says_so(
    command, commands, tiny_base, recordings, tmp_path, name
):
    arguments = ["eval", tiny_base, recordings]
    if name != "eval":
        arguments = [*commands[name], "-o", tmp_path / "a.wav"]
    with room_for(0):
        status, _, errors = command(*arguments)
    assert status == 2
    assert "Memory ran out (CUDA out of memory)" in errors
    assert not list(tmp_path.iterdir())


def test_the_server_reports_a_full_card_and_then_goes_on(tiny_base):
    app = create_app(Voices(leantts.load(tiny_base, device="cuda")), Access(), 2)
    request = {"input": "We walked home in the rain at night.", "response_format": "pcm"}
    with TestClient(app, "http://localhost", raise_server_exceptions=False) as client:
        with room_for(0):
            refused = client.post("/v1/audio/speech", json=request)
        served = client.post("/v1/audio/speech", json=request)
    assert (refused.status_code, served.status_code) == (500, 200)
    assert "Memory ran out" in refused.json()["error"]["message"]
    assert any(served.content)


def test_the_doctor_lists_a_card_that_nvml_does_not_tell_of(command, monkeypatch):
    monkeypatch.setattr("leantts.launch.doctor._RECIPES", [])
    monkeypatch.setattr("leantts.launch.doctor.list_gpus", list)
    assert f"cuda:0, {torch.cuda.get_device_name(0)}, " in command("doctor")[1]


def test_the_doctors_test_reports_agreement_memory_time_and_compiling(command, monkeypatch):
    monkeypatch.setattr(self_test, "_STEPS", [("quick", "tiny", "timbre")])
    status, output, errors = command("doctor", "--test")
    assert status == 0, output + errors
    assert re.fullmatch(r"```text\nleantts .*\n```\n", output, re.DOTALL)
    assert 0 < float(re.search(r"fp16: losses differ by up to (\S+),", output)[1]) < 0.05
    assert re.search(r"Tensors: predicted \d.*, measured \d", output)
    assert re.search(r"Seconds a step: predicted \d.* to \d.*, measured \d", output)
    assert ("It is turned off" if is_simulated() else "It works") in output


def test_the_doctors_test_fails_a_card_that_disagrees_and_goes_on(command, monkeypatch):
    def update(setup):
        gradient = torch.tensor([1.0, 0.1 * (setup.device.type == "cuda")])
        return self_test._Update({"mel": 1.0}, [gradient])

    monkeypatch.setattr(self_test, "_update", update)
    monkeypatch.setattr(self_test, "_STEPS", [])
    status, output, errors = command("doctor", "--test")
    assert status == 2
    assert re.search(r"fp32: .* 1\.0e-01.*FAILED.*torch\.compile\n  It", output, re.DOTALL)
    assert "Failed: Agreement with the CPU." in errors


@pytest.mark.skipif(is_simulated(), reason="a full-size step needs a real card")
def test_the_full_recipe_keeps_within_the_budget_of_a_4_gb_card():
    options = {"recipe": "full", "arch": "libritts", "phase": "joint", "precision": "fp32"}
    result = leantts.plan(memory="3.75GiB", measure=True, **options)
    assert result["phases"][0]["updates"]["wd"] == 1
    assert result["peak_bytes"] < 3.75 * 2**30


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="fewer than two GPUs")
def test_two_gpus_share_every_phase(recordings, tmp_path):
    assert summary(leantts.train(recordings, tmp_path, steps=5, gpus=2, **OPTIONS))["steps"] == 5


@pytest.mark.skipif(not is_simulated(), reason="only the simulated card counts launches")
@pytest.mark.parametrize("index", [0, -1], ids=["fastest", "leanest"])
def test_an_update_has_the_predicted_launches_and_few_waits(recordings, index):
    phase = phases_of(recordings, "full", batch=2)["joint"]
    plan, target = phase.plans(2, True)[index], Target("cuda", precision=torch.bfloat16)
    predicted = trace(phases_of(recordings, "full", True, batch=2)["joint"], plan, target)
    with open_engine(phase, [plan], Setup(CARD, torch.bfloat16)) as engine:
        counters = torch.cuda.simulated_counters
        counters.launches = counters.waits = 0
        assert engine.update([phase.largest_sample()] * 2).fault is None
        assert counters.launches == pytest.approx(predicted.cost.launches, rel=0.15)
        assert counters.waits <= 20


@pytest.mark.skipif(not is_simulated(), reason="only the simulated card counts waits")
def test_the_check_of_the_weights_waits_once():
    tensors = {f"{n}": torch.ones(2, device=CARD if n % 2 else "cpu") for n in range(20)}
    tensors["7"][1] = tensors["12"][0] = torch.nan
    torch.cuda.simulated_counters.waits = 0
    assert first_non_finite(tensors) == "7"
    assert torch.cuda.simulated_counters.waits == 1


def test_a_rank_without_clips_sums_offloaded_modules_gradients_on_the_card(recordings):
    phase, batch = case_of(recordings, "full", "prosody")
    devices = set()

    class SecondRank(DistributedContext):
        def all_gather(self, value, patient=False):
            return ["+" * len(value) if isinstance(value, str) else value, value]

        def _add(self, tensor):
            devices.add(tensor.device)

    plan = phase.plans(1, True)[-1]
    assert plan.offload
    with open_engine(phase, [plan], Setup(CARD, dist=SecondRank(1, 2))) as engine:
        assert "decoder" in engine.update(batch).updated
    assert devices == {CARD}


def test_running_out_of_memory_in_the_optimiser_is_explained():
    phase, batch = waveglow_case()
    with open_engine(phase, phase.plans(3, True), Setup(CARD)) as engine:
        engine.optimizer.step = lambda: torch.empty(2**40, device=CARD)
        with pytest.raises(leantts.LeanTTSError, match="Memory ran out"):
            engine.update(batch)
