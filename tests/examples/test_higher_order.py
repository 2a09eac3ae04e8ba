import numpy as np
import pytest
from examples.loading import load


@pytest.mark.slow
def test_network_solves_the_heat_equation_to_the_stated_error(monkeypatch):
    monkeypatch.setenv("ADCOMPILER_BACKEND", "numpy")
    pinn = load("pinn")
    params = pinn.train(*pinn.grid(100))
    assert np.max(np.abs(pinn.errors(params, *pinn.grid(137)))) < 0.002


def test_newton_method_recovers_the_parameters():
    newton = load("newton")
    found, errors = newton.fit(newton.measure())
    assert np.all(errors < 0.01) and np.all(np.abs(found / newton.TRUE - 1) < 4 * errors)
