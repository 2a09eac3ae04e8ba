"""Says when a kernel for a whole matrix or batch repays its compiling, for `backend="auto"`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

import numpy as np

from adcompiler.driver import running
from adcompiler.driver.entry import python_function
from adcompiler.driver.fallback import Stopped, attempted
from adcompiler.driver.programs import Program
from adcompiler.runtime.by_code import ByCode
from adcompiler.runtime.edges import NOTED, count_anew

_SPENT: ByCode[list[float]] = ByCode()


@contextlib.contextmanager
def on_general_path(function: Any) -> Iterator[None]:
    """The time that it takes counts towards compiling."""
    started = perf_counter()
    yield
    _account(function)[0] += perf_counter() - started


def spent_on(function: Any) -> float:
    return _account(function)[0]


def _account(function: Any) -> list[float]:
    if (found := python_function(function)) is None:
        return [0.0]
    return _SPENT.get(found.__code__) or _SPENT.put(found.__code__, [0.0])


def would_take(
    seconds: float,
    program: Program,
    inputs: list[Any],
    estimate: Callable[[float, list[Any]], float],
) -> bool:
    """Whether the general path would take so long, by the time and outputs of one forward pass."""
    if seconds <= 0:
        return True
    before, started = NOTED.counts.copy(), perf_counter()
    with np.errstate(all="ignore"):
        run = attempted(running.Run, program, inputs, program.written, (), False, "auto")
    count_anew(before)
    if isinstance(run, Stopped):
        return False
    taken = perf_counter() - max(started, run.started)
    return estimate(taken, run.outputs[: program.count]) >= seconds
