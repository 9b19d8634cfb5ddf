"""The manual's commands run or parse, and its flags and quoted messages are the program's.

The README's and the notebook's commands run in order, as written but for their size: a tiny model
stands in for Kokoro, a run takes a few steps, and constants stand in for the models that judge
speech.
"""

import inspect
import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
import typer
import uvicorn
from tiny_nvidia import TACOTRON_V2
from tiny_original import whole_model

import leantts
from leantts.adaptation import cloning
from leantts.catalog import resolve
from leantts.catalog.folder import read_model, save_model
from leantts.cli.commands import app
from leantts.evaluation import evaluate

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
FEW_STEPS = 2
# The budget goes too: this process holds whatever earlier tests have loaded.
SIZE_OPTIONS = ("minutes", "steps", "memory")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def commands(script, program):
    lines = (shlex.split(line, comments=True) for line in script.replace("\\\n", "").splitlines())
    return [words[1:] for words in lines if words[:1] == [program]]


def page_commands(page, program="leantts"):
    return commands("\n".join(blocks(page, "sh")), program)


def parse(words):
    name, *arguments = words
    typer.main.get_command(app).commands[name].make_context(name, arguments)


def made_small(words):
    options = dict.fromkeys(f"--{name}" for name in SIZE_OPTIONS)
    if words[0] in ("finetune", "train"):
        options["--steps"] = FEW_STEPS
    if "--arch" in words:
        options["--arch"] = "tiny"
    if words[0] == "serve":
        options |= {"--host": None, "--port": 0}
    previous = ["", *words[:-1]]
    kept = [w for w, before in zip(words, previous, strict=True) if not {w, before} & set(options)]
    return kept + [word for pair in options.items() if pair[1] is not None for word in pair]


@pytest.fixture
def newcomer(tiny_base, recordings, tmp_path, monkeypatch):
    """A working folder with `recordings/` and `me.wav` in it."""
    shutil.copy(recordings / "0.wav", tmp_path / "me.wav")
    shutil.copytree(recordings, tmp_path / "recordings")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(resolve, "download", lambda repo, name: repo)
    monkeypatch.setattr(resolve, "open_kokoro", lambda _: read_model(tiny_base))
    monkeypatch.setattr(cloning, "transcribe", lambda _: ["the river runs past the mill."])
    monkeypatch.setattr(evaluate, "Transcriber", lambda _: lambda *_: "words")
    monkeypatch.setattr(evaluate, "Likeness", lambda _: Mock(return_value=0.5, ceiling=lambda: 1))
    monkeypatch.setattr(evaluate, "quality", lambda *_: 3.0)
    monkeypatch.setattr(evaluate, "naturalness", lambda *_: 3.0)
    monkeypatch.setattr(uvicorn.Server, "run", lambda *_: None)
    monkeypatch.setattr("os.environ", os.environ.copy())


def run_all(command, listed):
    assert {"finetune", "say"} <= {words[0] for words in listed}
    for words in listed:
        parse(words)
        status, _, errors = command(*made_small(words))
        assert status == 0, f"{shlex.join(words)}: {errors}"
        if "-o" in words:
            assert Path(words[words.index("-o") + 1]).exists()


@pytest.mark.slow
@pytest.mark.usefixtures("newcomer")
def test_the_readmes_commands_run(command):
    run_all(command, page_commands(README))


@pytest.mark.slow
@pytest.mark.usefixtures("newcomer")
def test_the_readmes_python_runs(monkeypatch):
    def briefly(*arguments, finetune=leantts.finetune, **options):
        inspect.signature(finetune).bind(*arguments, **options)
        kept = {name: value for name, value in options.items() if name not in SIZE_OPTIONS}
        return finetune(*arguments, **kept, steps=FEW_STEPS)

    monkeypatch.setattr(leantts, "finetune", briefly)
    exec("\n".join(blocks(README, "python")), {})
    assert list(Path().glob("*.wav"))


@pytest.mark.slow
@pytest.mark.usefixtures("newcomer")
def test_the_notebooks_commands_run(command):
    cells = json.loads((ROOT / "notebooks/finetune.ipynb").read_text("utf-8"))["cells"]
    lines = [line for cell in cells for line in cell["source"] if line.startswith("!")]
    run_all(command, commands("\n".join(lines), "!leantts"))
    assert Path("runs/me/model/model.json").exists()


def test_every_command_in_the_manual_parses():
    listed = [words for page in PAGES for words in page_commands(page)]
    assert len(listed) > 20
    for words in listed:
        parse(words)


def test_the_readme_recommends_an_install_without_extras():
    assert page_commands(README, "pip") == [["install", "."]]


