"""What an eigenvalue or singular value decomposition leaves undefined, and the refusals of it.

One that is put off stands only if the derivative has no limit as `splits.py` parts the values.
A `site` gives the user's line. Values are in the last axis, and their vectors are columns.
Each look at a mask waits for the device, so the usual case is told from the rest by one look.
"""

from typing import Any

import numpy as np

from adcompiler import NonFiniteError, nondifferentiable

from ..helpers import is_device, put_off, suspect
from .matrices import adjoint, diagonal_mask

GAP = 64  # spectral values closer than GAP * eps * norm(A) count as equal
ROUGH = 1e-9  # a gap, relative to the values, of whose digits rounding spoils too many
_CURVATURE = 1e3  # of a smooth loss: its slopes at two values differ by this times their gap
_REMEDY = (
    "Such vectors have no derivative, and the result depends on which are chosen or is not smooth"
    " there. Treat those of one value alike, or perturb the matrix."
)

nondifferentiable(put_off)


def epsilon(x: Any) -> Any:
    return np.finfo(x.dtype).eps


def _largest(values: Any) -> Any:
    """The largest size along the last axis, which is kept. Of no values it is zero."""
    sizes = np.abs(values)
    if not is_device(values):
        return np.max(sizes, -1, keepdims=True, initial=0)
    return sizes.max(-1, keepdims=True) if values.shape[-1] else sizes.sum(-1, keepdims=True)


def slack(values: Any) -> Any:
    """The largest gap that counts as zero."""
    return GAP * epsilon(values) * _largest(values)


def gaps(values: Any) -> Any:
    """`values[j] - values[i]` in row i and column j."""
    return values[..., None, :] - values[..., :, None]


def repeats(values: Any, within: Any) -> Any:
    """Which pairs of different positions hold values that count as equal."""
    return (np.abs(gaps(values)) <= within) & ~diagonal_mask(values)


def quotient(a: Any, b: Any, is_left_out: Any) -> Any:
    """`a / b`, with zero where it is left out. In CuPy a complex number over infinity is NaN."""
    return np.where(is_left_out, 0, a / np.where(is_left_out, 1, b))


def inverse_gaps(values: Any, repeated: Any) -> Any:
    """`1 / gaps`, with zero on the diagonal and for the pairs that `refuse_vectors` has cleared."""
    return quotient(1, gaps(values), repeated | diagonal_mask(values))


def used(d_vectors: Any) -> Any:
    return np.any(d_vectors != 0, axis=-2)


def refuse_vectors(undefined: Any, cause: str, site: Any) -> None:
    # A loss may look as if it depended only on the span of such vectors, and yet have a term
    # (f(a) - f(b)) / (a - b), whose limit no cotangent shows. So every use is in doubt.
    if np.any(undefined):
        put_off(cause, _REMEDY, site)


@nondifferentiable
def suspect_vectors(values: Any, cause: str, site: Any, *d_vectors: Any) -> None:
    """For vectors that are used and whose values are all but equal, or that only look unused.

    Those of `v * f(values)` look so where `f` is exactly zero, which takes exactly equal values.
    """
    if is_device(values):
        return  # a look would wait
    ranked = np.sort(values, axis=-1)
    gap = np.abs(ranked[..., 1:] - ranked[..., :-1])
    if (is_close := gap <= ROUGH * np.abs(ranked[..., 1:])).any():
        order = np.argsort(values, axis=-1)
        uses = (np.take_along_axis(used(d), order, -1)[..., 1:] for d in d_vectors)
        if not gap.all() or any(np.any(is_close & is_used) for is_used in uses):
            suspect(cause, _REMEDY, site)


def exceeds_rounding(change: Any, gap: Any, d_values: Any) -> Any:
    """Whether a smooth loss could not have cotangents that change so over so small a gap."""
    largest = _largest(d_values)
    largest = largest.reshape(largest.shape + (1,) * (change.ndim - largest.ndim))
    return np.abs(change) > np.sqrt(epsilon(gap)) * largest + _CURVATURE * np.abs(gap)


def refuse_values(values: Any, d_values: Any, repeated: Any, kind: str, site: Any) -> None:
    """Refuse a loss that tells equal values apart."""
    if repeated.any() and np.any(
        repeated & exceeds_rounding(gaps(d_values), gaps(values), d_values)
    ):
        remedy = (
            "It has no derivative there. Treat them alike, as a sum does, or perturb the matrix."
        )
        put_off(f"the result tells repeated {kind}s apart", remedy, site)


def refuse_basis(basis: Any, d_basis: Any, cause: str, site: Any) -> None:
    """Refuse a loss that depends on more than the span of columns that only complete a basis."""
    turns = adjoint(basis) @ d_basis
    noise = np.sqrt(epsilon(basis)) * np.linalg.norm(d_basis, axis=(-2, -1), keepdims=True)
    if np.any(np.abs(turns - adjoint(turns)) > noise):
        remedy = "Use only the span of such columns, as the projector `n @ n.T` does."
        raise NonFiniteError(cause, remedy, site())


def phase_slopes(vectors: Any, d_vectors: Any) -> Any:
    """The slope of the loss as each unit vector turns by a phase."""
    return np.sum(np.conj(vectors) * d_vectors, axis=-2).imag


def denoised(slopes: Any, d_vectors: Any, divisors: Any) -> Any:
    """Slopes in a phase, less those that are only rounding and that a small divisor would swell."""
    eps = epsilon(slopes)
    noise = np.abs(slopes) <= GAP * eps * np.linalg.norm(d_vectors, axis=-2)
    return np.where(noise & (np.abs(divisors) < eps**0.25), 0, slopes)


def refuse_phase(slopes: Any, d_vectors: Any, arbitrary: Any, site: Any) -> None:
    noise = np.sqrt(epsilon(slopes)) * np.linalg.norm(d_vectors, axis=-2)
    if np.any(arbitrary & (np.abs(slopes) > noise)):
        cause = "the result depends on the phase of a complex vector, which is arbitrary here"
        remedy = "Use what does not, such as absolute values, or fix the phase yourself."
        raise NonFiniteError(cause, remedy, site())


def with_phase_fixed(
    vectors: Any, d_vectors: Any, rows: Any, site: Any, more: Any = 0, d_more: Any = None
) -> Any:
    """The cotangent of vectors of any phase, given that of those that are real in `rows`.

    LAPACK fixes the phase so, and a loss that depends on it then has the plain call's derivative.
    Other vectors may turn with these: `more` is their slope in the phase, and `d_more` their
    cotangent. cuSOLVER promises no phase, so on the device such a loss is refused.
    """
    both = d_vectors if d_more is None else np.concatenate([d_vectors, d_more], axis=-2)
    if is_device(vectors):
        refuse_phase(phase_slopes(vectors, d_vectors) + more, both, True, site)
        return d_vectors
    chosen = np.arange(vectors.shape[-2])[:, None] == rows
    pivots = np.sum(vectors * chosen, axis=-2)
    rounding = GAP * epsilon(vectors)
    slopes = denoised(phase_slopes(vectors, d_vectors) + more, both, pivots)
    arbitrary = (np.abs(pivots.real) <= rounding) | (np.abs(pivots.imag) > rounding)
    refuse_phase(slopes, both, arbitrary, site)
    turns = slopes / np.where(arbitrary, np.inf, pivots.real)
    return d_vectors - 1j * chosen * turns[..., None, :]
