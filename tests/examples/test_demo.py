import numpy as np
from examples.loading import EXAMPLES, load

import adcompiler as ad

demo = load("demo")


def test_gradient():
    ad.check(demo.misfit, demo.GUESS + 0.1, *demo.measure(), argnums=0)


def test_the_demo_shows_the_pullback_and_recovers_the_parameters(capsys, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    demo.main()
    output = capsys.readouterr().out
    assert "def misfit_pullback(saved, d_result):" in output
    recovered = next(line for line in output.splitlines() if line.startswith("recovered"))
    np.testing.assert_allclose([*map(float, recovered.split()[1:])], demo.TRUTH, rtol=0.03)
