"""What a release pickled still opens. A file of `stored/` is named for the release's commit."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import adcompiler as ad

HERE = Path(__file__).parent
pytestmark = pytest.mark.parametrize("path", sorted(HERE.glob("stored/*")), ids=lambda p: p.stem)


@pytest.fixture
def stored(path, monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    return pickle.loads(path.read_bytes())


def test_derivatives_are_right(stored):
    x, slopes = np.array([1.0, 3.0]), [3.0, 27.0]
    for _ in range(3):  # a gradient learns a shortcut at its second call
        assert stored["grad"](x).tolist() == slopes
    assert stored["value_and_grad"](x)[0] == 28
    assert stored["elementwise_grad"](x).tolist() == slopes
    assert stored["jacobian"](x).tolist() == np.diag(slopes).tolist()
    assert stored["hessian"](x).tolist() == [[6, 0], [0, 18]]
    assert stored["differentiable"].grad(x).tolist() == slopes
    assert ad.grad(stored["checkpoint"])(x).tolist() == slopes
    assert ad.grad(stored["implicit"])(4.0) == pytest.approx(0.25)


def test_settings_and_records_are_whole(stored):
    assert stored["grad"].options.backend == stored["differentiable"].backend == "numpy"
    tree = stored["unflatten"](np.array([4.0, 5.0, 6.0]))
    assert (tree["a"].tolist(), tree["b"]) == ([4, 5], 6)
    assert isinstance(stored["source"], ad.Source) and "def energy" in str(stored["source"])
    assert type(stored["cache_info"]) is type(ad.cache_info())


def test_public_names_are_the_present_objects(stored):
    assert stored["names"] == {name: getattr(ad, name) for name in stored["names"]}


def test_it_opens_where_adcompiler_is_not_yet_imported(path):
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer)['grad'](2.0))"
    run = [sys.executable, "-c", program]
    done = subprocess.run(run, input=path.read_bytes(), cwd=HERE, capture_output=True, timeout=120)
    assert done.stdout.strip() == b"12.0", done.stderr.decode()
