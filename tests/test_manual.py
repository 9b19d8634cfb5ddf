"""The README's and the notebook's commands run, and those on the other pages parse.

They run in order, as written but for their size: a tiny model stands in for Kokoro, a run takes a
few steps, and constants stand in for the models that judge speech.
"""

import ast
import inspect
import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import typer
import uvicorn

import leantts
from leantts.catalog import resolve
from leantts.catalog.folder import read_model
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
    """A working folder with `recordings/` in it."""
    shutil.copytree(recordings, tmp_path / "recordings")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(resolve, "download", lambda repo, name: repo)
    monkeypatch.setattr(resolve, "open_kokoro", lambda _: read_model(tiny_base))
    monkeypatch.setattr(evaluate, "Transcriber", lambda _: lambda *_: "words")
    monkeypatch.setattr(evaluate, "Likeness", lambda _: Mock(return_value=0.5, ceiling=lambda: 1))
    monkeypatch.setattr(evaluate, "quality", lambda *_: 3.0)
    monkeypatch.setattr(uvicorn, "Server", lambda _: SimpleNamespace(run=lambda _: None))
    monkeypatch.setattr("os.environ", os.environ.copy())


def run_all(command, listed):
    assert {"finetune", "say"} <= {words[0] for words in listed}
    for words in listed:
        parse(words)
        status, _, errors = command(*made_small(words))
        assert status == 0, f"{shlex.join(words)}: {errors}"
        if "-o" in words:
            assert Path(words[words.index("-o") + 1]).exists()


@pytest.mark.usefixtures("newcomer")
def test_the_readmes_commands_run(command):
    run_all(command, page_commands(README))


@pytest.mark.usefixtures("newcomer")
def test_the_readmes_python_runs(monkeypatch):
    def briefly(*arguments, finetune=leantts.finetune, **options):
        inspect.signature(finetune).bind(*arguments, **options)
        kept = {name: value for name, value in options.items() if name not in SIZE_OPTIONS}
        return finetune(*arguments, **kept, steps=FEW_STEPS)

    monkeypatch.setattr(leantts, "finetune", briefly)
    exec("\n".join(blocks(README, "python")), {})
    assert list(Path().glob("*.wav"))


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


def test_the_extras_and_make_targets_in_the_manual_exist():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    named = re.findall(r'pip install "\.\[(.+?)\]"', "".join(p.read_text("utf-8") for p in PAGES))
    assert {"all"} <= set(",".join(named).split(",")) <= project["optional-dependencies"].keys()
    for words in page_commands(README, "make"):
        subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, capture_output=True)


def texts_in(file):
    """Its strings, with … for what is filled in."""
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.JoinedStr):
            yield "".join(p.value if isinstance(p, ast.Constant) else "…" for p in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield re.sub("%[sdrg]", "…", node.value)


def test_the_messages_on_the_troubleshooting_page_are_the_codes():
    source = "\n".join(text for file in ROOT.glob("src/**/*.py") for text in texts_in(file))
    page = (ROOT / "docs/troubleshooting.md").read_text("utf-8")
    quoted = re.findall("`(.+?)`", " ".join(re.findall(r"^\| (`.+?) \|", page, re.M)))
    patterns = [re.escape(message.strip("… ")).replace("…", ".+") for message in quoted]
    assert len(quoted) > 30
    assert [pattern for pattern in patterns if not re.search(pattern, source)] == []
