"""The published recipes, whole, on tiny models."""

import json

import pytest
import torch
from tiny import tiny_model

import leantts
from leantts.catalog.folder import read_model, save_model
from leantts.models.base import Base
from leantts.models.slm import load_slm, tiny_slm
from leantts.models.styletts2.card import Model
from leantts.recipes.styletts2.train_step import TrainStep

pytestmark = pytest.mark.slow
ACOUSTIC = {"text_encoder", "style_encoder", "decoder"}
PROSODIC = {"bert", "bert_encoder", "predictor", "predictor_encoder"}
DISCRIMINATORS = {"mpd", "msd"}
TUNED = ACOUSTIC | PROSODIC | DISCRIMINATORS | {"text_aligner"}
UPDATED = {
    "stage1": {
        "reconstruct": ACOUSTIC,
        "adversarial": ACOUSTIC | DISCRIMINATORS | {"text_aligner"},
    },
    "stage2": {
        "prosody": PROSODIC,
        "diffusion": PROSODIC | DISCRIMINATORS | {"diffusion"},
        "joint": PROSODIC | DISCRIMINATORS | {"diffusion", "style_encoder", "decoder", "wd"},
    },
    "full": {
        "prosody": TUNED,
        "diffusion": TUNED | {"diffusion"},
        "joint": TUNED | {"diffusion", "wd"},
    },
}
UPDATED["styletts2"] = UPDATED["stage1"] | UPDATED["stage2"]
SHORT = {"crop": 1, "overrides": {"slm_step.shortest": 1, "slm_step.longest": 1.5}}


def updated(run):
    summary = json.loads((run / "summary.json").read_text())
    assert summary["skipped"] == 0
    return {phase: set(modules) for phase, modules in summary["updates"].items()}


def changed(before, after):
    old, new = (
        {**model.network.state_dict(), **(model.support.state_dict() if model.support else {})}
        for model in map(read_model, (before, after))
    )
    return {key.split(".")[0] for key in old if not torch.equal(old[key], new[key])}


@pytest.fixture(scope="module")
def lists(recordings, tmp_path_factory):
    lines = (recordings / "list.txt").read_text().splitlines()
    one = tmp_path_factory.mktemp("one") / "list.txt"
    one.write_text("".join(f"{recordings}/{line}\n" for line in lines if line.endswith("ann")))
    return {"one": one, "many": recordings}


# Every pair of values occurs.
@pytest.mark.parametrize(
    ("recipe", "speakers", "batch"),
    [("styletts2", "one", 1), ("styletts2", "many", 3), ("full", "one", 3), ("full", "many", 1)],
)
def test_every_phase_updates_exactly_its_modules(recipe, speakers, batch, lists, tmp_path):
    steps = len(UPDATED[recipe])
    run = leantts.train(
        lists[speakers],
        tmp_path / "run",
        recipe=recipe,
        arch="tiny",
        batch=batch,
        steps=steps,
        **SHORT,
    )
    assert updated(run) == UPDATED[recipe]
    card = read_model(run / "model").card
    assert card.untrained == ("pitch_extractor",)
    assert card.support.sizes.multispeaker == (speakers == "many")
    assert card.support.sigma_data != 0.2


def test_the_stages_follow_one_another_and_the_result_speaks(recordings, tmp_path, command):
    common = ["--batch", 2, "--crop", 1, "--steps", 3, "--set", "slm_step.longest=1.5"]
    first, second, tuned, quick = (tmp_path / name for name in ("1", "2", "tuned", "quick"))
    assert (
        command("train", recordings, "-o", first, "--recipe", "stage1", "--arch", "tiny", *common)[
            0
        ]
        == 0
    )
    assert updated(first) == UPDATED["stage1"]
    assert command("say", "Hello", "--model", first, "-o", tmp_path / "a.wav")[0] == 2

    assert (
        command("train", recordings, "-o", second, "--recipe", "stage2", "--base", first, *common)[
            0
        ]
        == 0
    )
    assert updated(second) == UPDATED["stage2"]
    assert changed(first / "model", second / "last") == UPDATED["stage2"]["joint"]

    assert command("finetune", recordings, "-o", tuned, "--base", second, *common)[0] == 0
    assert updated(tuned) == UPDATED["full"]
    assert changed(second / "model", tuned / "last") == UPDATED["full"]["joint"]

    leantts.finetune(recordings, quick, base=tuned, recipe="quick", steps=2)
    for run in (tuned, quick):
        assert leantts.load(run).say("Hello.", voice="bob").samples.std() > 0


