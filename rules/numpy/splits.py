"""A matrix with its repeated eigenvalues or singular values moved apart, while a probe asks so.

At any other time each function gives its matrix back. What is added is a constant, and lies within
the span of each repeated value's vectors, so the rest of the spectrum stays where it is.
A rule calls `split_in_force` in its own body, which keeps typed code from inlining it.
"""

from typing import Any

import numpy as np

from adcompiler import nondifferentiable

from ..helpers import Split, beside, to_host
from .degeneracy import ROUGH, epsilon, gaps, slack
from .matrices import adjoint, diagonal_mask, hermitian_from, inverse_or_infinite
from .products import as_array

_LEAST = 1e-3  # the size that a value is taken to have, as a share of the largest


def hermitian_apart(split: Split, a: Any, lower: bool, by_size: bool = False) -> Any:
    """With `by_size`, values of opposite sign count as repeated."""
    return _apart(split, _hermitian_change, a, lower, by_size)


def pencil_apart(split: Split, a: Any, b: Any, lower: bool, kind: int) -> Any:
    """`kind` is LAPACK's type of the generalised problem."""
    return _apart(split, _pencil_change, a, b, lower, kind)


def general_apart(split: Split, a: Any, b: Any = None) -> Any:
    return _apart(split, _general_change, a, b)


def singular_apart(split: Split, a: Any) -> Any:
    return _apart(split, _singular_change, a)


def pairs_apart(split: Split, w: Any, x: Any) -> tuple[Any, Any]:
    """Some eigenvalues and vectors of a Hermitian problem, as they are once it has been changed."""
    if not split.step or not (same := _same(w)).any():
        return w, x
    moved = np.flatnonzero(same.any(-1))
    moved = moved[np.argsort(w[moved], kind="stable")]
    block = np.diag(w) + _block(split, w, same, np.iscomplexobj(x))
    w, x = w.copy(), x.copy()
    w[moved], turn = np.linalg.eigh(block[np.ix_(moved, moved)])
    x[:, moved] = x[:, moved] @ turn
    return w, x


def _apart(split: Split, change: Any, a: Any, *more: Any) -> Any:
    if not split.step or not np.size(a):
        return a
    return as_array(a) + _constant(change, split, as_array(a), *more)


@nondifferentiable
def _constant(change: Any, split: Split, a: Any, *more: Any) -> Any:
    found = change(split, to_host(a), *more)
    found = found if a.dtype.kind == "c" else found.real
    return beside(found.astype(np.result_type(a, 0.0)), a)


def _same(values: Any) -> Any:
    """Which pairs of different positions hold values that are repeated, or all but."""
    within = np.maximum(slack(values), ROUGH * np.abs(values))[..., None]
    return (np.abs(gaps(values)) <= within) & ~diagonal_mask(values)


def _block(split: Split, values: Any, same: Any, is_complex: bool, moves: Any = False) -> Any:
    """Among the positions of each repeated value, a random Hermitian matrix.

    On the first side it is positive, which keeps a covariance one, and on the other negative.
    """
    size = values.shape[-1]
    real, imaginary = np.random.default_rng(split.side).uniform(-1, 1, (2, size, size))
    random = hermitian_from(real + 1j * imaginary if is_complex else real, True)
    counts = same.sum(-1)
    own = diagonal_mask(values) & ((counts > 0) | moves)[..., None]
    block = own + (same | own) * random / np.sqrt(8 * counts + 8)[..., None]
    sizes = np.abs(values)
    sizes = np.maximum(sizes, _LEAST * sizes.max(-1, keepdims=True))
    return (-1) ** split.side * split.step * np.where(sizes > 0, sizes, 1)[..., None] * block


def _hermitian_change(split: Split, a: Any, lower: bool, by_size: bool) -> Any:
    w, v = np.linalg.eigh(a, "L" if lower else "U")
    mirrored = _same(np.abs(w)).any(-1) if by_size else False
    return v @ _block(split, w, _same(w), np.iscomplexobj(v), mirrored) @ adjoint(v)


def _pencil_change(split: Split, a: Any, b: Any, lower: bool, kind: int) -> Any:
    factor = np.linalg.cholesky(hermitian_from(b, lower))
    inverse = np.linalg.inv(factor)
    outer, undone = (inverse, factor) if kind == 1 else (adjoint(factor), adjoint(inverse))
    reduced = outer @ hermitian_from(a, lower) @ adjoint(outer)
    return undone @ _hermitian_change(split, reduced, True, False) @ adjoint(undone)


def _singular_change(split: Split, a: Any) -> Any:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    is_complex, zero = np.iscomplexobj(u), s <= slack(s)
    if a.shape[-2] == a.shape[-1] and not is_complex:
        zero = zero & (zero.sum(-1, keepdims=True) > 1)  # a single one has vectors of its own
    block = _block(split, s, _same(s), is_complex, zero)
    if not zero.any():
        return u @ block @ vh
    # The left and right vectors of a zero are paired by chance, which the sides must not share.
    real, imaginary = np.random.default_rng(split.side).normal(size=(2, *a.shape[-2:]))
    random = real + 1j * imaginary if is_complex else real
    left, right = u * ~zero[..., None, :], vh * ~zero[..., None]
    random = random - left @ (adjoint(left) @ random)
    random = random - (random @ adjoint(right)) @ right
    size = np.abs(block * zero[..., None]).max((-2, -1), keepdims=True)
    return left @ block @ vh + size * random


def _general_change(split: Split, a: Any, b: Any) -> Any:
    if b is not None:
        return b @ _general_change(split, np.linalg.solve(b, a), None)
    w, v = np.linalg.eig(a)
    left = inverse_or_infinite(v)
    change = v @ _block(split, w, _same(w), np.iscomplexobj(v)) @ left
    # A defective matrix has no such basis. Any small change gives it one.
    is_sound = np.abs(left).max((-2, -1), keepdims=True) < epsilon(w) ** -0.25
    random = np.random.default_rng(split.side).uniform(-1, 1, a.shape[-2:])
    size = np.abs(a).max((-2, -1), keepdims=True)
    return np.where(is_sound, change, split.step * size * random)
