"""Generated modules are kept as text, so that a change in how they read shows in review.

To accept a change, run these tests with UPDATE_SNAPSHOTS=1.
"""

import os
import runpy
from pathlib import Path

import numpy as np
import pytest

import adcompiler as ad
from adcompiler.cli.commands import main

FOLDER = Path(__file__).parent / "snapshots"
MODEL = FOLDER / "model.py"
CALLS = {
    "smooth": "0.5, np.linspace(1, 2, 40)",
    "logistic_loss": "np.linspace(-1, 1, 3), np.sin(np.arange(12.0)).reshape(4, 3), np.ones(4)",
    "square_root": "2.0",
    "transformer_block": "{k: np.cos(np.arange(n, n + 16.0) ** 2).reshape(4, 4) for n, k in"
    " enumerate(['wq', 'wk', 'wv', 'w1', 'w2'])}, np.sin(np.arange(12.0)).reshape(3, 4)",
    "kalman_filter": "np.array([[0.9, 0.1], [0, 0.8]]), np.eye(2), np.arange(6.0).reshape(3, 2)",
    "rk4": "9.8, 0.1, 5",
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
    # A dump takes the entries of a dict after the other arguments.
    inputs = (*rest, *x.values()) if isinstance(x, dict) else (x, *rest)
    value, saved = module[f"{name}_forward"](*inputs)
    gradient = ad.flatten(module[f"{name}_pullback"](saved, 1.0))[0]
    point, unflatten = ad.flatten(x)
    step = 1e-6 * np.random.default_rng(0).uniform(0.5, 1, point.size)
    assert value == plain(x, *rest)
    change = (plain(unflatten(point + step), *rest) - plain(unflatten(point - step), *rest)) / 2
    assert gradient @ step == pytest.approx(change, rel=1e-6, abs=0)
