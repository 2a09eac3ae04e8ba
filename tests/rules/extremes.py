"""A row of the table of extreme arguments, and the checker that judges it by mpmath.

    Extreme(np.tanh, mp.tanh, complex=True)
    Extreme(np.divide, operator.truediv, arity=2)

A row is an elementwise function and the same in mpmath. Its points are a grid of huge, tiny,
saturated and near-singular numbers, with both zeros on each axis of the complex plane. A slope is
checked wherever the value and the product of the chain rule are ordinary numbers.
"""

import functools
import itertools
import math
import warnings

import mpmath as mp
import numpy as np

import adcompiler as ad

TOLERANCE = {16: 2e-3, 32: 1e-5, 64: 1e-12}  # relative to each slope, by the bits of a real
REALS, COMPLEXES = (np.float64, np.float32, np.float16), (np.complex128, np.complex64)


class Extreme:
    """`points(info)` replaces the grid, for the `np.finfo` of each dtype.

    `complex`: also with complex arguments. `real`: False for only those.
    `numbers`: the function takes only Python's numbers.
    `scaled`: also with a cotangent as small as the value is large, and a tangent as large as the
    argument, as under a logarithm. The slope alone may then be out of range.
    """

    def __init__(
        self, call, exact, arity=1, *, points=None, complex=False, real=True, numbers=False,
        scaled=True, name=None,
    ):  # fmt: skip
        self.call, self.exact, self.arity, self.points = call, exact, arity, points
        self.numbers, self.scaled = numbers, scaled
        kinds = [REALS] * real + [COMPLEXES] * complex
        self.dtypes = [dtype for kind in kinds for dtype in (kind[:1] if numbers else kind)]
        home = f"{call.__module__}." if numbers else ""
        self.name = name or home + call.__name__

    def __str__(self):
        return self.name

    def arguments(self, dtype):
        info, is_complex = np.finfo(dtype), np.dtype(dtype).kind == "c"
        if self.points:
            points = np.array(self.points(info), ndmin=1).reshape(-1, self.arity)
            points = points if is_complex else points[np.all(points.imag == 0, 1)].real
        elif self.arity == 1:
            points = np.array(plane(info) if is_complex else line(info))[:, None]
        else:
            sides = corners(info) if is_complex else few(info)
            points = np.array(list(itertools.product(sides, repeat=self.arity)))
        return list(points.astype(dtype).T.copy())


def far(info):
    """A number whose square overflows."""
    return 30 * float(info.max) ** 0.5


def line(info):
    eps, tiny, most = float(info.eps), float(info.tiny), float(info.max)
    sizes = [tiny / 16, 1 / far(info), eps, 2e-3, 0.11, 1 - eps, 1 + 2 * eps, 5.3, 21.3]
    sizes += [0.45 * np.log(most), 0.95 * np.log(most), 0.3 / eps**0.5 + 0.3, far(info), most / 8]
    return [sign * size for size in sizes for sign in (1, -1)]


def few(info):
    eps = float(info.eps)
    return [float(info.tiny) / 16, 1 / far(info), 0.75, 0.75 + 2 * eps, 2.0, far(info), -1.5, -40]


def plane(info):
    near = 4 * float(info.eps)
    signed = [(p * a, q * 0.0) for a in (0.4, 1 + near, 30.3) for p in (1, -1) for q in (1, -1)]
    signed += [(1 / far(info), 0.0), (-far(info), -0.0), (-1, near), (far(info), far(info))]
    return [complex(*pair) for a, b in signed for pair in ((a, b), (b, a))]


def corners(info):
    return [complex(-2.5, 0.0), complex(-2.5, -0.0), 0.3 - 1j, (1 + 2j) * far(info), 1j / far(info)]


def _exactly(x):
    """A zero part becomes a speck of its sign, since mpmath has only one zero."""
    if not np.iscomplexobj(x):
        return mp.mpf(float(x))
    speck = min(abs(mp.mpc(complex(x))), 1) * mp.mpf(2) ** -130
    return mp.mpc(*(mp.mpf(float(p)) or speck * float(np.copysign(1, p)) for p in (x.real, x.imag)))


@functools.cache
def _slope(exact, args, k, unit):
    """A central difference along `unit`, in as many bits as it takes to see one."""
    step = (
        unit * min(abs(args[k]) or 1, 1) * mp.mpf(2) ** (-160 if type(args[k]) is mp.mpc else -100)
    )
    size = mp.mag(1 + abs(args[k]))
    for bits in (300, 900, 2600):
        with mp.workprec(bits + size):
            ahead, behind = (exact(*args[:k], args[k] + h, *args[k + 1 :]) for h in (step, -step))
            if abs(ahead - behind) > abs(ahead) * mp.mpf(2) ** (70 - bits):
                return (ahead - behind) / (2 * abs(step))
    return mp.mpf(0)


