"""The cotangent of a filter's weights."""

from typing import Any

import numpy as np

from ..helpers import chain, namespace


def tap_cotangents(fixed: Any, windows: list[Any]) -> Any:
    """The sum of `fixed * window` for each tap: a cotangent times the conjugated input."""
    # To stack many arrays, CuPy would send a table of their addresses to the device.
    sums = namespace(fixed).zeros(len(windows), np.result_type(fixed, *windows[:1]))
    for k, window in enumerate(windows):
        sums[k] = np.sum(chain(fixed, window))
    return sums
