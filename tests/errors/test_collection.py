"""Memory that is kept for a kernel's next run has not been freed."""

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

    finalise = workspace._Blocks.__del__

    def noted(blocks):
        blocks.freed = True
        finalise(blocks)

    monkeypatch.setattr(workspace._Blocks, "__del__", noted)
    monkeypatch.setattr(workspace.SPARES, "blocks", {})
    cycle = [ad.pullback(horner, np.full(300, 0.5), backend="native")[1]]
    cycle.append(cycle)
    del cycle
    gc.collect()
    kept = list(workspace.SPARES.blocks.values())
    assert kept and not any(hasattr(blocks, "freed") for blocks in kept)
