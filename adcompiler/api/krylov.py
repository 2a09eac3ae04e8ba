"""GMRES, for a matrix that is known only by its products. It needs no SciPy."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

_MOST_DIRECTIONS = 200
_MOST_NUMBERS = 1 << 24  # in the basis


def gmres(
    product: Callable[[np.ndarray], np.ndarray], b: np.ndarray, rtol: float, restarts: int
) -> np.ndarray | None:
    """A real `x` with `|product(x) - b| <= rtol * |b|`, or None if none is found."""
    x, residual, size = np.zeros(len(b)), b, np.linalg.norm(b)
    goal = rtol * size
    directions = min(len(b), _MOST_DIRECTIONS, max(_MOST_NUMBERS // len(b), 20))
    for _ in range(restarts):
        if size <= goal:
            break
        x = x + _best_step(product, residual, directions, goal / 2)
        residual = b - product(x)
        before, size = size, np.linalg.norm(residual)
        if not size < 0.9 * before:
            break
    return x if size <= goal else None


def _best_step(
    product: Callable[[np.ndarray], np.ndarray], b: np.ndarray, directions: int, goal: np.floating
) -> np.ndarray:
    size = np.linalg.norm(b)
    basis, hessenberg = np.zeros((directions + 1, len(b))), np.zeros((directions + 1, directions))
    basis[0] = b / size
    # The norm of this left null vector of the Hessenberg matrix gives that of the residual.
    null = np.ones(directions + 1)
    for k in range(1, directions + 1):
        v, column = product(basis[k - 1]), hessenberg[:, k - 1]
        for _ in range(2):  # once is not enough to stay orthogonal
            overlaps = basis[:k] @ v
            v = v - overlaps @ basis[:k]
            column[:k] += overlaps
        column[k] = np.linalg.norm(v)
        if not 0 < column[k] < np.inf:
            break
        basis[k], null[k] = v / column[k], -(null[:k] @ column[:k]) / column[k]
        if size <= goal * np.linalg.norm(null[: k + 1]):
            break
    if not np.isfinite(hessenberg).all():
        return np.zeros(len(b))
    return np.linalg.lstsq(hessenberg[: k + 1, :k], size * np.eye(k + 1)[0])[0] @ basis[:k]
