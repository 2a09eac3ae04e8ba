"""`scipy.signal`: convolutions. Its siblings have the filters and the short-time transform."""

from functools import partial
from typing import Any

import numpy as np
import scipy.signal as sg

from adcompiler import UnsupportedError, nondifferentiable, pullback_rule

from ..helpers import (
    cancelling,
    is_device,
    named,
    namespace,
    pattern_rule,
    scipy_namespace,
    unbroadcast,
)
from ..patterns import by_taps
from . import filters, frames, trends  # noqa: F401
from .boundaries import extended, folded

nondifferentiable(sg.choose_conv_method)
pattern_rule(*named("convolve correlate convolve2d correlate2d", sg))(by_taps)

_PAD_MODES = {
    "fill": "constant",
    "pad": "constant",
    "wrap": "wrap",
    "circular": "wrap",
    "symm": "symmetric",
    "symmetric": "symmetric",
}


def _mirrored(x: Any, axes: Any = None) -> Any:
    """The kernel whose convolution is the correlation with `x`. It is its own adjoint."""
    return np.conj(np.flip(x, axes))


def _refuse_narrowing(a: Any, b: Any) -> None:
    """CuPy's direct sums may be in the dtype of one operand, and drop a part of the other."""
    are_mixed = is_device(a) and is_device(b) and a.dtype.kind != b.dtype.kind
    if are_mixed and np.promote_types(a.dtype, b.dtype) not in (a.dtype, b.dtype):
        cause = f"CuPy's convolution of {a.dtype} with {b.dtype} may truncate one of them"
        raise UnsupportedError(cause, "Give both one dtype, with astype.")


def _embedded(dy: Any, shape: Any) -> Any:
    """The cotangent of a full convolution of `shape`, given that of its centre."""
    spare = [full - kept for full, kept in zip(shape, dy.shape, strict=True)]
    return np.pad(dy, [(n // 2, n - n // 2) for n in spare]) if any(spare) else dy


def _convolution_cotangents(a: Any, b: Any, dy: Any, convolve: Any, axes: Any = None) -> Any:
    """`convolve(x, y, axes)` gives the part of a convolution where `y` lies within `x`."""
    xp = namespace(a, b)
    a, b = xp.asarray(a), xp.asarray(b)
    if not a.size or not b.size:
        return lambda: np.zeros_like(a), lambda: np.zeros_like(b)
    listed = range(a.ndim) if axes is None else np.atleast_1d(axes) % a.ndim
    # Along any other axis, the convolution is a product that broadcasts.
    axes = tuple(int(k) for k in listed if a.shape[k] > 1 and b.shape[k] > 1)
    lengths = enumerate(zip(a.shape, b.shape, strict=True))
    d = _embedded(xp.asarray(dy), [m + n - 1 if k in axes else max(m, n) for k, (m, n) in lengths])

    def cotangent(of: Any, other: Any) -> Any:
        mirrored = _mirrored(other, axes)
        product = partial(convolve, axes=axes) if axes else np.multiply
        return unbroadcast(cancelling(product, d, mirrored), of.shape)

    return lambda: cotangent(a, b), lambda: cotangent(b, a)


def _valid_part(method: str, x: Any, y: Any, axes: Any) -> Any:
    # An axis outside `axes` is summed over, where `y` is long on it, or else left as it is.
    others = tuple(k for k in range(x.ndim) if k not in axes)
    return scipy_namespace(x).signal.convolve(x, np.flip(y, others), "valid", method)


@pullback_rule(sg.convolve)
def _(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    def back(dy: Any) -> Any:
        return _convolution_cotangents(in1, in2, dy, partial(_valid_part, method))

    _refuse_narrowing(in1, in2)
    return scipy_namespace(in1, in2).signal.convolve(in1, in2, mode, method), back


@pullback_rule(sg.correlate)
def _(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    def back(dy: Any) -> Any:
        kernel = _mirrored(in2)
        d1, d2 = _convolution_cotangents(in1, kernel, dy, partial(_valid_part, method))
        return d1, lambda: _mirrored(d2())

    _refuse_narrowing(in1, in2)
    return scipy_namespace(in1, in2).signal.correlate(in1, in2, mode, method), back


def _by_fft(name: str) -> None:
    @pullback_rule(getattr(sg, name))
    def _(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
        library = scipy_namespace(in1, in2).signal

        def valid_part(x: Any, y: Any, axes: Any) -> Any:
            return library.fftconvolve(x, y, "valid", axes)

        y = getattr(library, name)(in1, in2, mode, axes)
        return y, lambda dy: _convolution_cotangents(in1, in2, dy, valid_part, axes)


_by_fft("fftconvolve")
_by_fft("oaconvolve")


def _plane_cotangents(
    x: Any, kernel: Any, dy: Any, mode: str, boundary: str, fill: Any, late: bool
) -> Any:
    """With `late`, the 'same' part of an even kernel's convolution starts one place later."""
    xp, convolve2d = namespace(x), scipy_namespace(x).signal.convolve2d
    x, kernel, edge = xp.asarray(x), xp.asarray(kernel), _PAD_MODES[boundary]
    if mode == "valid" and x.size < kernel.size:
        d_kernel, d_x, _ = _plane_cotangents(kernel, x, dy, mode, boundary, fill, late)
        return d_x, d_kernel, 0.0
    if mode == "same":
        widths = [(n // 2, (n - 1) // 2)[:: -1 if late else 1] for n in kernel.shape]
    else:
        widths = [(n - 1, n - 1) if mode == "full" else (0, 0) for n in kernel.shape]

    def d_input_and_fill() -> Any:
        return folded(cancelling(convolve2d, dy, _mirrored(kernel)), widths, edge)

    def d_weights() -> Any:
        source = _mirrored(extended(x, widths, edge, fill))
        return cancelling(partial(convolve2d, mode="valid"), source, dy)

    return lambda: d_input_and_fill()[0], d_weights, lambda: d_input_and_fill()[1]


@pullback_rule(sg.convolve2d)
def _(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    def back(dy: Any) -> Any:
        d1, d2, d_fill = _plane_cotangents(in1, in2, dy, mode, boundary, fillvalue, False)
        return d1, d2, None, None, d_fill

    _refuse_narrowing(in1, in2)
    return scipy_namespace(in1, in2).signal.convolve2d(in1, in2, mode, boundary, fillvalue), back


@pullback_rule(sg.correlate2d)
def _(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    def back(dy: Any) -> Any:
        if mode == "valid" and np.size(in1) < np.size(in2):
            dy = np.conj(dy)  # both libraries swap such inputs, and leave the result conjugated
        d1, d2, d_fill = _plane_cotangents(in1, _mirrored(in2), dy, mode, boundary, fillvalue, True)
        return d1, lambda: _mirrored(d2()), None, None, d_fill

    _refuse_narrowing(in1, in2)
    return scipy_namespace(in1, in2).signal.correlate2d(in1, in2, mode, boundary, fillvalue), back
