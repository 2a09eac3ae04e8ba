"""Profiles: which lines they name, where those ran, and what they saved. Nothing here is timed."""

import sys
import tracemalloc

import numpy as np
import pytest

import adcompiler as ad
from adcompiler.driver import line_costs


@pytest.fixture(autouse=True)
def few_calls(monkeypatch):
    monkeypatch.setattr(line_costs, "_MOST_TIMED", 1)


def by_offset(profile, f):
    assert {line.filename for line in profile.lines} == {__file__}
    return {line.lineno - f.__code__.co_firstlineno: line for line in profile.lines}


def settle(rate, x):
    print("<b>once</b>")
    for _ in range(20):
        x[:] = np.sin(rate * x)
    return np.sum(x)


def test_lines_on_numpy(capsys):
    x, tracer = np.ones(5000), sys.gettrace()
    profile = ad.profile(settle, 0.5, x, backend="numpy")
    assert capsys.readouterr().out == "<b>once</b>\n" and (x == 1).all()
    assert sys.gettrace() is tracer and not tracemalloc.is_tracing()
    lines = by_offset(profile, settle)
    assert {line.runs_on for line in profile.lines} == {"numpy"} and "numpy" in lines[3].reason
    assert lines[3].forward_seconds > 0 and lines[3].pullback_seconds > 0
    assert 2 <= lines[3].saved_bytes / (20 * x.nbytes) < 2.2  # the product, and what is overwritten
    assert lines[4].saved_bytes < 1000
    assert profile.seconds == pytest.approx(sum(line.seconds for line in profile.lines))
    assert "x[:] = np.sin(rate * x)" in str(profile)
    assert "&lt;b&gt;once" in profile._repr_html_() and "<b>" not in profile._repr_html_()


def decay(rate, x):
    y = 0.0
    for i in range(len(x)):
        y = rate * y
        y = y * y + x[i]
    return y


def test_the_lines_of_a_kernel_share_it():
    lines = by_offset(ad.profile(decay, 0.5, np.full(50_000, 0.1), backend="native"), decay)
    assert {lines[n].runs_on for n in (2, 3, 4)} == {"native"}
    assert all(lines[n].forward_seconds > 0 and lines[n].pullback_seconds > 0 for n in (3, 4))
    assert sum(line.saved_bytes for line in lines.values()) >= 8 * 50_000


def levels(x):
    square = np.outer(x, x)
    count = len(set(np.floor(x)))
    return np.sum(np.tanh(square)) / count


def test_lines_on_the_tape_name_the_cause():
    lines = by_offset(ad.profile(levels, np.linspace(0.1, 2.9, 200)), levels)
    assert {lines[n].runs_on for n in (1, 2, 3)} == {"tape"}
    assert "set" in lines[2].reason and f"test_profile.py:{lines[2].lineno}" in lines[1].reason
    assert lines[1].pullback_seconds > 0 and lines[3].pullback_seconds > 0
    assert lines[2].pullback_seconds == 0 and lines[1].saved_bytes >= 8 * 200**2


def test_misuse():
    with pytest.raises(TypeError, match="do not fit"):
        ad.profile(levels)
    with pytest.raises(TypeError, match="real scalar"):
        ad.profile(lambda x: x * 2, np.ones(2))
