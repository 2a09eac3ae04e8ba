"""`np.pad`, one axis after another, so that a corner is padded from earlier padding."""

from typing import Any

import numpy as np

from adcompiler import UnsupportedError, composition_rule, pullback_rule

from ..helpers import add_at, is_device, namespace, to_device

_COPYING = ("edge", "wrap", "reflect", "symmetric")
_STATISTICS: dict[str, Any] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}


def _pairs(values: Any, ndim: int) -> Any:
    """A value for before and one for after, for each axis."""
    return np.broadcast_to(values, (ndim, 2))


def _sent(values: Any) -> Any:
    """Nested numbers, each on the device, where their cotangents then add up."""
    is_nested = isinstance(values, (list, tuple))
    return [_sent(value) for value in values] if is_nested else to_device(values)


def _widths(pad_width: Any, ndim: int) -> Any:
    if not isinstance(pad_width, dict):
        return _pairs(pad_width, ndim)
    widths = np.zeros((ndim, 2), np.intp)
    for axis, width in pad_width.items():
        widths[axis] = width
    return widths


def with_margins(a: Any, pad_width: Any, mode: Any) -> Any:
    """Padding with zeros or with copies of elements, whose pullback need not go axis by axis."""
    return np.pad(a, pad_width, mode)


@pullback_rule(with_margins)
def _(a: Any, pad_width: Any, mode: Any) -> Any:
    return with_margins(a, pad_width, mode), lambda dy: (without_margins(dy, pad_width, mode),)


def without_margins(dy: Any, pad_width: Any, mode: Any) -> Any:
    """The middle of a cotangent, with each margin added to the elements that it copies."""
    xp = namespace(dy)
    d = xp.array(dy) if mode in _COPYING else dy
    for axis, (before, after) in enumerate(_widths(pad_width, np.ndim(dy)).tolist()):
        rows = np.moveaxis(d, axis, 0)
        end = len(rows) - after
        if mode in _COPYING:
            sources = np.pad(xp.arange(before, end), (before, after), mode)
            margins = np.concatenate([xp.arange(before), xp.arange(end, len(rows))])
            add_at(rows, sources[margins], rows[margins])
        d = np.moveaxis(rows[before:end], 0, axis)
    return d


def _reflected(rows: Any, before: int, after: int, mode: Any) -> Any:
    """Padding of the last axis with its own elements, reflected through the values at its ends."""
    xp, length = namespace(rows), rows.shape[-1]
    copies = rows[..., np.pad(xp.arange(length), (before, after), mode)]
    if length == 1:
        return copies
    reach = length if mode == "symmetric" else length - 1
    if is_device(rows) and max(before, after) > reach:  # CuPy reflects all that it has so far
        rows = _reflected(rows, min(before, reach), min(after, reach), mode)
        return _reflected(rows, max(before - reach, 0), max(after - reach, 0), mode)
    # Each reflection is through an end, so two of them make a shift.
    steps = xp.arange(-before, length + after)
    turns, place = steps // (2 * reach), steps % (2 * reach)
    first, last = rows[..., :1], rows[..., -1:]
    return np.where(place < length, copies, 2 * last - copies) + 2 * turns * (last - first)


def _margin(rows: Any, width: int, mode: str, value: Any) -> Any:
    """What follows the last axis of `rows`."""
    if mode == "linear_ramp":
        fractions = namespace(rows).linspace(0, 1, width + 1)[1:]
        return rows[..., -1:] + (value - rows[..., -1:]) * fractions
    if mode in _STATISTICS:
        value = _STATISTICS[mode](rows[..., -int(np.rint(value)) :], -1, keepdims=True)
    return np.broadcast_to(value, (*rows.shape[:-1], width))


@composition_rule(np.pad)
def _(
    array: Any,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = 0,
    end_values: Any = 0,
    stat_length: Any = None,
    reflect_type: str = "even",
) -> Any:
    if not isinstance(mode, str):
        raise UnsupportedError(
            "numpy.pad is not differentiated through a padding function",
            "Pad with zeros, and then assign to the margins.",
        )
    y = namespace(array).asarray(array)
    if mode == "constant" and isinstance(constant_values, int) and constant_values == 0:
        return with_margins(y, pad_width, mode)
    if mode in _COPYING and reflect_type != "odd":
        return with_margins(y, pad_width, mode)
    widths = _widths(pad_width, y.ndim)
    values = end_values if mode == "linear_ramp" else constant_values
    if mode in _STATISTICS:
        values = y.size if stat_length is None else stat_length
    elif is_device(y):
        values = namespace(y).asarray(_sent(values))
    values = _pairs(values, y.ndim)
    for axis in range(y.ndim):
        before, after = int(widths[axis, 0]), int(widths[axis, 1])
        if before == after == 0:
            continue
        rows = np.moveaxis(y, axis, -1)
        if mode in _COPYING:
            y = np.moveaxis(_reflected(rows, before, after, mode), -1, axis)
        else:
            start = _margin(rows[..., ::-1], before, mode, values[axis, 0])[..., ::-1]
            end = _margin(rows, after, mode, values[axis, 1])
            y = np.concatenate([np.moveaxis(start, -1, axis), y, np.moveaxis(end, -1, axis)], axis)
    return y
