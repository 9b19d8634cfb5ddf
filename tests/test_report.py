"""`report.html`, in a real browser."""

import json
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import pytest
import soundfile
import torch
from playwright.sync_api import expect
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny import hum

import leantts
from leantts.data.prepare import open_source
from leantts.evaluation import evaluate
from leantts.recipes.styletts2.config import LossWeights
from leantts.recipes.styletts2.quick import QuickPhase
from leantts.report import board, glossary, records, reporter, samples
from leantts.report.metrics import Curve, Metrics
from leantts.report.page import write_page
from leantts.report.reporter import Reporter
from leantts.training.engine import Engine

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parent / "fixtures"
MARKUP = "</td><script>document.title='x'</script><img src=a> {{ 7*7 }} &amp;"
OPTIONS = {"steps": 4, "crop": 1}


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a copy of a run's page alone and offline, and fails on any request or complaint."""
    page, trouble = browser.new_page(offline=True), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on(
        "request",
        lambda r: r.url.startswith("data:") or r.is_navigation_request() or trouble.append(r.url),
    )

    def visit(run):
        page.goto(Path(shutil.copy(run / "report.html", tmp_path)).as_uri())
        return page

    yield visit
    page.close()
    assert trouble == []


@pytest.fixture(scope="module")
def source(recordings, tmp_path_factory):
    folder = shutil.copytree(recordings, tmp_path_factory.mktemp("source") / "clips")
    soundfile.write(folder / "short.wav", hum(0.3, 150, 16000), 16000)
    with (folder / "list.txt").open("a") as listing:
        listing.write(f"<b>gone.wav|Gone.|ann\nshort.wav|{MARKUP}|ann\n")
    return folder


@pytest.fixture(scope="module")
def tune(source, tiny_base):
    return lambda out, **changes: leantts.finetune(source, out, base=tiny_base, **OPTIONS | changes)


@pytest.fixture(scope="module")
def run(tune, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reporter, "_FREE_SECONDS", float("inf"))
        patch.setattr(QuickPhase, "least_validation_interval", 1)
        return tune(tmp_path_factory.mktemp("runs") / "<i>me", steps=8)


def lines(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def snapshots(run):
    paths = (records.snapshot_file(run, step) for step in records.snapshot_steps(run))
    return [records.read_if_whole(path, records.Snapshot) for path in paths]


def test_the_same_sentences_play_before_and_at_each_checkpoint(run, visit):
    page = visit(run)
    steps = [f"Step {line['step']}" for line in lines(run) if "validation" in line]
    expect(page.locator("#checkpoints h4")).to_have_text(steps)
    expect(page.locator(".checkpoint figcaption")).to_contain_text(
        ["The rain had stopped", "Shall we walk"] * (1 + len(steps))
    )
    expect(page.locator(".best")).to_have_count(1)
    players = page.locator(".checkpoint audio")
    assert players.nth(0).get_attribute("src") != players.nth(-2).get_attribute("src")
    before = players.first
    before.evaluate("player => { player.muted = true; player.playbackRate = 4; player.play() }")
    expect(before).to_have_js_property("ended", True, timeout=60_000)
    seconds = snapshots(run)[0].samples[0].seconds
    assert before.evaluate("player => player.duration") == pytest.approx(seconds, abs=0.15)
    for kind in ("spectrogram", "alignment"):
        heights = page.locator(f".checkpoint img.{kind}").evaluate_all(
            "i => i.map(e => e.naturalHeight)"
        )
        assert len(heights) == players.count()
        assert min(heights) > 20


def with_notes(run, folder, **changes):
    """A copy of the run whose page is written from changed notes."""
    copy = shutil.copytree(run, folder)
    notes = records.notes_file(copy)
    notes.write_text(json.dumps(json.loads(notes.read_text()) | changes))
    metrics = Metrics(copy / "metrics.jsonl")
    list(metrics.read_on())
    write_page(copy, metrics)
    return copy


def test_the_recording_before_and_best_stand_together_at_the_top(run, tmp_path, visit):
    best = next(each for each in snapshots(run) if each.step == 4)
    top = visit(with_notes(run, tmp_path / "fourth", best_step=4)).locator("section").first
    expect(top.locator("h3")).to_have_text(["The speaker", "Before", "Best"])
    expect(top.locator(".moment").last).to_contain_text("step 4")
    assert top.locator("audio").last.get_attribute("src").endswith(best.samples[-1].audio)
    top = visit(with_notes(run, tmp_path / "none", best_step=0)).locator("section").first
    expect(top.locator(".moment").last).to_contain_text("The same as Before")


def test_one_sentence_says_how_each_phase_went(run, tmp_path, visit):
    copy = shutil.copytree(run, tmp_path / "log")
    log = [
        {"step": 1, "phase": "prosody", "validation_before": {"a": 9}, "validation": {"a": 7}},
        {"step": 2, "phase": "prosody", "validation": {"a": 8}},
        {"step": 3, "phase": "timbre", "validation_before": {"b": 1}, "validation": {"b": 2}},
    ]
    (copy / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in log))
    expect(visit(with_notes(copy, tmp_path / "run")).locator("#outcome")).to_have_text(
        "The run finished, and its validation loss fell from 9.000 to 7.000 in the prosody phase, "
        "and did not fall in the timbre phase."
    )


