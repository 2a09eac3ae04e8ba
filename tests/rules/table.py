"""A row of the table of rules, and the one checker that every row passes.

    Row(np.log, uniform(0.5, 2, 3), complex=True, any_shape=True)
    Row(lambda a, b: np.tensordot(a, b, 1), (2, 3), (3, 4), complex=True)

A row is a function and how to draw its arguments, all of which are differentiated. It covers the
library functions and methods that it is, or that its own code names.
"""

import builtins
import contextlib
import dis
import importlib.metadata
import warnings
from types import FunctionType

import numpy as np

import adcompiler as ad
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.registry import find_rule

STEP = 1e-6
TOLERANCE = {np.float64: 1e-6, np.float32: 1e-3}  # relative to the largest slope, or to 1
METHOD_OWNERS = (np.ndarray, np.random.Generator, np.random.RandomState, float, complex)


def is_too_new(version):
    library, _, version = version.rpartition(" ")
    return np.lib.NumpyVersion(importlib.metadata.version(library or "numpy")) < f"{version}.0"


class Draw:
    """Random arguments: `make(rng, shape)` gives reals, to which imaginary parts may be added."""

    def __init__(self, make, shape, imaginary=1.0, python=False, then=None):
        self.make, self.shape, self.imaginary = make, shape, imaginary
        self.python, self.then = python, then

    def __call__(self, rng, complex, shape=None):
        shape = self.shape if shape is None else shape
        value = self.make(rng, shape)
        if complex and self.imaginary:
            value = value + 1j * self.imaginary * rng.normal(size=shape)
        value = np.array(self.then(value) if self.then else value)
        return value.item() if self.python else value


def normal(*shape, then=None):
    """Standard normal entries, made into the argument by `then`. A bare shape means this."""
    return Draw(lambda rng, size: rng.normal(size=size), shape, then=then)


def uniform(low, high, *shape):
    return Draw(lambda rng, size: rng.uniform(low, high, size), shape, imaginary=0.3)


def real(*shape, low=-2.0, high=2.0):
    """An argument that stays real when the others are complex."""
    return Draw(lambda rng, size: rng.uniform(low, high, size), shape, imaginary=0)


def number(low=-2.0, high=2.0, *, real=False):
    """A Python float, or complex."""
    return Draw(lambda rng, size: rng.uniform(low, high), (), 0 if real else 0.3, python=True)


def given(values):
    """Just these values, such as a point where a textbook formula fails."""
    values = np.asarray(values) * 1.0
    return Draw(lambda rng, size: values, values.shape, imaginary=0)


class Row:
    """A call to check in float64, and in float32 unless `single=False`.

    An argument is a shape, a `Draw`, or a function `(rng, complex)` that gives an array.
    `complex`: also with complex arguments in both precisions, and with only the first one real.
    `any_shape`: also with empty arrays, arrays with no axes, and Python numbers.
    `covers`: the functions with rules that the row calls without naming them.
    `slack`: a factor on the tolerances, for a call that is itself ill-conditioned or inexact.
    `twice`: False if the call has no second derivative at these arguments, or refuses it.
    `since`: the first version of NumPy in which the plain call works, or as "scipy 1.16".
    `slow`: True if only `make test-slow` runs it.
    """

    def __init__(
        self,
        call,
        *arguments,
        complex=False,
        single=True,
        any_shape=False,
        covers=(),
        slack=1,
        twice=True,
        since="2.0",
        slow=False,
    ):
        self.call, self.twice, self.is_too_new = call, twice, is_too_new(since)
        self.slow = slow
        self.arguments = [normal(*a) if isinstance(a, tuple) else a for a in arguments]
        self.complex, self.single, self.any_shape, self.slack = complex, single, any_shape, slack
        self.is_written_here = isinstance(call, FunctionType) and not find_rule(call)
        named = _named_by(call) if self.is_written_here else []
        self.covers = [*covers, *named, *([] if self.is_written_here else [call])]

    def __str__(self):
        ruled = [dotted_name(f).removeprefix("numpy.") for f in self.covers if find_rule(f)]
        name = "+".join(list(dict.fromkeys(ruled))[:3]) or "operator"
        return f"{name}:{self.call.__code__.co_firstlineno}" if self.is_written_here else name

    def cases(self):
        """Each set of arguments to check, with its name."""
        rng = np.random.default_rng(0)

        def drawn(complex, **shape):
            return [draw(rng, complex, **shape) for draw in self.arguments]

        for kind in ("real", "complex")[: 1 + self.complex]:
            args = drawn(kind == "complex")
            yield kind, args
            if self.single and any(isinstance(arg, np.ndarray) for arg in args):
                yield f"single {kind}", [_cast(arg, np.float32) for arg in args]
        if self.complex and len(self.arguments) > 1:
            yield "mixed", [drawn(False)[0], *drawn(True)[1:]]
        if self.any_shape:
            yield "empty", drawn(False, shape=(0, 2))
            yield "no axes", drawn(False, shape=())
            yield "numbers", [np.asarray(arg).item() for arg in drawn(False, shape=())]


