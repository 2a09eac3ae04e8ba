"""`scipy.signal`: recursive filters."""

from typing import Any

import numpy as np
import scipy.signal as sg

from adcompiler import MissingRuleError, composition_rule, pullback_rule
from adcompiler.runtime.support import chain, unbroadcast


@pullback_rule(sg.lfilter)
def _(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    result = sg.lfilter(b, a, x, axis, zi)

    def back(d_result: Any) -> Any:
        (y, _), (dy, d_final) = (
            ((result, 0), (d_result, None)) if zi is None else (result, d_result)
        )
        lead = np.ravel(a)[0]
        forward, feedback = np.ravel(b) / lead, np.ravel(a) / lead
        order, n = max(len(forward), len(feedback)) - 1, y.shape[axis]
        d_sums = _sum_cotangents(feedback, dy, d_final, order, axis)

        def d_x() -> Any:
            backwards = sg.lfilter(np.conj(forward), [1], d_sums[..., ::-1])
            return np.moveaxis(backwards[..., ::-1][..., :n], -1, axis)

        def d_forward() -> Any:
            return _lagged(d_sums, np.moveaxis(x, axis, -1), len(forward)) / np.conj(lead)

        def d_a() -> Any:
            later = -_lagged(d_sums, np.moveaxis(y, axis, -1), len(feedback))[1:] / np.conj(lead)
            first = -np.vdot(forward, d_forward()) - np.vdot(feedback[1:], later)
            return np.concatenate([[first], later]).reshape(np.shape(a))

        def d_initial() -> Any:
            return unbroadcast(np.moveaxis(d_sums[..., :order], -1, axis), np.shape(zi))

        return lambda: d_forward().reshape(np.shape(b)), d_a, d_x, None, d_initial

    return result, back


def _sum_cotangents(feedback: Any, dy: Any, d_final: Any, order: int, axis: int) -> Any:
    """The cotangent of `convolve(b, x) + zi - convolve(a[1:], y)`, along the last axis.

    Its first samples are the output `y`, and its last `order` are the final state.
    """
    dy = np.moveaxis(dy, axis, -1)
    n = dy.shape[-1]
    tail = np.zeros((*dy.shape[:-1], order), dy.dtype)
    tail = tail if d_final is None else np.moveaxis(d_final, axis, -1)
    if len(feedback) > 1 and n:
        taps = np.conj(feedback)
        if d_final is not None:
            ends = np.concatenate([np.zeros_like(dy), tail], axis=-1)
            dy = dy - sg.lfilter(taps, [1], ends[..., ::-1])[..., ::-1][..., :n]
        dy = sg.lfilter([1], taps, dy[..., ::-1])[..., ::-1]
    return np.concatenate([dy, tail], axis=-1)


def _lagged(d_sums: Any, signal: Any, count: int) -> Any:
    conjugate, n = np.conj(signal), signal.shape[-1]
    return np.array([np.sum(chain(d_sums[..., k : k + n], conjugate)) for k in range(count)])


@composition_rule(sg.sosfilt)
def _(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    finals = []
    for k, section in enumerate(np.atleast_2d(sos)):
        b, a = section[:3], np.concatenate([np.ones(1, section.dtype), section[4:]])
        if zi is None:
            x = sg.lfilter(b, a, x, axis)
        else:
            x, final = sg.lfilter(b, a, x, axis, np.asarray(zi)[k])
            finals.append(final)
    return x if zi is None else (x, np.stack(finals))


@composition_rule(sg.lfilter_zi)
def _(b: Any, a: Any) -> Any:
    b, a = np.atleast_1d(b), np.atleast_1d(a)
    a = a[np.flatnonzero(a != 0)[0] :]
    size = max(len(a), len(b))
    b, a = np.pad(b, (0, size - len(b))), np.pad(a, (0, size - len(a)))
    # At rest under a unit step the output is the gain, and each state sums the terms after it.
    terms = (b - np.sum(b) / np.sum(a) * a) / a[0]
    return np.cumsum(terms[:0:-1])[::-1]


def with_margins(x: Any, width: int, kind: Any) -> Any:
    """`x`, extended at both ends of its last axis."""
    if kind is None or width < 1:
        return x
    if kind in ("zeros", "constant"):
        n = x.shape[-1]
        steps = np.arange(-width, n + width)
        held = x[..., np.clip(steps, 0, n - 1)]
        return held if kind == "constant" else np.where((steps >= 0) & (steps < n), held, 0)
    left, right = x[..., 1 : width + 1][..., ::-1], x[..., -width - 1 : -1][..., ::-1]
    if kind == "odd":
        left, right = 2 * x[..., :1] - left, 2 * x[..., -1:] - right
    return np.concatenate([left, x, right], axis=-1)


@composition_rule(sg.filtfilt)
def _(
    b: Any,
    a: Any,
    x: Any,
    axis: int = -1,
    padtype: Any = "odd",
    padlen: Any = None,
    method: str = "pad",
    irlen: Any = None,
) -> Any:
    if method != "pad":
        cause = f"the rule for scipy.signal.filtfilt does not cover method={method!r}"
        raise MissingRuleError(cause, "Use method='pad'.")
    width = 3 * max(np.size(a), np.size(b)) if padlen is None else padlen
    width = 0 if padtype is None else max(width, 0)
    y, at_rest = with_margins(np.moveaxis(x, axis, -1), width, padtype), sg.lfilter_zi(b, a)
    for _ in range(2):
        y = sg.lfilter(b, a, y, zi=at_rest * y[..., :1])[0][..., ::-1]
    return np.moveaxis(y[..., width : y.shape[-1] - width], -1, axis)


@pullback_rule(sg.detrend)
def _(
    data: Any, axis: int = -1, type: str = "linear", bp: Any = 0, overwrite_data: bool = False
) -> Any:
    # Taking away a least-squares fit is an orthogonal projection, and so its own adjoint.
    return sg.detrend(data, axis, type, bp), lambda dy: (sg.detrend(dy, axis, type, bp),)
