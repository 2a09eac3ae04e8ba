"""A write keeps memory of its own size. The benchmark of the same programs gives their times."""

import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from allocation import warm_peak

import adcompiler as ad

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
with mock.patch.object(sys, "path", [*sys.path, str(BENCHMARKS)]):
    WRITES = runpy.run_path(str(BENCHMARKS / "writes.py"))


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("name", ["fill", "fill_rows"])
def test_ten_times_the_length_takes_at_most_fifteen_times_the_memory(name, backend):
    gradient = ad.grad(WRITES[name], backend=backend)
    short, long = np.linspace(0.1, 1, 1000), np.linspace(0.1, 1, 10_000)
    small, large = warm_peak(gradient, short), warm_peak(gradient, long)
    assert long.nbytes < large <= 15 * small