def _named_by(function):
    """The callables that a function's code spells out, such as `np.add.at` or `.sum`."""
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    free = dict(zip(function.__code__.co_freevars, cells, strict=True))
    scope, found, at = vars(builtins) | function.__globals__ | free, [], None
    for step in dis.get_instructions(function):
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            at = scope.get(step.argval)
        elif step.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
            at = None
        elif at is None:
            found += [getattr(owner, step.argval, None) for owner in METHOD_OWNERS]
        else:
            at = getattr(at, step.argval, None)
        found.append(at)
    return [item for item in found if callable(item) or hasattr(type(item), "__getitem__")]


def _cast(arg, precision):
    if not isinstance(arg, np.ndarray):
        return arg
    return arg.astype(np.result_type(precision, 1j if np.iscomplexobj(arg) else 1.0))


def _copies(args):
    return [arg.copy(order="K") if isinstance(arg, np.ndarray) else arg for arg in args]


def _is_float(y):
    return not isinstance(y, (tuple, list)) and np.result_type(y).kind in "fc"


def _weights(y, rng):
    """A random cotangent for `y`. It is zero where `y` is not finite, which must do no harm."""
    if isinstance(y, (tuple, list)):
        parts = [_weights(part, rng) for part in y]
        return y._make(parts) if hasattr(y, "_make") else type(y)(parts)
    if y is None or not _is_float(y):
        return None
    weights = rng.normal(size=np.shape(y))
    if np.iscomplexobj(y):
        weights = weights + 1j * rng.normal(size=np.shape(y))
    return np.where(np.isfinite(y), weights, 0).astype(np.result_type(y))[()]


def _paired(y, weights):
    """The real inner product of a result and its cotangent."""
    if isinstance(weights, (tuple, list)):
        return sum(_paired(part, w) for part, w in zip(y, weights, strict=True))
    if weights is None:
        return 0.0
    return np.sum(np.real(np.where(weights != 0, y, 0) * np.conj(weights)))


def _finite_differences(call, args, weights):
    args = [_cast(arg, np.float64) for arg in args]

    def moved(k, index, step):
        shifted = _copies(args)
        if isinstance(args[k], np.ndarray):
            shifted[k][index] += step
        else:
            shifted[k] += step
        return float(_paired(call(*shifted), weights))

    gradients = [np.zeros(np.shape(arg), np.result_type(arg)) for arg in args]
    for k, gradient in enumerate(gradients):
        for index in np.ndindex(gradient.shape):
            for unit in (1, 1j)[: 1 + np.iscomplexobj(gradient)]:
                rise = moved(k, index, unit * STEP) - moved(k, index, -unit * STEP)
                gradient[index] += unit * rise / (2 * STEP)
    return gradients


def _as_users_function(call, count, weights):
    """A scalar loss around the call, as plain as one that a user would write."""
    if isinstance(weights, (tuple, list)) or weights is None or not np.all(weights):

        def score(y):
            return _paired(y, weights)
    else:
        conjugate = np.conj(weights)

        def score(y):
            return np.sum(np.real(y * conjugate))

    return [
        lambda a: score(call(a)),
        lambda a, b: score(call(a, b)),
        lambda a, b, c: score(call(a, b, c)),
        lambda a, b, c, d: score(call(a, b, c, d)),
        lambda *args: score(call(*args)),
    ][min(count, 5) - 1]


