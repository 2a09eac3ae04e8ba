"""Compares a program's derivatives with its plain call, and with finite differences."""

import contextlib
import functools
import importlib.util
import itertools
import linecache
import os
import tempfile
import warnings
from unittest import mock

import numpy as np
from fuzz import interpreter
from fuzz.library import Box
from fuzz.rounding import rounded_otherwise

import adcompiler as ad
from adcompiler.compiler import running
from adcompiler.compiler.faults import Fault
from adcompiler.ir.nodes import Untyped
from adcompiler.runtime.speculation import Abandoned

ARGNUMS = (0, 1, 2)
_TOLERANCE, _STABLE, _SMOOTH = 2e-6, 2e-7, 1e-4  # each relative to the size of the slope
_SINGLE_TOLERANCE = 2e-4
_STEPS = (1e-6, 3.7e-7)
# The sine of a huge value has a huge slope, which no step is short enough to see.
_LARGEST = 1e12
_NUMBERS = itertools.count()


class Mismatch(AssertionError):
    """`kind` is "gradient", "value", "arguments", "exception" or "crash"."""

    def __init__(self, kind, detail):
        super().__init__(f"{kind}: {detail}")
        self.kind = kind


class Rereads(Exception):
    """The one refusal that a fuzzed program can earn: NumPy corrupts an overlapping source."""


def arguments(program, shift=None):
    """New arguments, always in the same layout. `shift` is added to those differentiated."""
    rng, m = np.random.default_rng(program.seed), program.m
    x = rng.uniform(-1, 1, 4 * m)[::2] if program.seed % 5 == 4 else rng.uniform(-1, 1, 2 * m)
    matrix = np.array(rng.uniform(-1, 1, (2, m)), order="F" if program.seed % 7 == 6 else "C")
    s, w, idx = rng.uniform(0.3, 1.2), rng.uniform(-1, 1, 2 * m), rng.integers(0, 2 * m, 2 * m)
    env = Box(w if program.seed % 11 == 10 else rng.uniform(-1, 1, 2 * m), 0.6)
    env.log = []
    if program.is_single:
        # Differences are taken in double precision, from the same numbers.
        matrix = matrix.astype(np.float32).astype(np.float32 if shift is None else np.float64)
    if shift is not None:
        x += shift[0]
        matrix += shift[1]
        s += float(shift[2])
    return x, matrix, s, w, idx, (8, 9, 10, 8, 3, 1, 0, 9)[program.seed % 8], env


def _state(args):
    *rest, env = args
    return [*rest, env.v, env.s, len(env.log), *env.log]


def _outputs(result):
    return [result[0], *result[1]]


@contextlib.contextmanager
def imported(program):
    name = f"fuzzed_{next(_NUMBERS)}"
    with tempfile.NamedTemporaryFile("w", prefix=name, suffix=".py") as file:
        file.write(str(program))
        file.flush()
        spec = importlib.util.spec_from_file_location(name, file.name)
        module = importlib.util.module_from_spec(spec)
        exec(compile(str(program), file.name, "exec"), vars(module))
        try:
            yield module.f
        finally:
            linecache.cache.pop(file.name, None)


@contextlib.contextmanager
def private_cache():
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, ADCOMPILER_CACHE_DIR=folder),
    ):
        yield


@contextlib.contextmanager
def watched():
    """Collect the forward passes of typed code that finish, and the errors that fallbacks hide."""
    runs, crashes = [], []

    class Run(running.Run):
        def __init__(self, *args):
            try:
                super().__init__(*args)
            except (Abandoned, Untyped):
                raise
            except Exception as error:
                crashes.append(error)
                raise
            runs.append(self)

        def pull(self, *seeds):
            try:
                return super().pull(*seeds)
            except Exception as error:
                if self.careful or not isinstance(error, ArithmeticError):
                    crashes.append(error)
                raise

    with (
        mock.patch.object(running, "Run", Run),
        mock.patch.object(Fault, "strict", True),
    ):
        yield runs, crashes


