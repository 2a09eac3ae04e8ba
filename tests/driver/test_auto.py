"""When `backend="auto"` changes its tier. The times here are given, and not measured."""

import numpy as np
import pytest
from fuzz.judge import private_cache, watched

import adcompiler as ad
from adcompiler.driver import running, tiers


def decay(x):
    total = 0.0
    for v in x:
        total = 0.5 * total + v
    return total


class Stopwatch:
    """Each reading comes one `step` later than the last, by the tier that is running."""

    def __init__(self, patch, on_numpy, natively):
        self.now, self.steps, self.tier = 0.0, {"metered": on_numpy, "native": natively}, "metered"
        forward = running.Run._forward

        def noting(run, tier):
            self.tier = tier
            forward(run, tier)

        patch.setattr(running.Run, "_forward", noting)
        patch.setattr(running, "perf_counter", self.read)
        patch.setattr(tiers, "perf_counter", self.read)

    def read(self):
        self.now += self.steps[self.tier]
        return self.now


def tiers_of(gradient, calls):
    with watched() as (runs, _):
        for _ in range(calls):
            assert gradient(np.ones(3)).tolist() == [0.25, 0.5, 1]
            runs.append(None)
    called = "".join("." if run is None else "m" if run.code.kernels else "n" for run in runs)
    return [ran or "m" for ran in called.split(".")[:-1]]  # a settled call needs no Run


@pytest.fixture
def gradient():
    with private_cache():
        ad.clear_cache()
        yield ad.grad(decay)


def test_it_stays_with_machine_code_that_is_faster(gradient, monkeypatch):
    Stopwatch(monkeypatch, on_numpy=0.01, natively=0.001)
    ran = "".join(tiers_of(gradient, 40))
    assert ran.startswith("n") and "mn" not in ran and ran.count("m") > 25


def test_it_goes_back_from_slower_machine_code_while_numpy_is_ahead(gradient, monkeypatch):
    stopwatch = Stopwatch(monkeypatch, on_numpy=0.01, natively=0.05)
    ran = "".join(tiers_of(gradient, 40))
    assert ran.count("m") == 4 and ran.endswith("n" * 20)
    stopwatch.steps["metered"] = 1.0
    assert "".join(tiers_of(gradient, 10)) == "n" + "m" * 9


def test_the_estimate_of_compiling_has_no_cap(tmp_path):
    def estimate(count):
        body = "".join(f"        t = t * x[{i % 3}] + {i}.5\n" for i in range(count))
        path = tmp_path / f"long_{count}.py"
        path.write_text(f"def f(x):\n    t = 0.0\n    for _ in range(2):\n{body}    return t\n")
        exec(compile(path.read_text(), str(path), "exec"), scope := {})
        with watched() as (runs, _):
            ad.grad(scope["f"])(np.full(3, 0.5))
        assert not runs[0].code.kernels
        return runs[0].program.meter.compiling

    assert estimate(1000) > 3 * estimate(300) > 4
