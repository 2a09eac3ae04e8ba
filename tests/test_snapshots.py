"""Generated modules are kept as text, so that a change in how they read shows in review.

To accept a change, run these tests with UPDATE_SNAPSHOTS=1.
"""

import os
import runpy
from pathlib import Path

import numpy as np
import pytest

from adcompiler.cli.commands import main

FOLDER = Path(__file__).parent / "snapshots"
MODEL = FOLDER / "model.py"
CALLS = {
    "smooth": "0.5, np.linspace(1, 2, 40)",
    "logistic_loss": "np.linspace(-1, 1, 3), np.sin(np.arange(12.0)).reshape(4, 3), np.ones(4)",
    "square_root": "2.0",
}


def dumped(name, folder):
    path = folder / f"{name}_derivative.py"
    arguments = ["--args", CALLS[name], "--backend", "numpy", "-o", str(path)]
    assert main(["dump", f"{MODEL}:{name}", *arguments]) == 0
    return path


@pytest.mark.parametrize("name", CALLS)
def test_the_dump_is_the_snapshot(name, tmp_path):
    text, snapshot = dumped(name, tmp_path).read_text(), FOLDER / f"{name}.txt"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text(text)
    assert text == snapshot.read_text()


@pytest.mark.parametrize("name", CALLS)
def test_the_dump_runs_and_agrees_with_finite_differences(name, tmp_path):
    module, plain = runpy.run_path(str(dumped(name, tmp_path))), runpy.run_path(str(MODEL))[name]
    x, *rest = eval(f"[{CALLS[name]}]")
    value, saved = module[f"{name}_forward"](x, *rest)
    gradient = module[f"{name}_pullback"](saved, 1.0)
    step = 1e-6 * np.random.default_rng(0).uniform(0.5, 1, np.shape(x))
    assert value == plain(x, *rest)
    change = (plain(x + step, *rest) - plain(x - step, *rest)) / 2
    assert np.sum(gradient * step) == pytest.approx(change, rel=1e-6, abs=0)
