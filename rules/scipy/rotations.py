"""`scipy.spatial.transform.Rotation`, whose class is Python from SciPy 1.17 on.

That is followed down to two back ends: a compiled one, and one in Python for stacks of rotations.
These formulas serve for both, and are smooth at the identity. A quaternion has its scalar last.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special as sp
from scipy.spatial.transform import _rotation
from scipy.spatial.transform import _rotation_cy as compiled
from scipy.spatial.transform import _rotation_xp as stacked

from adcompiler import composition_rule, elementwise_rule, nondifferentiable, stop_gradient

from ..own import with_value
from ..refusals import undefined_where

Formula = Callable[..., Any]


def _product_table() -> Any:
    """Entry `[i, j, k]` is the share of `p[i] * q[j]` in part k of the product."""
    units = np.eye(4)
    return np.array([[stacked.compose_quat(p, q) for q in units] for p in units])


_PRODUCT = _product_table()
_CONJUGATE = np.array([-1.0, -1.0, -1.0, 1.0])
# A matrix is quadratic in its quaternion: column b of it is q e_b q*.
_MATRIX = np.einsum("ibk,j,kja->ijab", _PRODUCT[:, :3], _CONJUGATE, _PRODUCT[:, :, :3])
_MATRIX = (_MATRIX + _MATRIX.swapaxes(0, 1)) / 2
# arctan(t) / t in t², with the highest power first.
_ARCTAN = (-1 / 11, 1 / 9, -1 / 7, 1 / 5, -1 / 3, 1.0)


def _rule(name: str, is_signless: bool = False) -> Callable[[Formula], Formula]:
    """With `is_signless`, the formula gives a quaternion or its opposite."""

    def decorate(formula: Formula) -> Formula:
        for function in (getattr(compiled, name), getattr(stacked, name)):
            if is_signless:
                _either_sign(function, formula)
            else:
                composition_rule(function)(formula)
        return formula

    return decorate


def _either_sign(function: Formula, formula: Formula) -> None:
    @composition_rule(function, writes=True)
    def _(*args: Any, **options: Any) -> Any:
        plain = function(*stop_gradient(args), **stop_gradient(options))
        return _like(plain, formula(*args, **options))


def _like(plain: Any, quat: Any) -> Any:
    plain = np.asarray(plain)  # a memory view cannot hold a derivative
    quat = np.reshape(quat, plain.shape)
    return with_value(plain, quat * _side(plain, quat))


def _side(p: Any, q: Any) -> Any:
    return np.copysign(1.0, np.sum(p * q, -1, keepdims=True))


def _canonical_side(quat: Any) -> Any:
    """The sign of the first part that is not zero, with the scalar first."""
    signs = np.sign(np.roll(quat, 1, -1))
    return np.take_along_axis(signs, np.argmax(signs != 0, -1)[..., None], -1)


def _is_below(x: Any, bound: float) -> Any:
    """Both sides give the same function, so this is no edge."""
    return x < bound


nondifferentiable(_side, _canonical_side, _is_below)
nondifferentiable(compiled.approx_equal, stacked.approx_equal)


@composition_rule(_rotation._promote)
def _(*args: Any, xp: Any) -> Any:
    """Following this conversion would take longer than any of the formulas."""
    converted = [None if arg is None else np.asarray(arg, float) for arg in args]
    return converted[0] if len(args) == 1 else converted


def _unit(quat: Any) -> Any:
    return quat / np.linalg.norm(quat, axis=-1, keepdims=True)


@_rule("compose_quat", is_signless=True)
def _composed(p: Any, q: Any) -> Any:
    return np.einsum("...i,...j,ijk->...k", p, q, _PRODUCT)


@_rule("inv")
def _inverse(quat: Any) -> Any:
    return quat * _CONJUGATE


@_rule("as_matrix")
def _matrix(quat: Any) -> Any:
    return np.einsum("...i,...j,ijab->...ab", quat, quat, _MATRIX)


def _turned(quat: Any, vectors: Any, inverse: bool) -> Any:
    matrix = _matrix(_inverse(quat) if inverse else quat)
    if matrix.shape == (1, 3, 3):
        return vectors @ matrix[0].T
    return np.einsum("...ab,...b->...a", matrix, vectors)


@composition_rule(compiled.apply)
def _(quat: Any, vectors: Any, inverse: bool = False) -> Any:
    return _turned(quat, vectors, inverse)


@composition_rule(stacked.apply)
def _(quat: Any, points: Any, inverse: bool = False) -> Any:
    return _turned(quat, points, inverse)


@composition_rule(compiled.from_quat)
def _(quat: Any, normalize: bool = True, copy: bool = True, scalar_first: bool = False) -> Any:
    quat = np.roll(quat, -1, -1) if scalar_first else quat
    return _unit(quat) if normalize else quat


@composition_rule(compiled.as_quat)
def _(quat: Any, canonical: bool = False, *, scalar_first: bool = False) -> Any:
    quat = quat * _canonical_side(quat) if canonical else quat
    return np.roll(quat, 1, -1) if scalar_first else quat


def half_angle(order: int, square: Any) -> Any:
    """A derivative of `cos(t / 2)` in t², each of which is smooth at zero."""
    return sp.hyp0f1(order + 0.5, square / -16) / math.prod(-8 * (2 * k + 1) for k in range(order))


elementwise_rule(half_angle, None, lambda y, order, square: half_angle(order + 1, square))


@_rule("from_rotvec")
def _from_vector(rotvec: Any, degrees: bool = False) -> Any:
    rotvec = np.radians(rotvec) if degrees else rotvec
    square = np.sum(rotvec * rotvec, -1, keepdims=True)
    return np.concatenate([-4 * half_angle(1, square) * rotvec, half_angle(0, square)], -1)


@_rule("as_rotvec")
def _vector(quat: Any, degrees: bool = False) -> Any:
    quat = quat * _canonical_side(quat)
    axis, cosine = quat[..., :3], quat[..., 3:]
    square = np.sum(axis * axis, -1, keepdims=True)
    is_small = _is_below(square, 0.001)
    sine, near = np.sqrt(np.where(is_small, 1.0, square)), np.where(is_small, cosine, 1.0)
    series = np.polyval(_ARCTAN, square / (near * near)) / near
    rotvec = 2 * np.where(is_small, series, np.arctan2(sine, cosine) / sine) * axis
    return np.degrees(rotvec) if degrees else rotvec


@_rule("magnitude")
def _(quat: Any) -> Any:
    return np.linalg.norm(_vector(quat), axis=-1)


@_rule("pow", is_signless=True)
def _(quat: Any, n: Any) -> Any:
    return _from_vector(n * _vector(quat))


@composition_rule(compiled.from_mrp)
def _(mrp: Any) -> Any:
    square = np.sum(mrp * mrp, -1, keepdims=True)
    return np.concatenate([2 * mrp, 1 - square], -1) / (1 + square)


@composition_rule(compiled.as_mrp)
def _(quat: Any) -> Any:
    quat = quat * np.where(_is_below(quat[..., 3:], 0), -1, 1)
    return quat[..., :3] / (1 + quat[..., 3:])


@_rule("from_euler", is_signless=True)
def _(seq: str, angles: Any, degrees: bool = False) -> Any:
    halves, quat = np.atleast_1d(np.radians(angles) if degrees else angles) / 2, None
    for k, letter in enumerate(seq):
        half = halves[..., k, None]
        turn = np.sin(half) * np.eye(4)["xyz".index(letter.lower())] + np.cos(half) * np.eye(4)[3]
        if quat is None:
            quat = turn
        else:
            quat = _composed(quat, turn) if seq.isupper() else _composed(turn, quat)
    return quat


def _read_off(matrix: Any) -> Any:
    """`4 q q'`, which is linear in the matrix of a unit quaternion."""
    return np.tensordot(matrix, _MATRIX, ((-2, -1), (2, 3))) + np.eye(4)


def _nearest(matrix: Any) -> Any:
    """The quaternion of the rotation nearest to a matrix, which is a leading eigenvector.

    The other eigenvalues are equal for a rotation. So it is found by squaring, which has
    derivatives of every order there.
    """
    square = _read_off(matrix)
    values, vectors = np.linalg.eigh(stop_gradient(square))
    lowest, spread = values[..., :1, None], np.ptp(values, axis=-1)[..., None, None]
    gaps = (values[..., 3:] - values[..., 2:3]) / spread[..., 0]
    is_simple = gaps > 1e-13
    power = (square - lowest * np.eye(4)) / spread
    for _ in range(math.ceil(math.log2(64 / np.min(gaps, initial=1, where=is_simple)))):
        power = power @ power
    cause, remedy = "the best rotation is not unique", "Give vectors in more than one direction."
    return undefined_where(_unit((power @ vectors[..., 3:])[..., 0]), ~is_simple, cause, remedy)


def _largest_row(square: Any) -> Any:
    return np.argmax(np.diagonal(square, axis1=-2, axis2=-1), -1)[..., None, None]


nondifferentiable(_largest_row)


@_rule("from_matrix", is_signless=True)
def _(matrix: Any, assume_valid: bool = False) -> Any:
    if not assume_valid:  # SciPy then makes any matrix around this one orthogonal first
        return _nearest(matrix)
    square = _read_off(matrix)
    return _unit(np.take_along_axis(square, _largest_row(square), -2)[..., 0, :])


@composition_rule(compiled.as_euler)
def _(quat: Any, seq: str, degrees: bool = False, suppress_warnings: bool = False) -> Any:
    angles = stacked.as_euler(quat, seq, suppress_warnings=True)
    leeway = (np.sin if seq[0] == seq[2] else np.cos)(stop_gradient(angles)[..., 1:2])
    cause = "Euler angles have no derivative in gimbal lock"
    angles = undefined_where(angles, abs(leeway) <= 1e-7, cause, "Use other axes, or as_rotvec.")
    return np.degrees(angles) if degrees else angles


@composition_rule(compiled.as_davenport)
def _(
    quat: Any, axes: Any, order: str, degrees: bool = False, suppress_warnings: bool = False
) -> Any:
    return stacked.as_davenport(quat, axes, order, degrees, suppress_warnings=True)


_either_sign(compiled.from_davenport, stacked.from_davenport)
_either_sign(compiled.mean, stacked.mean)


@composition_rule(compiled.setitem, writes=True)
def assigned(quat: Any, value: Any, indexer: Any) -> Any:
    quat[indexer] = value
    return quat


@composition_rule(compiled.reduce, writes=True)
def _(quat: Any, left: Any = None, right: Any = None) -> Any:
    plain, first, last = compiled.reduce(*stop_gradient((quat, left, right)))
    quat = quat if right is None else _composed(quat, np.atleast_2d(right)[last])
    quat = quat if left is None else _composed(np.atleast_2d(left)[first], quat)
    return _like(plain, quat), first, last


@composition_rule(compiled.align_vectors, writes=True)
def _(a: Any, b: Any, weights: Any = None, return_sensitivity: bool = False) -> Any:
    plain = compiled.align_vectors(*stop_gradient((a, b, weights)), return_sensitivity)
    weights = np.ones(len(np.atleast_2d(a))) if weights is None else weights
    if len(weights) == 1 or np.any(np.isinf(weights)):  # one pair is aligned exactly
        quat, distance, _ = stacked.align_vectors(a, b, weights)
        return _like(plain[0], quat), with_value(plain[1], distance), plain[2]
    spread = (weights[:, None] * a).T @ b
    quat = _nearest(spread)
    matrix = _matrix(quat)
    distance = np.linalg.norm(np.sqrt(weights)[:, None] * (a - b @ matrix.T))
    sensitivity = None
    if return_sensitivity:
        inner = spread @ matrix.T
        inverse = np.linalg.inv(np.trace(inner) * np.eye(3) - inner)
        sensitivity = with_value(plain[2], np.mean(weights) * inverse)
    return _like(plain[0], quat), with_value(plain[1], distance), sensitivity
