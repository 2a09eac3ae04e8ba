"""`scipy.ndimage`: linear filters, each of which is a correlation. A sibling has those by rank."""

import itertools
from typing import Any

import numpy as np
import scipy.ndimage as ndi

from adcompiler import UnsupportedError, composition_rule, pullback_rule

from ..helpers import is_array, is_device, namespace, pattern_rule, scipy_namespace
from ..patterns import by_taps
from . import rank_filters  # noqa: F401
from .boundaries import extended, folded
from .taps import tap_cotangents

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
    if is_array(output):
        cause = "the rules for scipy.ndimage do not cover an array given as `output`"
        raise UnsupportedError(cause, "Assign the result: output[...] = ndimage.correlate(...).")


def _axes(axes: Any, ndim: int) -> list[int]:
    return list(range(ndim)) if axes is None else [int(a) % ndim for a in np.atleast_1d(axes)]


def _each(setting: Any, count: int) -> list[Any]:
    """A setting that is given for each axis, or once for all."""
    several = isinstance(setting, (list, tuple)) or np.ndim(setting) > 0
    return list(setting) if several else [setting] * count


def _refuse_several(mode: Any) -> None:
    if not isinstance(mode, str):
        cause = "the rules for ndimage's convolve and correlate do not cover a mode for each axis"
        raise UnsupportedError(cause, "Extend the input with pad first, and give one mode.")


def _refuse_far_reflections(y: Any, lengths: Any, mode: str, axes: Any) -> None:
    """So far from the array, SciPy's filters of several axes reflect to the wrong elements."""
    pairs = zip(sorted(_axes(axes, y.ndim)), lengths, strict=True)
    is_far = any(4 < 4 * y.shape[axis] < n for axis, n in pairs)
    if is_far and _PAD_MODES[mode] == "symmetric" and not is_device(y):
        cause = "the weights are over four times as long as the input that is reflected"
        raise UnsupportedError(cause, "Extend the input with np.pad first, or use correlate1d.")


