"""The Python blocks of the README and of each page of the docs run, in order, as one program."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import adcompiler as ad
from adcompiler.backends.llvm import machine
from adcompiler.driver.general_forms import general_form
from adcompiler.frontend.lowered import lowered
from adcompiler.ir.printer import format_function

ROOT = Path(__file__).parents[1]


def program_of(page):
    """The page's Python blocks. Other lines are left blank, so that line numbers are the page's."""
    lines, inside = [], False
    for line in page.read_text(encoding="utf-8").splitlines():
        if line.startswith("```"):
            inside, line = line == "```python", ""
        lines.append(line if inside else "")
    return "\n".join(lines)


PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
FAILING = ROOT / "docs" / "troubleshooting.md"  # each of its examples raises
ON_CUPY = ROOT / "docs" / "gpu.md"
PROGRAMS = [page for page in PAGES if page not in (FAILING, ON_CUPY) and program_of(page).strip()]


def output_of(program, path):
    # A process of its own, since the rules that a page registers would outlast its test.
    path.write_text(program, encoding="utf-8")
    done = subprocess.run([sys.executable, path], cwd=path.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", PROGRAMS, ids=lambda page: page.name)
def test_blocks_run(page, tmp_path):
    output_of(program_of(page), tmp_path / f"{page.stem}_page.py")


def test_the_readme_shows_what_its_example_prints(tmp_path):
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    example, shown = re.findall(r"^```\w+\n(.*?)^```", text, re.MULTILINE | re.DOTALL)[:2]
    printed = output_of(example, tmp_path / "model.py").strip() + "\n"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        (ROOT / "README.md").write_text(text.replace(shown, shown := printed), encoding="utf-8")
    assert printed == shown, "to accept the change, run this test with UPDATE_SNAPSHOTS=1"


def test_the_troubleshooting_page_shows_what_its_examples_raise():
    command = [sys.executable, "-X", "utf8", ROOT / "tests/errors/troubleshooting.py", FAILING]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    if os.environ.get("UPDATE_SNAPSHOTS"):
        FAILING.write_text(done.stdout, encoding="utf-8")
    shown = FAILING.read_text(encoding="utf-8")
    assert done.stdout == shown, "to accept the change, run this test with UPDATE_SNAPSHOTS=1"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([\w./-]+\.(?:md|py))[#)]", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_architecture_page_shows_each_stage_as_it_is(tmp_path, monkeypatch):
    text = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    (program,) = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    (tmp_path / "model.py").write_text(program)
    decay, modules = runpy.run_path(str(tmp_path / "model.py"))["decay"], []
    compile_ = machine.object_file
    monkeypatch.setattr(machine, "object_file", lambda text: modules.append(text) or compile_(text))
    ad.grad(decay, backend="native")(0.5, np.ones(9))
    source = ad.source(decay, 0.5, np.ones(9))
    stages = [format_function(lowered(decay)), source.ir, str(source), source.native, *modules]
    stages.append(general_form(decay).module.text)
    listings = re.findall(r"^```text\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    for listing, stage in zip(listings, stages, strict=True):
        runs = (re.escape(run) for run in re.split(r"(?m)^ *\.\.\.\n", listing))
        assert re.search("(?s:.*)".join(runs), re.sub(r"  # '.*", "", stage)), stage
