"""Memory that is kept for a kernel's next run is still good."""

import gc

import numpy as np

import adcompiler as ad
from adcompiler.runtime import workspace


def test_a_pullback_that_dies_in_a_cycle(monkeypatch):
    def horner(x):
        total = 1.0
        for i in range(len(x)):
            total = total * x[i] + 1
        return total

    monkeypatch.setattr(workspace.SPARES, "blocks", {})
    x = np.full(300, 0.5)
    cycle = [ad.pullback(horner, x, backend="native")[1]]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert workspace.SPARES.blocks
    found = ad.pullback(horner, x, backend="native")[1](1.0)[0]
    np.testing.assert_allclose(found, ad.grad(horner, backend="numpy")(x))
