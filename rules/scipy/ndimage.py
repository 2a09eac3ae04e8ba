"""`scipy.ndimage`: linear filters, each of which comes down to a correlation."""

from typing import Any

import numpy as np
import scipy.ndimage as ndi

from adcompiler import UnsupportedError, composition_rule, pullback_rule
from adcompiler.runtime.support import chain

from .boundaries import extended, folded

_PAD_MODES = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
    "constant": "constant",
    "grid-constant": "constant",
}


def _refuse_array(output: Any) -> None:
    if isinstance(output, np.ndarray):
        cause = "the rules for scipy.ndimage do not cover an array given as `output`"
        raise UnsupportedError(cause, "Assign the result: output[...] = ndimage.correlate(...).")


def _axes(axes: Any, ndim: int) -> list[int]:
    return list(range(ndim)) if axes is None else [int(a) % ndim for a in np.atleast_1d(axes)]


def _each(setting: Any, count: int) -> list[Any]:
    """A setting that is given for each axis, or once for all."""
    several = isinstance(setting, (list, tuple)) or np.ndim(setting) > 0
    return list(setting) if several else [setting] * count


def _refuse_far_reflections(shape: Any, lengths: Any, mode: str, axes: Any) -> None:
    """So far from the array, SciPy's filters of several axes reflect to the wrong elements."""
    pairs = zip(sorted(_axes(axes, len(shape))), lengths, strict=True)
    if _PAD_MODES[mode] == "symmetric" and any(4 < 4 * shape[axis] < n for axis, n in pairs):
        cause = "the weights are over four times as long as the input that is reflected"
        raise UnsupportedError(cause, "Extend the input with np.pad first, or use correlate1d.")


