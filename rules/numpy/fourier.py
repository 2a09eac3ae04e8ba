"""The adjoints of Fourier transforms. `library` is `numpy.fft`, `scipy.fft` or a mirror of one.

cuFFT's inverse real transform is undefined unless its input is Hermitian, which a cotangent is not.
So on the device a real transform's adjoint is the real part of a complex one.
"""

from typing import Any

import numpy as np

from adcompiler import MissingRuleError

from ..helpers import is_device, namespace

# The adjoint of a transform is its inverse, with the scaling moved to the other side.
SWAPPED: dict[Any, Any] = {
    None: "forward",
    "backward": "forward",
    "ortho": "ortho",
    "forward": "backward",
}


def resized(d: Any, shape: Any) -> Any:
    """`d`, cut or padded with zeros to `shape`: the adjoint of padding or cutting an input."""
    if d.shape == shape:
        return d
    common = tuple(slice(min(pair)) for pair in zip(d.shape, shape, strict=True))
    result = namespace(d).zeros(shape, d.dtype)
    result[common] = d[common]
    return result


def transformed_axes(ndim: int, s: Any, axes: Any) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(0 if s is None else ndim - np.size(s), ndim))
    found = tuple(int(axis) % ndim for axis in np.atleast_1d(axes))
    if len(set(found)) < len(found):
        cause = "the rule for this Fourier transform does not cover an axis that is named twice"
        raise MissingRuleError(cause, "Transform it twice, in separate calls.")
    return found


def real_lengths(shape: Any, s: Any, axes: tuple[int, ...]) -> list[int]:
    """The lengths to which a real input was cut or padded."""
    given = [None] * len(axes) if s is None else np.atleast_1d(s).tolist()
    return [shape[a] if n in (None, -1) else n for n, a in zip(given, axes, strict=True)]


def _lengths_on_device(library: Any, dy: Any, shape: Any, s: Any, axes: Any) -> list[int]:
    """CuPy has its own reading of a negative length, and of an `s` that equals the shape."""
    lengths = real_lengths(shape, s, axes)
    is_negative = s is not None and any(n is not None and n < 0 for n in np.atleast_1d(s))
    if is_negative or (tuple(lengths) == shape and axes != tuple(sorted(axes))):
        found = library.fftn(namespace(dy).zeros(shape, dy.dtype), s, axes).shape
        return [found[axis] for axis in axes]
    return lengths


def paired(spectrum: Any, n: int, axis: int, factor: float) -> Any:
    """A copy, with `factor` on the bins that stand for a conjugate pair in a signal of length n."""
    weights = namespace(spectrum).ones(spectrum.shape[axis], spectrum.real.dtype)
    weights[1 : (n + 1) // 2] = factor
    return spectrum * weights.reshape((-1,) + (1,) * (spectrum.ndim - 1 - axis % spectrum.ndim))


def rfft_adjoint(library: Any, dy: Any, shape: Any, n: Any, axis: int, norm: Any) -> Any:
    if is_device(dy):
        return rfftn_adjoint(library, dy, shape, (n,), (axis,), norm)
    n = shape[axis] if n is None else n
    return resized(library.irfft(paired(dy, n, axis, 0.5), n, axis, SWAPPED[norm]), shape)


def irfft_adjoint(library: Any, dy: Any, shape: Any, axis: int, norm: Any) -> Any:
    return resized(
        paired(library.rfft(dy, None, axis, SWAPPED[norm]), dy.shape[axis], axis, 2), shape
    )


def fftn_adjoint(inverse: Any, dy: Any, shape: Any, s: Any, axes: Any, norm: Any) -> Any:
    return resized(inverse(dy, None, transformed_axes(len(shape), s, axes), SWAPPED[norm]), shape)


def rfftn_adjoint(library: Any, dy: Any, shape: Any, s: Any, axes: Any, norm: Any) -> Any:
    axes = transformed_axes(len(shape), s, axes)
    if is_device(dy):
        lengths = _lengths_on_device(library, dy, shape, s, axes)
        return resized(library.ifftn(dy, lengths, axes, SWAPPED[norm]).real, shape)
    lengths = real_lengths(shape, s, axes)
    halved = paired(dy, lengths[-1], axes[-1], 0.5)
    return resized(library.irfftn(halved, lengths, axes, SWAPPED[norm]), shape)


def irfftn_adjoint(library: Any, dy: Any, shape: Any, s: Any, axes: Any, norm: Any) -> Any:
    axes = transformed_axes(len(shape), s, axes)
    spectrum = library.rfftn(dy, None, axes, SWAPPED[norm])
    return resized(paired(spectrum, dy.shape[axes[-1]], axes[-1], 2), shape)
