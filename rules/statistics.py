"""The `statistics` module, where its own source computes with exact fractions."""

import math
import statistics
from typing import Any

import numpy as np

from adcompiler import composition_rule, stop_gradient


@composition_rule(statistics.mean)
def _(data: Any) -> Any:
    return math.fsum([x / len(data) for x in data])


@composition_rule(statistics.harmonic_mean)
def _(data: Any, weights: Any = None) -> Any:
    values = np.array(list(data))
    unit = stop_gradient(np.min(values))  # the reciprocals' own cotangents would be out of range
    return unit / np.average(unit / values, weights=weights)


def _deviations(data: Any, centre: Any) -> Any:
    values = np.array(list(data))
    return values - (np.mean(values) if centre is None else centre)


@composition_rule(statistics.variance)
def _(data: Any, xbar: Any = None) -> Any:
    return np.sum(_deviations(data, xbar) ** 2) / (len(data) - 1)


@composition_rule(statistics.pvariance)
def _(data: Any, mu: Any = None) -> Any:
    return np.mean(_deviations(data, mu) ** 2)


def _length(vector: Any) -> Any:
    """A norm whose squares may be out of range, as those of exact fractions never are."""
    unit = stop_gradient(np.max(np.abs(vector))) or 1.0
    return unit * np.linalg.norm(vector / unit)


@composition_rule(statistics.stdev)
def _(data: Any, xbar: Any = None) -> Any:
    return _length(_deviations(data, xbar)) / math.sqrt(len(data) - 1)


@composition_rule(statistics.pstdev)
def _(data: Any, mu: Any = None) -> Any:
    return _length(_deviations(data, mu)) / math.sqrt(len(data))