def _cotangents(
    x: Any, weights: Any, dy: Any, mode: str, cval: Any, origin: Any, axes: Any, convolves: bool
) -> tuple[Any, Any, Any]:
    """The cotangents of the input and the weights, both deferred, and of `cval`."""
    x, axes = np.asarray(x), _axes(axes, np.ndim(x))
    if not x.size:
        return np.zeros_like(x), np.zeros_like(weights), 0.0
    # SciPy matches origins to the axes as they are listed only if some axis is left out.
    listed = axes if len(axes) < x.ndim else sorted(axes)
    origins = dict(zip(listed, _each(origin, len(axes)), strict=True))
    kernel = np.expand_dims(weights, [axis for axis in range(x.ndim) if axis not in axes])
    # With these taps, y[i] = sum(taps[k] * extended[i + k]).
    taps = np.flip(kernel) if convolves else np.conj(kernel)
    leading = [n // 2 + origins.get(axis, 0) for axis, n in enumerate(taps.shape)]
    widths = [(lead, n - 1 - lead) for lead, n in zip(leading, taps.shape, strict=True)]
    widths = [pair[::-1] for pair in widths] if convolves else widths

    def d_input_and_cval() -> Any:
        spread = np.pad(dy, [(n // 2, (n - 1) // 2) for n in taps.shape])
        if len(axes) == 1:  # unlike `convolve`, this keeps weights that are smaller than eps
            d = ndi.convolve1d(spread, np.conj(taps).ravel(), axes[0], mode="constant")
        else:
            d = ndi.convolve(spread, np.conj(taps), mode="constant")
        return folded(d, widths, _PAD_MODES[mode])

    def d_weights() -> Any:
        source = np.conj(extended(x, widths, _PAD_MODES[mode], cval))
        windows = np.lib.stride_tricks.sliding_window_view(source, x.shape)
        sums = [np.sum(chain(dy, windows[k])) for k in np.ndindex(taps.shape)]
        d_taps = np.reshape(sums, np.shape(weights))
        return np.flip(d_taps) if convolves else np.conj(d_taps)

    return lambda: d_input_and_cval()[0], d_weights, lambda: d_input_and_cval()[1]


def _filters(function: Any, along_one_axis: Any, convolves: bool) -> None:
    @pullback_rule(function)
    def _(
        input: Any,
        weights: Any,
        output: Any = None,
        mode: str = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
        **where: Any,
    ) -> Any:
        _refuse_array(output)
        y, axes = function(input, weights, output, mode, cval, origin, **where), where.get("axes")
        _refuse_far_reflections(y.shape, np.shape(weights), mode, axes)

        def back(dy: Any) -> Any:
            d_x, d_w, d_cval = _cotangents(input, weights, dy, mode, cval, origin, axes, convolves)
            return d_x, d_w, None, None, d_cval

        return y, back

    @pullback_rule(along_one_axis)
    def _(
        input: Any,
        weights: Any,
        axis: int = -1,
        output: Any = None,
        mode: str = "reflect",
        cval: Any = 0.0,
        origin: int = 0,
    ) -> Any:
        _refuse_array(output)

        def back(dy: Any) -> Any:
            d_x, d_w, d_cval = _cotangents(input, weights, dy, mode, cval, origin, axis, convolves)
            return d_x, d_w, None, None, None, d_cval

        return along_one_axis(input, weights, axis, output, mode, cval, origin), back


_filters(ndi.correlate, ndi.correlate1d, convolves=False)
_filters(ndi.convolve, ndi.convolve1d, convolves=True)


def _gaussian_kernel(sigma: Any, order: int, radius: int) -> Any:
    """A derivative of the normalised Gaussian, by the recurrence of the Hermite polynomials."""
    u = np.arange(-radius, radius + 1) / sigma
    bell = np.exp(-0.5 * u * u)
    previous, current = 0.0, bell / np.sum(bell)
    for k in range(order):
        previous, current = current, -(u * current + k * previous / sigma) / sigma
    return current


@composition_rule(ndi.gaussian_filter1d)
def _(
    input: Any,
    sigma: Any,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
) -> Any:
    return _blurred(input, [sigma], [order], output, [mode], cval, truncate, [radius], [axis])


@composition_rule(ndi.gaussian_filter)
def _(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    return _blurred(input, sigma, order, output, mode, cval, truncate, radius, axes, 1e-15)


def _blurred(
    x: Any,
    sigma: Any,
    order: Any,
    output: Any,
    mode: Any,
    cval: Any,
    truncate: float,
    radius: Any,
    axes: Any,
    negligible: float = -np.inf,
) -> Any:
    _refuse_array(output)
    x, axes = np.asarray(x), _axes(axes, np.ndim(x))
    settings = [_each(setting, len(axes)) for setting in (sigma, order, mode, radius)]
    for axis, width, degree, edge, reach in zip(axes, *settings, strict=True):
        if width > negligible:
            reach = int(truncate * float(width) + 0.5) if reach is None else reach
            x = ndi.convolve1d(x, _gaussian_kernel(width, degree, reach), axis, output, edge, cval)
    return x


@composition_rule(ndi.uniform_filter1d)
def _(
    input: Any,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    return ndi.correlate1d(input, np.full(size, 1 / size), axis, output, mode, cval, origin)


@composition_rule(ndi.uniform_filter)
def _(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    _refuse_array(output)
    x, axes = np.asarray(input), _axes(axes, np.ndim(input))
    settings = [_each(setting, len(axes)) for setting in (size, mode, origin)]
    for axis, length, edge, shift in zip(axes, *settings, strict=True):
        if length > 1:
            box = np.full(int(length), 1 / int(length))
            x = ndi.correlate1d(x, box, axis, output, edge, cval, shift)
    return x


@composition_rule(ndi.laplace)
def _(
    input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> Any:
    _refuse_array(output)
    axes = _axes(axes, np.ndim(input))
    terms = [
        ndi.correlate1d(input, [1, -2, 1], axis, output, edge, cval)
        for axis, edge in zip(axes, _each(mode, len(axes)), strict=True)
    ]
    return sum(terms[1:], terms[0]) if terms else np.asarray(input)