def test_validation_figures_stand_only_beside_those_of_their_phase(run, visit):
    groups = visit(run).locator("#checkpoints details")
    expect(groups.locator("h3")).to_have_text(["prosody", "timbre"])
    for index, phase in enumerate(["prosody", "timbre"]):
        own = [line for line in lines(run) if line["phase"] == phase and "validation" in line]
        figures = [f"{phase} validation {sum(line['validation'].values()):.3f}" for line in own]
        expect(groups.nth(index).get_by_text("validation")).to_have_text(figures)


def test_each_loss_is_explained_in_a_line(run, visit):
    assert_losses_are_explained(visit(run))
    assert LossWeights.model_fields.keys() <= glossary.LOSSES.keys()


def assert_losses_are_explained(page):
    meanings = page.locator(".charts figcaption .aside").all_text_contents()
    assert meanings
    assert all(meanings)


def test_nothing_overflows_at_360_px(run, tmp_path, visit):
    copy = shutil.copytree(run, tmp_path / "scored")
    scores = json.loads((FIXTURES / "report-v1" / "eval.json").read_text())
    scores["sentences"][0]["speaker"] = "a_speaker_with_a_rather_long_name_" * 2
    records.evaluation_file(copy).write_text(json.dumps(scores))
    page = visit(with_notes(copy, tmp_path / "run"))
    page.set_viewport_size({"width": 360, "height": 740})
    page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.fixture
def watcher(run, source, tmp_path):
    """A reporter that continues a copy of the run, in `tmp_path / "run"`, that had failed."""
    copy = with_notes(run, tmp_path / "run", status="Failed", failure="An earlier failure.")
    watcher, dataset = Reporter(copy, lambda: 0.0, None), open_source(source)
    watcher.begin(dataset, {dataset.clips[0]: Path()}, {}, (), lambda *_: ((), ""))
    return watcher


@pytest.mark.parametrize(
    ("error", "shown"),
    [(leantts.LeanTTSError(MARKUP), MARKUP), (OSError("No \udcff."), "OSError: No ?.")],
)
def test_a_failed_run_says_why(watcher, tmp_path, visit, error, shown):
    with pytest.raises(type(error)), watcher.watching(float("inf")):
        raise error
    expect(visit(tmp_path / "run").locator("#outcome")).to_have_text(f"The run failed: {shown}")


def test_what_a_killed_run_leaves_does_not_say_that_it_is_training(watcher, run, tmp_path, visit):
    watcher.checkpoint()
    for left in (tmp_path / "run", with_notes(run, tmp_path / "older", status="Training")):
        page = visit(left)
        expect(page.locator("header dd").first).to_have_text("Unfinished")
        expect(page.locator("#outcome")).to_contain_text(
            "if it is no longer running, it was killed"
        )
        expect(page.locator("body")).not_to_contain_text("Training")
    assert "failure" not in records.notes_file(tmp_path / "run").read_text()


