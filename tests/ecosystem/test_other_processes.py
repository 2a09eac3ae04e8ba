"""Derivatives go to other processes, also from a notebook, whose source those do not have."""

import multiprocessing
import subprocess
import sys

import joblib
import numpy as np
from scipy.optimize import rosen, rosen_der

import adcompiler as ad

CELLS = [
    "import sys, cloudpickle, numpy as np, adcompiler as ad",
    "@ad.checkpoint\ndef helper(x):\n    y = x.copy()\n    y[1:] *= y[:-1]\n    return y",
    "class Model:\n    def __init__(self, w): self.w = w\n    def __call__(self): return self.w**2",
    "secret = 'a cell that no function needs'",
    "@ad.differentiable\ndef loss(model, n=2):\n"
    "    return loss(model, n - 1) if n else np.sum(helper(model()))",
    "sent = cloudpickle.dumps([ad.grad(loss), ad.jacobian(lambda m: loss(m))])",
    "import pickle; assert pickle.loads(pickle.dumps(loss))(Model(np.ones(1))) == 1",
    "given = cloudpickle.dumps(Model(np.array([1.0, 2.0])))",
]
NOTEBOOK = f"""
import pickle, sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for cell in {CELLS!r}:
    shell.run_cell(cell).raise_error()
sys.stdout.buffer.write(pickle.dumps((shell.user_ns["sent"], shell.user_ns["given"])))
"""
WORKER = """
import pickle, sys
derivatives, model = map(pickle.loads, pickle.load(sys.stdin.buffer))
print([derivative(model).w.tolist() for derivative in derivatives])
"""


def python(program, given=None):
    done = subprocess.run(
        [sys.executable, "-c", program], input=given, capture_output=True, timeout=300
    )
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
    return done.stdout


def test_derivative_from_a_notebook_carries_the_source_that_it_needs(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    sent = python(NOTEBOOK)
    assert b"no function needs" not in sent
    assert python(WORKER, sent).strip() == b"[[10.0, 4.0], [10.0, 4.0]]"


POINTS = list(np.random.default_rng(0).normal(size=(3, 4)))


def test_multiprocessing():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        found = pool.map(ad.grad(rosen), POINTS)
    np.testing.assert_allclose(found, list(map(rosen_der, POINTS)))


def test_joblib_with_a_closure():
    scale = 3.0
    gradient = ad.grad(lambda x: scale * np.sum(x**2))
    found = joblib.Parallel(2)(joblib.delayed(gradient)(x) for x in POINTS)
    np.testing.assert_allclose(found, 6 * np.array(POINTS))
