"""`scipy.signal`: recursive filters."""

from typing import Any

import numpy as np
import scipy.signal as sg

from adcompiler import MissingRuleError, composition_rule, pullback_rule

from ..helpers import is_device, namespace, scipy_namespace, unbroadcast
from .boundaries import with_margins
from .taps import tap_cotangents


def _refuse_state(zi: Any) -> None:
    """CuPy's state is the latest inputs and outputs, where SciPy's is their partial sums."""
    if is_device(zi):
        cause = "the rules for the filters of cupyx.scipy.signal do not cover `zi`"
        raise MissingRuleError(cause, "Filter the whole signal in one call, without `zi`.")


def _backwards(b: Any, a: Any, d: Any) -> Any:
    """Filter from the end of the last axis. None stands for the one coefficient 1."""
    one = namespace(d).ones(1, d.dtype)
    b, a = one if b is None else b, one if a is None else a
    return scipy_namespace(d).signal.lfilter(b, a, d[..., ::-1])[..., ::-1]


@pullback_rule(sg.lfilter)
def _(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    result = scipy_namespace(x).signal.lfilter(b, a, x, axis, zi)
    _refuse_state(zi)

    def back(d_result: Any) -> Any:
        (y, _), (dy, d_final) = (
            ((result, 0), (d_result, None)) if zi is None else (result, d_result)
        )
        lead = np.ravel(a)[0]
        forward, feedback = np.ravel(b) / lead, np.ravel(a) / lead
        order, n = max(len(forward), len(feedback)) - 1, y.shape[axis]
        d_sums = _sum_cotangents(feedback, dy, d_final, order, axis)

        def d_x() -> Any:
            return np.moveaxis(_backwards(np.conj(forward), None, d_sums)[..., :n], -1, axis)

        def d_forward() -> Any:
            return _lagged(d_sums, np.moveaxis(x, axis, -1), len(forward)) / np.conj(lead)

        def d_a() -> Any:
            later = -_lagged(d_sums, np.moveaxis(y, axis, -1), len(feedback))[1:] / np.conj(lead)
            first = -np.vdot(forward, d_forward()) - np.vdot(feedback[1:], later)
            return np.concatenate([np.reshape(first, 1), later]).reshape(np.shape(a))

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
    tail = namespace(dy).zeros((*dy.shape[:-1], order), dy.dtype)
    tail = tail if d_final is None else np.moveaxis(d_final, axis, -1)
    if len(feedback) > 1 and n:
        taps = np.conj(feedback)
        if d_final is not None:
            ends = np.concatenate([np.zeros_like(dy), tail], axis=-1)
            dy = dy - _backwards(taps, None, ends)[..., :n]
        dy = _backwards(None, taps, dy)
    return np.concatenate([dy, tail], axis=-1)


def _lagged(d_sums: Any, signal: Any, count: int) -> Any:
    conjugate, n = np.conj(signal), signal.shape[-1]
    return tap_cotangents(conjugate, [d_sums[..., k : k + n] for k in range(count)])


@composition_rule(sg.sosfilt)
def _(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    _refuse_state(zi)
    finals, lfilter = [], scipy_namespace(x).signal.lfilter
    for k, section in enumerate(np.atleast_2d(sos)):
        b, a = section[:3], np.concatenate([namespace(x).ones(1, section.dtype), section[4:]])
        if zi is None:
            x = lfilter(b, a, x, axis)
        else:
            x, final = lfilter(b, a, x, axis, np.asarray(zi)[k])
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
    y, gain = with_margins(np.moveaxis(x, axis, -1), width, padtype), np.sum(b) / np.sum(a)
    for _ in range(2):
        # Each pass starts at rest, as if its first sample had always been the input.
        start = y[..., :1]
        y = (scipy_namespace(x).signal.lfilter(b, a, y - start) + gain * start)[..., ::-1]
    return np.moveaxis(y[..., width : y.shape[-1] - width], -1, axis)