def test_every_loss_of_every_phase_has_its_curve_and_memory_its_plan(run, visit):
    page, plan = visit(run), json.loads((run / "plan.json").read_text())
    expect(page.locator("header")).to_contain_text("Finished")
    expect(page.locator("#losses h3")).to_have_text(["prosody", "timbre"])
    for index, phase in enumerate(plan["phases"]):
        own = [line for line in lines(run) if line["phase"] == phase["name"]]
        for term in own[0]["losses"]:
            chart = page.locator(".charts").nth(index).get_by_label(f"{term} by step", exact=True)
            heights = chart.locator(".training circle").evaluate_all(
                "c => c.map(e => e.cy.baseVal.value)"
            )
            values = [line["losses"][term] for line in own]
            assert len(heights) == len(values)
            assert heights[values.index(max(values))] == min(heights)
        predicted = (phase["tensor_bytes"] + phase["margin_bytes"]) / 2**30
        expect(page.locator("#memory tr").nth(index + 1)).to_contain_text(f"{predicted:.2f} GiB")
    peak = json.loads((run / "summary.json").read_text())["peak_bytes"]
    expect(page.locator("#memory")).to_contain_text(f"so far is {peak / 2**30:.2f} GiB")


def test_what_was_skipped_is_named_and_stays_text(run, visit):
    page = visit(run)
    expect(page).to_have_title("<i>me · leantts")
    skipped = page.locator("#skipped details").first
    expect(skipped.locator("tr")).to_contain_text([MARKUP, "<b>gone.wav, line 7"])
    expect(page.locator("script, h1 i, #skipped img, #skipped b")).to_have_count(0)


def test_eval_adds_its_scores(run, source, tmp_path, monkeypatch, visit):
    copy = shutil.copytree(run, tmp_path / "run")
    row = evaluate.Sentence("ann", None, "Said.", MARKUP, 0.8, 4.0)
    given = evaluate.Scores(0.025, 0.812, 3.9, None, 4.1, (row,), 0.01, 4.25, 4.4, "Train on.")
    monkeypatch.setattr(evaluate, "score", lambda *_: given)
    evaluate.evaluate(copy, source)
    scores = visit(copy).locator("#scores")
    expect(scores.locator("dd")).to_contain_text(["2.5%", "0.812", "3.90", "4.25"])
    expect(scores).to_contain_text("Train on.")
    stored = records.read_if_whole(FIXTURES / "report-v2/eval.json", records.Evaluation)
    assert (stored.naturalness, stored.advice) == (4.25, "Train on.")
    expect(scores).to_contain_text(MARKUP)


def test_the_report_changes_neither_the_weights_nor_the_draws(run, tune, tmp_path, monkeypatch):
    monkeypatch.setattr(Reporter, "checkpoint", lambda _: None)
    unwatched = tune(tmp_path / "run", steps=8)
    assert not snapshots(unwatched)
    for name in ("model/model.safetensors", "last/model.safetensors", "last/model.json"):
        assert (unwatched / name).read_bytes() == (run / name).read_bytes()


def test_a_stopped_run_says_so_and_its_logs_go_on_without_repeats(
    tune, tmp_path, monkeypatch, visit
):
    run, update = tmp_path / "run", Engine.update

    def interrupted(engine, *arguments):
        if (run / "metrics.jsonl").exists() and len(lines(run)) == 1:
            signal.raise_signal(signal.SIGINT)
        return update(engine, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Engine, "update", interrupted)
        with pytest.raises(KeyboardInterrupt):
            tune(run)
    expect(visit(run).locator("header")).to_contain_text("Stopped")
    page = visit(tune(run))
    expect(page.locator("header dd")).to_contain_text(["Finished", "4 of 4"])
    expect(page.locator("#skipped")).to_contain_text("much too long for the recording")
    logs = EventAccumulator(str(run / "tensorboard")).Reload()
    own = [line for line in lines(run) if line["phase"] == "timbre"]
    for term in own[0]["losses"]:
        events = logs.Scalars(f"timbre/training/{term}")
        assert [event.step for event in events] == [line["step"] for line in own]
        assert [e.value for e in events] == pytest.approx([line["losses"][term] for line in own])


