"""The pullbacks of linear algebra, transforms and SciPy are themselves differentiable."""

import numpy as np
import pytest
import rows_fft
import rows_linalg
import rows_scipy
import rows_scipy_filters
import rows_scipy_linalg
import scipy.sparse.linalg

import adcompiler as ad
from adcompiler.runtime.registry import Elementwise, Pullback, find_rule

TABLES = (rows_linalg, rows_fft, rows_scipy, rows_scipy_linalg, rows_scipy_filters)
FIRST_ROWS = {row.call: row for table in TABLES for row in reversed(table.ROWS)}
# Its row has a dense matrix, which SciPy makes sparse in compiled code.
del FIRST_ROWS[scipy.sparse.linalg.spsolve]
ROWS = [row for call, row in FIRST_ROWS.items() if type(find_rule(call)) in (Elementwise, Pullback)]


def partials(args, function, rule):
    return [partial(function(*args), *args) for partial in rule.partials if partial]


def cotangents(args, dy, rule):
    entries = rule.function(*args)[1](dy)[: len(args)]
    return [entry() if callable(entry) else entry for entry in entries]


@pytest.mark.slow  # `test_row` also checks most of these at second order
@pytest.mark.parametrize("row", ROWS, ids=str)
def test_pullback_has_the_right_derivative(row):
    if row.is_too_new:
        pytest.skip("it needs a later NumPy or SciPy")
    rule, rng = find_rule(row.call), np.random.default_rng(0)
    args = [draw(rng, row.complex) for draw in row.arguments]
    if isinstance(rule, Elementwise):
        ad.check(partials, args, row.call, rule, argnums=0)
        return
    y = row.call(*args)
    dy = ad.tree_map(lambda leaf: leaf + rng.normal(size=np.shape(leaf)), y)
    ad.check(cotangents, args, dy, rule, argnums=(0, 1))
    # A cotangent that is zero still has a derivative, as in the Hessian at a perfect fit.
    ad.check(cotangents, args, ad.tree_map(np.zeros_like, y), rule, argnums=1)