def test_a_base_without_encoders_meets_its_discriminators_only_after_their_warm_up(
    recordings, tiny_base, tmp_path, monkeypatch
):
    moved, run = [], TrainStep.run

    def watched(update):
        run(update)
        if not update.batch[0].worst_case:
            now, base = update.model.network.state_dict(), tiny_model().network.state_dict()
            moved.append(any(not torch.equal(now[key], base[key]) for key in base))

    monkeypatch.setattr(TrainStep, "run", watched)
    options = {"recipe": "full", "batch": 1, **SHORT}
    tiny = tiny_model()
    card = tiny.card.model_copy(update={"base": Base(name="tiny", licence="none")})
    save_model(Model(card, tiny.network), tmp_path / "base")
    first = leantts.finetune(recordings, tmp_path / "a", base=tmp_path / "base", steps=3, **options)

    speaking = {"bert", "bert_encoder", "predictor", "text_encoder", "decoder"}
    speaking |= {"acoustic_style", "prosodic_style"}
    later = {"prosody": speaking | DISCRIMINATORS, "joint": speaking | DISCRIMINATORS | {"wd"}}
    assert updated(first) == {"critics": DISCRIMINATORS | {"wd"}, **later}
    assert moved == [False, True, True]
    assert leantts.load(first).voices == ("ann", "bob")

    options["overrides"] = {**options["overrides"], "files.critics": str(first)}
    second = leantts.finetune(
        recordings, tmp_path / "b", base=tmp_path / "base", steps=2, **options
    )
    assert updated(second) == later


def test_an_slm_step_that_never_succeeds_fails_the_run(lists, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "leantts.recipes.styletts2.slm_step.least_squares_generator_loss",
        lambda logits: logits.mean(1) * torch.nan,
    )
    joint_alone = {**SHORT["overrides"], "epochs.prosody": 0, "epochs.diffusion": 0}
    options = {"recipe": "full", "arch": "tiny", "batch": 1, "crop": 1, "steps": 1}
    with pytest.raises(
        leantts.LeanTTSError, match=r"no update of wd\. The last problem: loss slm_adv"
    ):
        leantts.train(lists["one"], tmp_path / "run", overrides=joint_alone, **options)


def test_the_slm_critic_makes_up_for_a_first_step_that_was_skipped(lists, tmp_path, monkeypatch):
    factors = iter([torch.nan, 1.0])
    monkeypatch.setattr(
        "leantts.recipes.styletts2.slm_step.least_squares_generator_loss",
        lambda logits: logits.mean(1) * (1.0 if logits.is_meta else next(factors)),
    )
    joint_alone = {**SHORT["overrides"], "epochs.prosody": 0, "epochs.diffusion": 0}
    options = {"recipe": "full", "arch": "tiny", "batch": 1, "crop": 1, "steps": 2}
    run = leantts.train(lists["one"], tmp_path / "run", overrides=joint_alone, **options)
    assert json.loads((run / "summary.json").read_text())["updates"]["joint"]["wd"] == 1


def test_a_new_model_takes_in_the_symbols_of_its_language(recordings, tmp_path):
    (tmp_path / "list.txt").write_text(f"{recordings}/0.wav|Un bon vin blanc.\n")
    run = leantts.train(
        tmp_path / "list.txt",
        tmp_path / "run",
        recipe="stage1",
        arch="tiny",
        language="fr-fr",
        steps=2,
        batch=1,
    )
    card = read_model(run / "model").card
    assert "\u0303" in card.symbols[178:]
    assert card.text.language == "fr-fr"


def test_a_real_size_never_trains_on_a_random_aligner(recordings, tmp_path):
    tiny_slm(16, 3).encoder.save_pretrained(tmp_path / "slm")
    with pytest.raises(leantts.LeanTTSError, match="needs a trained text_aligner"):
        leantts.train(recordings, tmp_path / "run", recipe="stage1", slm=str(tmp_path / "slm"))


def test_a_published_slm_gives_all_its_states_even_when_told_to_train():
    slm = load_slm("facebook/wav2vec2-base-960h").train()
    wave = torch.randn(1, 24000) / 10
    assert slm.stacked_states(wave).shape == (1, 13 * 768, 49)
    assert torch.equal(slm.stacked_states(wave), slm.stacked_states(wave))
    assert slm.meta_copy().stacked_states(wave.to("meta")).shape == (1, 13 * 768, 49)