def _cotangents(
    x: Any, weights: Any, dy: Any, mode: str, cval: Any, origin: Any, axes: Any, convolves: bool
) -> tuple[Any, Any, Any]:
    """The cotangents of the input and the weights, both deferred, and of `cval`."""
    x, axes, library = namespace(x).asarray(x), _axes(axes, np.ndim(x)), scipy_namespace(x).ndimage
    if not x.size:
        return np.zeros_like(x), np.zeros_like(weights), 0.0
    # SciPy matches origins to the axes as they are listed only if some axis is left out.
    listed = axes if len(axes) < x.ndim else sorted(axes)
    origins = dict(zip(listed, _each(origin, len(axes)), strict=True))
    kernel = np.expand_dims(weights, tuple([axis for axis in range(x.ndim) if axis not in axes]))
    # With these taps, y[i] = sum(taps[k] * extended[i + k]).
    taps = np.flip(kernel) if convolves else np.conj(kernel)
    leading = [n // 2 + origins.get(axis, 0) for axis, n in enumerate(taps.shape)]
    widths = [(lead, n - 1 - lead) for lead, n in zip(leading, taps.shape, strict=True)]
    widths = [pair[::-1] for pair in widths] if convolves else widths

    def d_input_and_cval() -> Any:
        spread = np.pad(dy, [(n // 2, (n - 1) // 2) for n in taps.shape])
        if len(axes) == 1:  # unlike `convolve`, this keeps weights that are smaller than eps
            d = library.convolve1d(spread, np.conj(taps).ravel(), axes[0], mode="constant")
        else:
            d = library.convolve(spread, np.conj(taps), mode="constant")
        return folded(d, widths, _PAD_MODES[mode])

    def d_weights() -> Any:
        source = np.conj(extended(x, widths, _PAD_MODES[mode], cval))
        along = [
            [slice(k, k + n) for k in range(m)] for m, n in zip(taps.shape, x.shape, strict=True)
        ]
        windows = [source[window] for window in itertools.product(*along)]
        d_taps = np.reshape(tap_cotangents(dy, windows), np.shape(weights))
        return np.flip(d_taps) if convolves else np.conj(d_taps)

    return lambda: d_input_and_cval()[0], d_weights, lambda: d_input_and_cval()[1]


def _filters(name: str, along_one_axis: str, convolves: bool) -> None:
    pattern_rule(getattr(ndi, name), getattr(ndi, along_one_axis))(by_taps)

    @pullback_rule(getattr(ndi, name))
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
        function = getattr(scipy_namespace(input).ndimage, name)
        y, axes = function(input, weights, output, mode, cval, origin, **where), where.get("axes")
        _refuse_several(mode)
        _refuse_far_reflections(y, np.shape(weights), mode, axes)

        def back(dy: Any) -> Any:
            d_x, d_w, d_cval = _cotangents(input, weights, dy, mode, cval, origin, axes, convolves)
            return d_x, d_w, None, None, d_cval

        return y, back

    @pullback_rule(getattr(ndi, along_one_axis))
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
        function = getattr(scipy_namespace(input).ndimage, along_one_axis)
        y = function(input, weights, axis, output, mode, cval, origin)
        _refuse_several(mode)

        def back(dy: Any) -> Any:
            d_x, d_w, d_cval = _cotangents(input, weights, dy, mode, cval, origin, axis, convolves)
            return d_x, d_w, None, None, None, d_cval

        return y, back


_filters("correlate", "correlate1d", convolves=False)
_filters("convolve", "convolve1d", convolves=True)


def _gaussian_kernel(xp: Any, sigma: Any, order: int, radius: int) -> Any:
    """A derivative of the normalised Gaussian, by the recurrence of the Hermite polynomials."""
    u = xp.arange(-radius, radius + 1) / sigma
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
    radius: Any = None,
    axes: Any = None,
) -> Any:
    # CuPy leaves out an axis whose kernel has one weight, even for a derivative.
    least = 1e-15, int(is_device(input))
    return _blurred(input, sigma, order, output, mode, cval, truncate, radius, axes, *least)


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
    least_radius: int = 0,
) -> Any:
    _refuse_array(output)
    xp, convolve = namespace(x), scipy_namespace(x).ndimage.convolve1d
    x, axes = xp.asarray(x), _axes(axes, np.ndim(x))
    settings = [_each(setting, len(axes)) for setting in (sigma, order, mode, radius)]
    for axis, width, degree, edge, reach in zip(axes, *settings, strict=True):
        if (size := float(width)) > negligible:
            reach = int(truncate * size + 0.5) if reach is None else reach
            if reach >= least_radius:
                x = convolve(
                    x, _gaussian_kernel(xp, width, degree, reach), axis, output, edge, cval
                )
    return x


def _averaged(x: Any, size: int, axis: int, *options: Any) -> Any:
    box = namespace(x).full(size, 1 / size)
    return scipy_namespace(x).ndimage.correlate1d(x, box, axis, *options)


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
    return _averaged(input, size, axis, output, mode, cval, origin)


@composition_rule(ndi.uniform_filter)
def _(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    axes: Any = None,
) -> Any:
    _refuse_array(output)
    x, axes = namespace(input).asarray(input), _axes(axes, np.ndim(input))
    settings = [_each(setting, len(axes)) for setting in (size, mode, origin)]
    for axis, length, edge, shift in zip(axes, *settings, strict=True):
        if length > 1:
            x = _averaged(x, int(length), axis, output, edge, cval, shift)
    return x


@composition_rule(ndi.laplace)
def _(
    input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> Any:
    _refuse_array(output)
    xp, axes = namespace(input), _axes(axes, np.ndim(input))
    stencil = np.where(xp.arange(3) == 1, -2.0, 1.0)  # a list would have to be sent to the device
    terms = [
        scipy_namespace(input).ndimage.correlate1d(input, stencil, axis, output, edge, cval)
        for axis, edge in zip(axes, _each(mode, len(axes)), strict=True)
    ]
    return sum(terms[1:], terms[0]) if terms else xp.asarray(input)
