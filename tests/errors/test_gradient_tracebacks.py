"""The traceback of `grad` is that of the plain call."""

import traceback

import numpy as np
import pytest

import adcompiler as ad


def overrun(x, general):
    total = sorted([0.0])[0] if general else 0.0
    for i in range(40):
        total += x[i]
    return total


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("general", [False, True])
def test_no_frame_is_ours(general, backend):
    with pytest.raises(IndexError) as plain:
        overrun(np.ones(3), general)
    with pytest.raises(IndexError) as caught:
        ad.grad(overrun, backend=backend)(np.ones(3), general)
    assert traceback.extract_tb(caught.tb)[1:] == traceback.extract_tb(plain.tb)[1:]