@pytest.fixture
def watch(run, source, tmp_path):
    """Has a reporter with the given limits look at the finished run, and gives its snapshot."""

    def watch(seconds=0.0, minutes=None, budget=float("inf"), **material):
        copy = shutil.copytree(
            run, tmp_path / "run", ignore=shutil.ignore_patterns("report*", "tensorboard")
        )
        watcher, dataset = Reporter(copy, lambda: seconds, minutes), open_source(source)
        watcher.begin(
            replace(dataset, **material),
            {dataset.clips[0]: Path()},
            {},
            (),
            samples.styletts2_samples,
        )
        with watcher.watching(budget):
            watcher.checkpoint()
        assert (copy / "report.html").exists()
        return snapshots(copy)[-1]

    return watch


@pytest.mark.parametrize(
    ("limits", "cause"),
    [({"seconds": 58, "minutes": 1}, "--minutes"), ({"budget": 2**20}, "--memory")],
)
def test_samples_give_way_to_the_runs_limits(watch, monkeypatch, limits, cause):
    monkeypatch.setattr(samples, "read_model", lambda *_: pytest.fail("It spoke."))
    assert cause in watch(**limits).note


def test_close_checkpoints_go_without_samples_but_not_the_last(tune, tmp_path, monkeypatch, visit):
    monkeypatch.setattr(reporter, "_TIME_SHARE", 1e-9)
    monkeypatch.setattr(QuickPhase, "least_validation_interval", 1)
    shown, write = [], reporter.write_page

    def spy(run, metrics):
        shown.append({step for phase in metrics.phases.values() for step in phase.scores})
        write(run, metrics)

    monkeypatch.setattr(reporter, "write_page", spy)
    run = tune(tmp_path / "run")
    best = records.read_if_whole(records.notes_file(run), records.Notes).best_step
    assert {each.step for each in snapshots(run) if each.samples} == {0, best, 4}
    expect(visit(run).locator("#checkpoints")).to_contain_text("there are no samples of step")
    # A reader of a live page sees each validation at once, and not with the next.
    assert shown[-2] == shown[-1] == {0, 1, 2, 3, 4}


def test_another_language_hears_a_held_out_sentence_and_needs_no_tensorboard(
    watch, monkeypatch, tmp_path
):
    monkeypatch.setattr(board, "find_spec", lambda _: None)
    state = torch.get_rng_state()
    [sample] = watch(language="de").samples
    assert sample.text == "The river runs past the mill."
    assert torch.equal(torch.get_rng_state(), state)
    assert not (tmp_path / "run" / "tensorboard").exists()


@pytest.mark.parametrize(
    ("recipe", "shown"),
    [
        ("plbert", set()),
        ("aligner", {"alignment"}),
        ("stage1", {"audio", "spectrogram", "alignment"}),
        ("waveglow", {"audio", "spectrogram"}),
        ("tacotron2", {"spectrogram", "alignment"}),
    ],
)
def test_a_model_that_cannot_speak_shows_what_it_can_do(recordings, tmp_path, visit, recipe, shown):
    run = leantts.train(recordings, tmp_path / "run", recipe=recipe, arch="tiny", steps=2, batch=1)
    page = visit(run)
    assert_losses_are_explained(page)
    # The best stands at the top, and whether earlier steps are shown depends on the clock.
    last = page.locator(".checkpoint", has_text=f"step {snapshots(run)[-1].step}")
    expect(last).to_have_count(1)
    parts = {"audio": "audio", "spectrogram": ".spectrogram", "alignment": ".alignment"}
    assert {name for name, part in parts.items() if last.locator(part).count()} == shown
    expect(last.locator(".note")).not_to_contain_text("No samples")


