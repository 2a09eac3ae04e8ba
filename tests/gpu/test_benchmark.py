"""The benchmark runs, and its own check of each gradient passes. Nothing here judges a time."""

import importlib
from pathlib import Path

import library  # noqa: F401  (the benchmark imports the `cupy` that this one has)


def test_each_workload_gets_a_row(monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    benchmark = importlib.import_module("gpu")
    monkeypatch.setattr(benchmark, "jax_on_a_gpu", lambda: None)
    benchmark.main(["--shrink", "500"])
    rows = capsys.readouterr().out.splitlines()[2:]
    assert [row.split()[1] for row in rows] == list(benchmark.ARGUMENTS)