class Oracle:
    """What the plain call does, and the slope of each of its outputs in one random direction."""

    def __init__(self, program, f, ways):
        self.program, self.f, self.ways = program, f, ways
        rng, args = np.random.default_rng(program.seed + 1), arguments(program)
        self.direction = [rng.uniform(0.3, 1, np.shape(a)) * _signs(rng, a) for a in args[:3]]
        self.raised = self.slopes = None
        self.reordering_tolerance = _SINGLE_TOLERANCE if program.is_single else 1e-9
        try:
            self.outputs = _outputs(f(*args))
        except Exception as error:
            self.raised, self.outputs = type(error), []
        self.state = _state(args)
        self.weights = [rng.uniform(0.5, 1.5, np.shape(y))[()] for y in self.outputs]
        self.is_robust = self._is_robust(rng)
        self.other = [rng.uniform(-1, 1, np.shape(a)) for a in args[:3]]
        if self.is_robust and not self.raised:
            with contextlib.suppress(Exception):
                self.slopes = self._slopes()

    def _is_robust(self, rng):
        """Whether rounding errors stay small: those in the arguments, and those made on the way."""
        args, outputs = arguments(self.program), []
        for array in (args[0], args[1], args[3], args[-1].v):
            array *= 1 + 4 * np.finfo(array.dtype).eps * _signs(rng, array)
        f = rounded_otherwise(self.program)
        with contextlib.suppress(Exception):
            outputs = _outputs(f(*args))
        found, wanted = [*outputs, *_state(args)], [*self.outputs, *self.state]
        return _agree(found, wanted, self.reordering_tolerance / 10)

    def weighted(self, outputs):
        return np.array([np.sum(y * w) for y, w in zip(outputs, self.weights, strict=True)])

    def _at(self, step):
        shift = [step * part for part in self.direction]
        return self.weighted(_outputs(self.f(*arguments(self.program, shift))))

    def _slopes(self):
        """None at a kink or a jump, or where rounding spoils the differences."""
        middle, found = self._at(0.0), []
        if not np.allclose(self.weighted(self.outputs), middle, 1e-6, 1e-6):
            return None
        if np.max(abs(middle)) > _LARGEST:
            return None
        for step in _STEPS:
            ahead, behind = (self._at(step) - middle) / step, (middle - self._at(-step)) / step
            found.append((ahead + behind) / 2)
            if not np.all(abs(ahead - behind) <= _SMOOTH * (1 + abs(found[-1]))):
                return None
        rounding = np.finfo(float).eps * abs(middle) / min(_STEPS)
        stable = np.maximum(abs(found[0] - found[1]), rounding) <= _STABLE * (1 + abs(found[0]))
        return found[0] if stable.all() else None

    @functools.cached_property
    def curvature(self):
        """The change along `direction` of the value's slope along `other`, if that is smooth.

        It is a difference of gradients, which are themselves checked.
        """
        if self.slopes is None:
            return None

        def slope_at(step):
            args = arguments(self.program, [step * part for part in self.direction])
            gradients = ad.grad(self.f, ARGNUMS, has_aux=True, backend="numpy")(*args)[0]
            return sum(np.sum(g * part) for g, part in zip(gradients, self.other, strict=True))

        middle, step = slope_at(0.0), _STEPS[0]
        ahead, behind = (slope_at(step) - middle) / step, (middle - slope_at(-step)) / step
        found, rounding = (ahead + behind) / 2, np.finfo(float).eps * abs(middle) / step
        is_smooth = abs(ahead - behind) <= _SMOOTH * (1 + abs(found))
        return found if is_smooth and rounding <= _STABLE * (1 + abs(found)) else None

    def check_slope(self, what, gradients, slopes, direction=None, slack=1):
        pairs = zip(gradients, direction or self.direction, strict=True)
        self.compare(what, sum(np.sum(g * part) for g, part in pairs), slopes, slack)

    def compare(self, what, found, slopes, slack=1):
        tolerance = slack * (_SINGLE_TOLERANCE if self.program.is_single else _TOLERANCE)
        if not abs(found - np.sum(slopes)) <= tolerance * np.sum(1 + abs(slopes)):
            raise Mismatch("gradient", f"{what} gives a slope of {found}, not {np.sum(slopes)}")


def _signs(rng, like):
    return rng.choice([-1.0, 1.0], np.shape(like))


def _agree(found, wanted, tolerance):
    """Only NumPy code is held to every bit, and to the type of each number.

    Machine code may reorder sums, and a variable that is a float on any path is one on all.
    """
    return len(found) == len(wanted) and all(
        np.shape(a) == np.shape(b)
        and (np.result_type(a) == np.result_type(b) or (tolerance and not np.ndim(b)))
        and np.allclose(a, b, tolerance, tolerance, equal_nan=True)
        for a, b in zip(found, wanted, strict=False)
    )


def _compare(kind, what, found, wanted, tolerance):
    if not _agree(found, wanted, tolerance):
        raise Mismatch(kind, f"{what} gives {found}, not {wanted}")


