"""Differentiates a program in each way and on each back end, and compares with its Oracle."""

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
from fuzz.oracle import ARGNUMS, Mismatch, Oracle, agree, arguments, outputs_of, state_of

import adcompiler as ad
from adcompiler.backends.llvm import machine
from adcompiler.driver import kernels, tiers
from adcompiler.driver.fallback import Fault
from adcompiler.driver.running import Run
from adcompiler.ir.nodes import Declined
from adcompiler.loops import pieces
from adcompiler.runtime import workspace
from adcompiler.runtime.edges import NOTED
from adcompiler.runtime.speculation import Abandoned

_NUMBERS = itertools.count()


class Rereads(Exception):
    """The one refusal that a fuzzed program can earn: NumPy corrupts an overlapping source."""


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
            # Its arrays are short, so one program in two is compiled as if for its second lengths.
            tries = kernels._COMPILED_IN[len(str(program)) % 2 :]
            with mock.patch.object(kernels, "_COMPILED_IN", tries):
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
def everything_fused(is_on=True):
    """However short its arrays are, a program is fused. A kernel's new memory holds NaN or -1."""

    def spoilt(size, new=workspace._block):
        block, start = new(size)
        block.fill(255)
        return block, start

    with (
        mock.patch.object(tiers, "FEWEST_ELEMENTS", 0 if is_on else tiers.FEWEST_ELEMENTS),
        mock.patch.object(workspace, "_block", spoilt),
    ):
        yield


@contextlib.contextmanager
def in_small_pieces(is_on=True):
    """However short its arrays are, a loop is cut into pieces for threads if it can be."""
    least = {"SCALES": (0, 0), "LEAST_COST": 1, "_COST_PER_COPIED": 1}
    with mock.patch.multiple(pieces, **least) if is_on else contextlib.nullcontext():
        yield


def compiled_quickly(is_on):
    """However short a module is, it gets LLVM's quickest code."""
    return mock.patch.object(machine, "_MOST_LINES", 0 if is_on else machine._MOST_LINES)


@contextlib.contextmanager
def watched():
    """Collect the forward passes of typed code that finish, and the errors that fallbacks hide."""
    runs, crashes = [], []
    start, pull = Run.__init__, Run.pull

    def starting(self, *args):
        try:
            start(self, *args)
        except (Abandoned, Declined):
            raise
        except Exception as error:
            if not (NOTED.watch and NOTED.watch.step):  # a probe may leave the domain
                crashes.append(error)
            raise
        runs.append(self)

    def pulling(self, *seeds):
        try:
            return pull(self, *seeds)
        except Exception as error:
            if self.careful or not isinstance(error, ArithmeticError):
                crashes.append(error)
            raise

    # The class itself is changed, since several modules import it by name.
    with (
        mock.patch.multiple(Run, __init__=starting, pull=pulling),
        mock.patch.object(Fault, "strict", True),
    ):
        yield runs, crashes


def _compare(kind, what, found, wanted, tolerance):
    if not agree(found, wanted, tolerance):
        raise Mismatch(kind, f"{what} gives {found}, not {wanted}")


def _by_grad(oracle, args, backend):
    result, gradients = ad.value_and_grad(oracle.f, ARGNUMS, has_aux=True, backend=backend)(*args)
    if oracle.slopes is not None:
        oracle.check_slope("grad", gradients, oracle.slopes[:1] / oracle.weights[0])
    return outputs_of(result)


def _by_pullback(oracle, args, backend):
    result, back = ad.pullback(oracle.f, *args, argnums=ARGNUMS, backend=backend)
    if oracle.slopes is not None and len(outputs_of(result)) == len(oracle.outputs):
        first, *rest = oracle.weights
        oracle.check_slope("back", back((first, type(result[1])(rest)))[:3], oracle.slopes)
        oracle.check_slope("back, called again,", back((first, None))[:3], oracle.slopes[:1])
    return outputs_of(result)


def _by_jvp(oracle, args, backend):
    moved = (*oracle.direction, *[None] * (len(args) - len(ARGNUMS)))
    result, moved = ad.jvp(oracle.f, args, moved, backend=backend)
    if oracle.slopes is not None and len(outputs_of(result)) == len(oracle.outputs):
        found = oracle.weighted([0.0 if t is None else t for t in outputs_of(moved)])
        for slope, wanted in zip(found, oracle.slopes, strict=True):
            oracle.compare("jvp", slope, wanted)
    return outputs_of(result)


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


def outcome_of(program, expected, function, *args):
    """The result of a derivative that is to raise just the `expected` class, and what ran."""
    result = raised = None
    with watched() as (runs, crashes):
        try:
            result = function(*args)
        except Mismatch:
            raise
        except (Exception, Fault) as error:
            raised = error
    if isinstance(raised, ad.MutationError) and "before it has read" in str(raised):
        raise Rereads from None
    if (raised and type(raised)) is not expected:
        raise Mismatch("exception", f"it raises {raised!r}, not {expected}") from raised
    if crashes and not expected and not program.has_handler:
        raise Mismatch("crash", f"typed code raises {crashes[0]!r}") from crashes[0]
    whole = any(run.program.function.name == "f" for run in runs)
    path = "typed" if whole else "typed loops" if runs else "general"
    native = ["kernels"] * any(run.code.kernels for run in runs)
    return result, ["raised"] if expected else [path, *native]


def _check(way, oracle, backend):
    args, what = arguments(oracle.program), way.__name__[4:]
    outputs, ran = outcome_of(oracle.program, oracle.raised, way, oracle, args, backend)
    tolerance = 0 if backend == "numpy" else oracle.reordering_tolerance
    if not tolerance or oracle.is_robust:
        _compare("arguments", what, state_of(args), oracle.state, tolerance)
        if not oracle.raised:
            _compare("value", what, outputs, oracle.outputs, tolerance)
    return ran


WAYS = (_by_pullback, _by_jvp, _by_hvp)


def _judged(oracle, backend):
    chosen = "numpy" if backend == "numpy" else "native"
    try:
        with everything_fused(backend == "fused"):
            ran, *_ = (_check(way, oracle, chosen) for way in (_by_grad, *WAYS[: oracle.ways]))
    except Rereads:
        return ["refused"]
    if oracle.raised:
        return ran
    twice = ["twice"] * (oracle.ways == len(WAYS) and oracle.curvature is not None)
    return [*ran, "unstable" if oracle.slopes is None else "differenced", *twice]


@contextlib.contextmanager
def trial(program, ways=3):
    """Gives a function of a back end, which raises Mismatch or says what ran and was compared.

    The back end "fused" is the native one, with array operations outside loops too. After the
    gradient, the first `ways` of WAYS are checked.
    """
    with imported(program) as f, warnings.catch_warnings(action="ignore"):
        yield functools.partial(_judged, Oracle(program, f, ways))


def judge(program, backend, ways=3):
    with trial(program, ways) as verdict:
        return verdict(backend)
