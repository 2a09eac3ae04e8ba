"""`scipy.stats.gaussian_kde`, whose sum over the kernels is compiled. The rest is followed."""

from typing import Any

import numpy as np
import scipy.linalg as la
import scipy.special as sp
import scipy.stats as st

from adcompiler import composition_rule

from .spatial import euclidean_distances


def _exponents(kde: Any, points: Any) -> Any:
    """The logarithm of each kernel at each point, with a row for a point."""
    points = np.reshape(np.atleast_2d(points), (kde.d, -1))
    a, b = [la.solve_triangular(kde.cho_cov, x, lower=True).T for x in (points, kde.dataset)]
    constant = np.sum(np.log(np.diagonal(kde.cho_cov))) + kde.d / 2 * np.log(2 * np.pi)
    return -0.5 * euclidean_distances(a, b, True) - constant


@composition_rule(st.gaussian_kde.evaluate)
def _(self: Any, points: Any) -> Any:
    return np.exp(_exponents(self, points)) @ self.weights


@composition_rule(st.gaussian_kde.logpdf)
def _(self: Any, x: Any) -> Any:
    return sp.logsumexp(_exponents(self, x), 1, self.weights)