def _by_grad(oracle, args, backend):
    result, gradients = ad.value_and_grad(oracle.f, ARGNUMS, has_aux=True, backend=backend)(*args)
    if oracle.slopes is not None:
        oracle.check_slope("grad", gradients, oracle.slopes[:1] / oracle.weights[0])
    return _outputs(result)


def _by_pullback(oracle, args, backend):
    result, back = ad.pullback(oracle.f, *args, argnums=ARGNUMS, backend=backend)
    if oracle.slopes is not None and len(_outputs(result)) == len(oracle.outputs):
        first, *rest = oracle.weights
        oracle.check_slope("back", back((first, type(result[1])(rest)))[:3], oracle.slopes)
        oracle.check_slope("back, called again,", back((first, None))[:3], oracle.slopes[:1])
    return _outputs(result)


def _by_jvp(oracle, args, backend):
    moved = (*oracle.direction, *[None] * (len(args) - len(ARGNUMS)))
    result, moved = ad.jvp(oracle.f, args, moved, backend=backend)
    if oracle.slopes is not None and len(_outputs(result)) == len(oracle.outputs):
        found = oracle.weighted([0.0 if t is None else t for t in _outputs(moved)])
        for slope, wanted in zip(found, oracle.slopes, strict=True):
            oracle.compare("jvp", slope, wanted)
    return _outputs(result)


def _by_hvp(oracle, args, backend):
    """By turns: a product with the Hessian, a gradient of a gradient, and one of a tangent."""
    f = oracle.f

    def value(moving, *rest):
        return f(*moving, *rest)[0]

    def along_gradient(moving, *rest):
        pairs = zip(ad.grad(value)(moving, *rest), oracle.direction, strict=True)
        return sum(np.sum(d * part) for d, part in pairs)

    def tangent(moving, *rest):
        return ad.jvp(value, (moving, *rest), (oracle.direction, *[None] * len(rest)))[1] or 0.0

    if turn := oracle.program.seed % 3:
        found = ad.grad([tangent, along_gradient][turn - 1], backend=backend)(args[:3], *args[3:])
    else:
        found = ad.hvp(value, backend=backend)(args[:3], oracle.direction, *args[3:])
    if oracle.curvature is not None:
        oracle.check_slope("hvp", found, oracle.curvature, oracle.other, 20)
    return oracle.outputs


def _check(way, oracle, backend):
    """Returns the forward passes of typed code."""
    args, what, raised = arguments(oracle.program), way.__name__[4:], None
    with watched() as (runs, crashes):
        try:
            outputs = way(oracle, args, backend)
        except Mismatch:
            raise
        except (Exception, Fault) as error:
            raised = error
    if isinstance(raised, ad.MutationError) and "before it has read" in str(raised):
        raise Rereads from None
    if (raised and type(raised)) is not oracle.raised:
        raise Mismatch("exception", f"{what} raises {raised!r}, not {oracle.raised}") from raised
    if crashes and not oracle.raised and not any("try:" in line for line in oracle.program.body):
        raise Mismatch("crash", f"typed code for {what} raises {crashes[0]!r}") from crashes[0]
    tolerance = 0 if backend == "numpy" else oracle.reordering_tolerance
    if not tolerance or oracle.is_robust:
        _compare("arguments", what, _state(args), oracle.state, tolerance)
        if not oracle.raised:
            _compare("value", what, outputs, oracle.outputs, tolerance)
    return runs


WAYS = (_by_pullback, _by_jvp, _by_hvp)


def _judged(oracle, backend):
    if backend == "interpreted":
        with interpreter.installed():
            return _judged(oracle, "native")
    try:
        runs = _check(_by_grad, oracle, backend)
        for way in WAYS[: oracle.ways]:
            _check(way, oracle, backend)
    except Rereads:
        return ["refused"]
    if oracle.raised:
        return ["raised"]
    whole = any(run.program.function.name == "f" for run in runs)
    path = "typed" if whole else "typed loops" if runs else "general"
    native = ["kernels"] * any(run.code.kernels for run in runs)
    twice = ["twice"] * (oracle.ways == len(WAYS) and oracle.curvature is not None)
    return [path, *native, "unstable" if oracle.slopes is None else "differenced", *twice]


@contextlib.contextmanager
def trial(program, ways=3):
    """Gives a function of a back end, which raises Mismatch or says what ran and was compared.

    The back end "interpreted" is the native one, with its kernels run by Python. After the
    gradient, the first `ways` of WAYS are checked.
    """
    with imported(program) as f, warnings.catch_warnings(action="ignore"):
        yield functools.partial(_judged, Oracle(program, f, ways))


def judge(program, backend, ways=3):
    with trial(program, ways) as verdict:
        return verdict(backend)
