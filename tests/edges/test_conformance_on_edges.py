"""Each conformance case again, at an argument of all zeros or all ones, if it is smooth there."""

import dataclasses
import functools
import itertools
import sys
import warnings
from pathlib import Path

import harness
import numpy as np
import pytest
from run import judge, load

import adcompiler as ad

FILES = sorted(Path(harness.__file__).parent.glob("cases/*.py"))
# A stated gradient holds at the case's own point alone, as where a derivative is stopped.
CASES = {
    f"{path.stem}.{case.function.__name__}": case
    for path in FILES
    for case in load(path)
    if case.expect is None
}


def filled(build, number, rng):
    first, *rest = build(rng)
    for path, leaf in list(harness._leaves(first)):
        first = harness._shifted(harness._shifted(first, path, -leaf), path, number)
    return first, *rest


def is_smooth(case):
    """Whether slopes ahead and behind agree, and those along two directions add up."""
    for path, leaf in harness._leaves(case.args()[0]):
        first, second, _ = harness._directions(leaf)
        step = 1e-2 if np.finfo(np.asarray(leaf).dtype).bits <= 32 else 1e-5

        def slope(direction, path=path, step=step):
            x, *rest = case.args()
            at = [case.plain(harness._shifted(x, path, 0 * direction), *rest)]
            for k in (1, 2):
                x, *rest = case.args()
                at.append(case.plain(harness._shifted(x, path, k * step * direction), *rest))
            return (4 * at[1] - 3 * at[0] - at[2]) / (2 * step)

        a, b, back, both = map(slope, (first, second, -first, first + second))
        if not np.allclose([-back, both], [a, a + b], 10 * case.tolerance, 10 * case.tolerance):
            return False
    return True


def run_briefly(case):
    """Some cases never end at such a point."""
    steps = itertools.count()

    def trace(frame, event, arg):
        if next(steps) > 200_000:
            raise TimeoutError
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        case.plain(*case.args())
    finally:
        sys.settrace(before)


def can_be_judged(case):
    try:
        run_briefly(case)
        if not np.isclose(case.function(*case.args()), case.plain(*case.args()), case.tolerance):
            return False  # its stand-in holds only near its own point
        doubts = map(harness.oracle_fault, case.draws())
        is_sound = all(doubt is None or "zero everywhere" in doubt for doubt in doubts)
        return is_sound and all(map(is_smooth, case.draws()))
    except Exception:  # the point is outside the function's domain
        return False


@pytest.mark.parametrize("number", [0, 1])
@pytest.mark.parametrize("name", CASES)
def test_case(name, number):
    case = CASES[name]
    case = dataclasses.replace(case, build=functools.partial(filled, case.build, number))
    with warnings.catch_warnings(action="ignore"):
        if not can_be_judged(case):
            pytest.skip("it is not smooth there")
        verdict, reason = judge(case, lambda f: ad.value_and_grad(f, backend="numpy"), ad.ADError)
    assert verdict == "right", reason
