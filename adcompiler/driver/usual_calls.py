"""Lets typed code that cannot put a hidden slope right serve the calls that hide none."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from adcompiler.driver.forward_mode import Call
from adcompiler.driver.probes import Examination, Sample
from adcompiler.driver.watching import Watch
from adcompiler.runtime.edges import SEARCH
from adcompiler.structures.arguments import Arguments

T = TypeVar("T")


def unless_on_edge(call: Call, attempt: Callable[[Call, Callable[[], bool]], T | None]) -> T | None:
    """What typed code gives for a call that meets only its usual edges, and else None.

    The attempt asks the function that it is given whether it may stand, before it changes anything.
    """
    function, arguments, kwargs, options = call

    def counted(given: Arguments) -> Sample:
        found = attempt((function, given, kwargs, options), lambda: True)
        return Sample(np.zeros(1 if found else 0), np.zeros(0))

    def is_usual() -> bool:
        if any(site.kind == SEARCH for site in watch.unusual()):
            return False
        with np.errstate(all="ignore"):
            return not (
                watch.unusual() and Examination(watch, np.zeros(1), counted, 0).finds_edge()
            )

    with Watch(function, arguments, kwargs) as watch:
        return attempt(call, is_usual)