def test_a_report_in_format_1_is_still_shown_even_with_a_damaged_part(tmp_path, visit, caplog):
    run = shutil.copytree(FIXTURES / "run-v1", tmp_path / "run")
    shutil.copytree(FIXTURES / "report-v1", run / "report")
    (run / "report" / "step-00000009.json").write_text("{")
    fault = {"terms": ["loss mel"], "clips": ["a.flac"]}
    with (run / "metrics.jsonl").open("a") as log:
        line = {"step": 9, "phase": "timbre", "losses": {"mel": None}, "skipped": fault}
        log.write(json.dumps({**line, "rolled_back_to": 3}) + '\n{"step": 10')
    metrics = Metrics(run / "metrics.jsonl")
    assert list(metrics.read_on())[-1]["step"] == 9
    write_page(run, metrics)
    page = visit(run)
    expect(page.locator(".checkpoint")).to_contain_text(["Kept in model/"])
    expect(page.locator("#scores dd")).to_contain_text(["0.0%", "0.900"])
    expect(page.locator("#skipped tr")).to_contain_text(
        ["b.wav", "loss mel not finite", "of step 3"]
    )
    assert "step-00000009.json" in caplog.text


def test_a_curve_of_any_length_keeps_few_points_and_its_shape():
    curve = Curve()
    for step in range(100_000):
        curve.add(step, 2 * step)
    assert 100 < len(curve.points()) <= 240
    assert all(value == 2 * step for step, value in curve.points())
    assert curve.points()[-1][0] > 99_000


def rewound(run, folder, step):
    """A copy whose `last/` is of `step`, and whose `model/` is of the last step."""
    copy = shutil.copytree(run, folder)
    summary = json.loads((copy / "summary.json").read_text())
    (copy / "summary.json").write_text(json.dumps(summary | {"steps": step, "peak_bytes": 1}))
    notes = json.loads(records.notes_file(copy).read_text())
    changes = {"best_step": summary["steps"], "peak_bytes": {"prosody": 5 * 2**30}}
    records.notes_file(copy).write_text(json.dumps(notes | changes))
    return copy


def test_a_run_that_goes_back_keeps_its_best_step_its_peak_and_its_logs(
    run, source, tmp_path, monkeypatch, visit
):
    copy, dataset = rewound(run, tmp_path / "run", 1), open_source(source)
    monkeypatch.setattr(Reporter, "_last_is_best", lambda _: False)
    monkeypatch.setattr(board, "import_module", lambda _: __import__("a_broken_protobuf"))
    watcher = Reporter(copy, lambda: 0.0, None)
    watcher.begin(dataset, {dataset.clips[0]: Path()}, {}, (), samples.styletts2_samples)
    watcher.checkpoint()
    assert [each.step for each in snapshots(copy)] == [0, 1, 8]
    page = visit(copy)
    expect(page.locator("#listen .checkpoint").last).to_contain_text("step 8")
    expect(page.locator("#memory p").first).to_contain_text("5.00 GiB")
    assert list(copy.glob("tensorboard/events.*"))


def test_running_out_of_memory_costs_the_samples_and_not_the_run(watch, monkeypatch):
    monkeypatch.setattr(samples, "read_model", lambda *_: torch.empty(2**60, dtype=torch.int8))
    assert "no memory left" in watch().note


def test_a_long_run_shows_the_checkpoints_that_have_samples(run, tmp_path, visit):
    copy = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("step-*"))
    first = snapshots(run)[0]
    for step in range(120):
        changes = {"step": step} | ({"samples": (), "note": ""} if step % 5 else {})
        records.snapshot_file(copy, step).write_text(
            first.model_copy(update=changes).model_dump_json()
        )
    write_page(copy, Metrics(copy / "metrics.jsonl"))
    expect(visit(copy).locator(".checkpoint:has(audio)")).to_have_count(24)