def _assert_same_value(found, plain):
    assert type(found) is type(plain), f"a {type(found)} in place of a {type(plain)}"
    if isinstance(plain, (tuple, list)):
        for part, expected in zip(found, plain, strict=True):
            _assert_same_value(part, expected)
    else:
        np.testing.assert_array_equal(found, plain, strict=True)


def _assert_close(gradients, expected, args, tolerance):
    for k, (gradient, slopes, arg) in enumerate(zip(gradients, expected, args, strict=True)):
        assert np.all(np.isfinite(slopes)), f"the call has no finite differences in argument {k}"
        assert np.shape(gradient) == np.shape(arg), f"the shape of gradient {k}"
        assert np.result_type(gradient) == np.result_type(arg), f"the dtype of gradient {k}"
        bound = tolerance * np.max(np.abs(slopes), initial=1.0)
        np.testing.assert_allclose(gradient, slopes, 0, bound, err_msg=f"gradient {k}")


@contextlib.contextmanager
def _noting(context):
    try:
        yield
    except Exception as error:
        error.add_note(f"in the case: {context}")
        raise


def check(row):
    """Compare a row's derivatives with finite differences: in both modes, and at second order."""
    for name, args in row.cases():
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            _check_case(row, name, args)


def _check_case(row, name, args):
    tolerance = row.slack * TOLERANCE[np.float32 if name.startswith("single") else np.float64]
    with _noting(f"{name}, the plain call"):
        plain = row.call(*_copies(args))
        weights = _weights(plain, np.random.default_rng(1))
        expected = _finite_differences(row.call, args, weights)
    with _noting(f"{name}, through ad.pullback"):
        y, back = ad.pullback(row.call, *_copies(args))
        _assert_same_value(y, plain)
        _assert_close(back(weights), expected, args, tolerance)
    with _noting(f"{name}, through ad.value_and_grad"):
        loss = _as_users_function(row.call, len(args), weights)
        differentiated = ad.value_and_grad(loss, tuple(range(len(args))), backend="numpy")
        value, gradients = differentiated(*_copies(args))
        np.testing.assert_allclose(value, loss(*_copies(args)), tolerance / 100, tolerance / 100)
        _assert_close(gradients, expected, args, tolerance)
    rng = np.random.default_rng(2)
    direction = [_weights(arg, rng) for arg in args]
    with _noting(f"{name}, through ad.jvp"):
        short = [v / 1024 for v in direction]  # so that a tangent fits in half precision too
        y, dy = ad.jvp(row.call, _copies(args), short, backend="numpy")
        _assert_same_value(y, plain)
        scale = sum(np.sum(np.abs(g * v)) for g, v in zip(expected, direction, strict=True))
        slope = _paired(expected, direction)
        is_half = getattr(dy, "dtype", None) == np.float16
        coarsest = np.finfo(np.float16).eps.item() if is_half else tolerance
        np.testing.assert_allclose(
            1024 * float(_paired(dy, weights)), slope, 0, coarsest * max(scale, 1)
        )
    if row.twice and name == ("complex" if row.complex else "real"):
        with _noting(f"{name}, at second order"):
            _check_second_order(row.call, args, weights, direction, 20 * tolerance)


def _check_second_order(call, args, weights, direction, tolerance):
    """The loss is not linear in the result, so that the cotangent too has a derivative."""

    def loss(args):
        with np.errstate(all="ignore", call=None):  # `call` keeps it on the tape, which runs rules
            score = _paired(call(*args), weights)
        return score + score * score / 8

    def gradient_at(step):
        moved = _copies(args)
        for k, v in enumerate(direction):
            moved[k] += step * v
        return ad.grad(loss)(moved)

    def slope(args):
        return _paired(ad.grad(loss)(args), direction)

    pairs = zip(gradient_at(STEP), gradient_at(-STEP), strict=True)
    expected = [(ahead - behind) / (2 * STEP) for ahead, behind in pairs]
    _assert_close(
        ad.hvp(loss, backend="numpy")(_copies(args), direction), expected, args, tolerance
    )
    _assert_close(ad.grad(slope, backend="numpy")(_copies(args)), expected, args, tolerance)
