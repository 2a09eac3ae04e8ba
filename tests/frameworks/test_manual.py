"""The page on frameworks, and the example that samples with NUTS."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_the_page_runs(tmp_path):
    """Its blocks are marked `py`, so that the tests of the other pages pass them by."""
    pytest.importorskip("jax")
    pytest.importorskip("torch")
    text = (ROOT / "docs/frameworks.md").read_text(encoding="utf-8")
    blocks = re.findall(r"^```py\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    (tmp_path / "page.py").write_text("\n".join(blocks), encoding="utf-8")
    done = subprocess.run([sys.executable, tmp_path / "page.py"], capture_output=True, text=True)
    assert (len(blocks), done.returncode) == (4, 0), done.stderr


def test_the_posterior_holds_the_truth():
    pytest.importorskip("numpyro")
    example = runpy.run_path(str(ROOT / "examples/posterior.py"))
    sampler = example["posterior"](draws=200)
    assert not sampler.get_extra_fields()["diverging"].any()
    for name, draws in sampler.get_samples().items():
        assert abs(draws.mean() - example["TRUTH"][name]) < 4 * draws.std() < 0.1