def test_the_extras_and_make_targets_in_the_manual_exist():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    named = re.findall(r'pip install "\.\[(.+?)\]"', "".join(p.read_text("utf-8") for p in PAGES))
    assert {"eval"} <= set(",".join(named).split(",")) <= project["optional-dependencies"].keys()
    for words in page_commands(README, "make"):
        subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, capture_output=True)


def test_the_commands_and_flags_in_the_manuals_prose_exist():
    known = typer.main.get_command(app).commands
    flags = {
        name: {
            flag for option in known[name].params for flag in option.opts + option.secondary_opts
        }
        for name in known
    }
    everywhere = {"--help"}.union(*flags.values())
    prose = re.sub("(?ms)^```.*?^```", "", "\n".join(page.read_text("utf-8") for page in PAGES))
    checked = 0
    for span in re.findall("`([^`]+)`", prose):
        named = re.match(r"leantts ([a-z]+)", span)
        assert not named or named[1] in known, span
        name = named[1] if named else span.split()[0]
        if name in known or name.startswith("--"):
            used = set(re.findall(r"(?<!\S)--[a-z][a-z-]*", span))
            assert used <= flags.get(name, everywhere) | {"--help"}, span
            checked += len(used)
    assert checked > 20


@pytest.fixture(scope="module")
def mistakes(tiny_base, recordings, tmp_path_factory):
    """A folder with what the commands of `PROVOKED` and `WITH_CURE` name."""
    folder = tmp_path_factory.mktemp("mistakes")
    for name, source in [("model", tiny_base), ("newer", tiny_base), ("clips", recordings)]:
        shutil.copytree(source, folder / name)
    shutil.copytree(TACOTRON_V2, folder / "tacotron")
    card = json.loads((tiny_base / "model.json").read_bytes())
    (folder / "newer/model.json").write_text(json.dumps(card | {"version": 99}))
    save_model(whole_model(), folder / "voiceless")
    save_model(whole_model(untrained=("predictor",)), folder / "first-stage")
    (folder / "gone.txt").write_text("gone.wav|Hello there.\n")
    (folder / "columns.txt").write_text("clips/0.wav|Yes|No\nclips/1.wav|Come|Go\n")
    (folder / "broken.wav").write_text("not audio")
    (folder / "broken.txt").write_text("broken.wav|Hello there.\n")
    (folder / "voice.bin").write_bytes(bytes(510 * 256 * 4))
    torch.save({"net": Path("a")}, folder / "pickled.pth")
    torch.save({"bert": {"weight": torch.zeros(1)}}, folder / "cut.pth")
    return folder


SAY = "say Hello. -o out.wav --model"
# The messages of the troubleshooting page that a command can bring about in a moment.
PROVOKED = {
    "No line of … names a recording that exists": "prepare gone.txt -o out --no-listen",
    "No clip in … can be used": "prepare broken.txt -o out --no-listen",
    "… of memory is too little": "finetune clips -o out --base model --memory 64MiB",
    "There is no …: torch … sees … CUDA devices": f"{SAY} model --device cuda:99",
    "The model has no symbol for these": "say hɛlˈO§ --phonemes -o out.wav --model model",
    "… does not fit the model": f"{SAY} cut.pth",
    "… holds pickled code": f"{SAY} pickled.pth",
    "The original needs modules that … lacks": "export model -o out --format styletts2",
}
# The page leaves these out, because they name their cure.
WITH_CURE = {
    "Cannot tell which columns of … --columns": "prepare columns.txt -o out --no-listen",
    "This model cannot speak yet… --recipe stage2": f"{SAY} first-stage",
    "This model has no stored voice… --like": f"{SAY} voiceless",
    "… is a recording, not a voice… --like": f"{SAY} model --voice clips/0.wav",
    "Voice files are read as Kokoro's… This model has": f"{SAY} model --voice voice.bin",
    "… has format version … Upgrade": f"{SAY} newer",
    "… which makes mels and no sound… --vocoder": f"{SAY} tacotron",
    "builds only an iSTFTNet model … --format onnx": "export model -o out --format kokoro",
}


@pytest.mark.parametrize("message", PROVOKED | WITH_CURE)
def test_a_mistakes_message_names_its_cure_or_is_on_the_troubleshooting_page(
    message, mistakes, command, tmp_path, monkeypatch
):
    if message in PROVOKED:
        assert f"`{message}`" in (ROOT / "docs/troubleshooting.md").read_text("utf-8")
    monkeypatch.chdir(shutil.copytree(mistakes, tmp_path / "work"))
    _, _, errors = command(*(PROVOKED | WITH_CURE)[message].split())
    assert re.search(re.escape(message).replace("…", ".+"), " ".join(errors.split())), errors
