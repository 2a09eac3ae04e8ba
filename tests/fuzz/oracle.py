"""What a program should give: its plain call, and finite differences where those are sound."""

import contextlib
import functools
import io
import logging
import random

import numpy as np
from fuzz.library import Box
from fuzz.rounding import rounded_otherwise

import adcompiler as ad

ARGNUMS = (0, 1, 2)
_TOLERANCE, _STABLE, _SMOOTH = 2e-6, 2e-7, 1e-4  # each relative to the size of the slope
_SINGLE_TOLERANCE = 2e-4
_STEPS = (1e-6, 3.7e-7)
# The sine of a huge value has a huge slope, which no step is short enough to see.
_LARGEST = 1e12


class Mismatch(AssertionError):
    """`kind` is "gradient", "value", "arguments", "exception" or "crash"."""

    def __init__(self, kind, detail):
        super().__init__(f"{kind}: {detail}")
        self.kind = kind


def arguments(program, shift=None):
    """New arguments, always in the same layout. `shift` is added to those differentiated."""
    rng, m = np.random.default_rng(program.seed), program.m
    x = rng.uniform(-1, 1, 4 * m)[::2] if program.seed % 5 == 4 else rng.uniform(-1, 1, 2 * m)
    matrix = np.array(rng.uniform(-1, 1, (2, m)), order="F" if program.seed % 7 == 6 else "C")
    s, w, idx = rng.uniform(0.3, 1.2), rng.uniform(-1, 1, 2 * m), rng.integers(0, 2 * m, 2 * m)
    env = Box(w if program.seed % 11 == 10 else rng.uniform(-1, 1, 2 * m), 0.6)
    furnish(env)
    if program.is_single:
        # Differences are taken in double precision, from the same numbers.
        matrix = matrix.astype(np.float32).astype(np.float32 if shift is None else np.float64)
    if shift is not None:
        x += shift[0]
        matrix += shift[1]
        s += float(shift[2])
    return x, matrix, s, w, idx, (8, 9, 10, 8, 3, 1, 0, 9)[program.seed % 8], env


def furnish(env):
    """What a program may append to, print to, log to and draw from."""
    env.log, env.out, env.logger = [], io.StringIO(), logging.Logger("fuzzed", logging.INFO)
    env.logger.addHandler(logging.StreamHandler(env.out))
    env.rng, env.dice = np.random.default_rng(0), random.Random(0)


def state_of(args):
    *rest, env = args
    shown = np.frombuffer(env.out.getvalue().encode(), np.uint8)
    states = repr((env.rng.bit_generator.state, env.dice.getstate())).encode()
    return [*rest, env.v, env.s, shown, np.frombuffer(states, np.uint8), len(env.log), *env.log]


def outputs_of(result):
    return [result[0], *result[1]]


class Oracle:
    """What the plain call does, and the slope of each of its outputs in one random direction."""

    def __init__(self, program, f, ways):
        self.program, self.f, self.ways = program, f, ways
        rng, args = np.random.default_rng(program.seed + 1), arguments(program)
        self.direction = [rng.uniform(0.3, 1, np.shape(a)) * _signs(rng, a) for a in args[:3]]
        self.raised = self.slopes = None
        self.reordering_tolerance = _SINGLE_TOLERANCE if program.is_single else 1e-9
        try:
            self.outputs = outputs_of(f(*args))
        except Exception as error:
            self.raised, self.outputs = type(error), []
        self.state = state_of(args)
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
            outputs = outputs_of(f(*args))
        found, wanted = [*outputs, *state_of(args)], [*self.outputs, *self.state]
        return agree(found, wanted, self.reordering_tolerance / 10)

    def weighted(self, outputs):
        return np.array([np.sum(y * w) for y, w in zip(outputs, self.weights, strict=True)])

    def _at(self, step):
        shift = [step * part for part in self.direction]
        return self.weighted(outputs_of(self.f(*arguments(self.program, shift))))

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

    def gradients_at(self, args):
        return ad.grad(self.f, ARGNUMS, has_aux=True, backend="numpy")(*args)[0]

    @functools.cached_property
    def curvature(self):
        """The change along `direction` of the value's slope along `other`, if that is smooth.

        It is a difference of gradients, which are themselves checked.
        """
        if self.slopes is None:
            return None

        def slope_at(step):
            args = arguments(self.program, [step * part for part in self.direction])
            pairs = zip(self.gradients_at(args), self.other, strict=True)
            return sum(np.sum(g * part) for g, part in pairs)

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


def agree(found, wanted, tolerance):
    """Machine code may reorder NumPy's sums, so only NumPy code is held to every bit here."""
    return len(found) == len(wanted) and all(
        np.shape(a) == np.shape(b)
        and np.result_type(a) == np.result_type(b)
        and np.allclose(a, b, tolerance, tolerance, equal_nan=True)
        for a, b in zip(found, wanted, strict=False)
    )