def gradient_by_mpmath(exact, x):
    """The gradient of a function of a list of real numbers."""
    point = tuple(map(_exactly, x))
    return np.array([float(_slope(lambda *xs: exact(xs), point, k, 1)) for k in range(len(x))])


def _is_ordinary(x, info):
    return 4 * float(info.tiny) < math.hypot(x.real, x.imag) < float(info.max) / 4


def _plain(row, point):
    try:
        return row.call(*(x.item() if row.numbers else x for x in point))
    except (ArithmeticError, ValueError):
        return np.nan


def _usable(row, point, info):
    """Whether the library's value is an ordinary number, and one of the function in mpmath."""
    if not _is_ordinary(complex(y := _plain(row, point)), info):
        return False
    with mp.workprec(200):
        exact = row.exact(*map(_exactly, point))
    return abs(exact - complex(y)) <= 0.01 * abs(exact)


def forms(call, arity):
    """The call as typed code and on the tape, where a `with` keeps it."""

    def taped(*args):
        with np.errstate(all="ignore"):
            return call(*args)

    return {"typed": [lambda a: call(a), lambda a, b: call(a, b)][arity - 1], "taped": taped}


def _loss(function):
    def loss(args, weights):
        return np.sum(np.real(function(*args) * weights))

    return loss


def _judge(found, wanted, args, dtype, what):
    info = np.finfo(dtype)
    pairs = enumerate(zip(np.ravel(found).tolist(), map(complex, wanted), strict=True))
    wrong = [
        f"at {[arg[i].item() for arg in args]}: {got}, not {exact}"
        for i, (got, exact) in pairs
        if _is_ordinary(exact, info) and not abs(got - exact) <= TOLERANCE[info.bits] * abs(exact)
    ]
    assert not wrong, "\n".join([f"{what}, in {np.dtype(dtype)}", *wrong])


def check(row, dtype):
    """Compare both modes with mpmath, as typed code and on the tape."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        info, args = np.finfo(dtype), row.arguments(dtype)
        usable = [_usable(row, point, info) for point in zip(*args, strict=True)]
        assert any(usable) or info.bits < 64, "the row has no point"
        if any(usable):
            _check_points(row, [arg[usable] for arg in args])


def _check_points(row, args):
    dtype, points = args[0].dtype, list(zip(*args, strict=True))
    y = np.array([_plain(row, point) for point in points])
    units = (1, 1j)[: 1 + (dtype.kind == "c")]
    exact = [tuple(map(_exactly, point)) for point in points]
    slopes = [
        [[_slope(row.exact, point, k, unit) for point in exact] for unit in units]
        for k in range(row.arity)
    ]
    phase = 0.6 + 0.8j if y.dtype.kind == "c" else 1

    def each(derivative, *arrays):
        if not row.numbers:
            return derivative(*arrays)
        columns = (array.tolist() for array in arrays)
        return np.transpose([derivative(*given) for given in zip(*columns, strict=True)])

    paths = forms(row.call, row.arity)
    if dtype.char in "eF":  # compiling takes most of the time, and the partials are the same
        del paths["typed"]
    for (path, function), is_scaled in itertools.product(paths.items(), {False, row.scaled}):
        weights = (phase / (abs(y) if is_scaled else np.ones_like(y))).astype(y.dtype)
        gradient = ad.grad(_loss(function), backend="numpy")
        found = each(lambda w, *xs: gradient(xs, w), weights, *args)  # noqa: B023
        for k, along in enumerate(slopes):
            wanted = [
                sum(unit * mp.re(complex(w) * s[i]) for unit, s in zip(units, along, strict=True))
                for i, w in enumerate(weights)
            ]
            _judge(found[k], wanted, args, dtype, f"reverse mode, {path}, argument {k}")

            def tangent(t, *xs, k=k, function=function):
                moves = [t if i == k else None for i in range(row.arity)]
                return ad.jvp(function, xs, moves, backend="numpy")[1]

            moves = (abs(args[k]) if is_scaled else np.ones(len(y))).astype(dtype)
            # A unit step is out of range beside a subnormal number, and a speck is no slope.
            moves[(abs(args[k]) < np.finfo(dtype).tiny) & (not is_scaled)] = 0
            wanted = [
                float(t.real) * s * (abs(s) > 1e-30 * abs(across))
                for t, s, across in zip(moves, along[0], along[-1], strict=True)
            ]
            _judge(
                each(tangent, moves, *args),
                wanted,
                args,
                dtype,
                f"forward mode, {path}, argument {k}",
            )
