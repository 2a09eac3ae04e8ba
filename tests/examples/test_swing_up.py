import numpy as np
from examples.loading import load

example = load("swing_up")


def test_the_pole_comes_up():
    result = example.solve(12)
    assert result.success and np.abs(example.defects(result.x)).max() < 1e-7
    assert result.optimality < 1e-7
