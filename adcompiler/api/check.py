"""`check`: compares a function's derivatives with finite differences of its plain calls."""

from __future__ import annotations

import copy
import dataclasses
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from adcompiler.api import differences
from adcompiler.api.conventions import (
    Argnums,
    checked_argnums,
    options_for,
    positions_in,
)
from adcompiler.api.forward import jvp
from adcompiler.api.gradient import value_and_grad
from adcompiler.api.pullback import pullback
from adcompiler.api.seeds import float_leaves, holding_floats, matched, outline, tangents_of
from adcompiler.errors import CheckError, MissingRuleError
from adcompiler.locations import Location, is_library
from adcompiler.runtime.device import beside, is_array, to_host
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.support import chain
from adcompiler.structures import foreign, trees
from adcompiler.structures.arguments import Arguments

_ONE_BY_ONE = 16  # a leaf of up to this many numbers is checked in each; a larger one at random
_DIRECTIONS = 4
_REMEDY = "If a rule is involved, check it alone. At a kink or a jump, choose another point."


def check(
    f: Callable[..., Any],
    *args: Any,
    argnums: Argnums | None = None,
    order: int = 1,
    rtol: float | None = None,
    atol: float | None = None,
    step: float | None = None,
    kwargs: dict[str, Any] | None = None,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> None:
    """Raise `CheckError` unless the derivatives of `f` at `args` agree with finite differences.

    Both modes are checked, up to `order`; forward mode is left out if a rule lacks it. Every call
    is made on fresh copies of the arguments. By default all that hold floats are
    checked, `rtol` is 1e-6 in double precision and 2e-3 in single, and `atol` is the error of the
    differences themselves. Steps are tried from large to small, unless `step` gives one, which is
    relative to numbers that are larger than one.
    """
    options_for(f, backend, mutation, memory)
    _check_settings(order, rtol, atol, step)
    argnums = holding_floats(args) if argnums is None else argnums
    positions = list(dict.fromkeys(positions_in(args, checked_argnums(argnums))))
    options = {"backend": backend, "mutation": mutation, "memory": memory}
    call = _Call(f, args, kwargs or {}, positions, f, 1)
    for _ in range(order):
        call.check(options, rtol, atol, step)
        if call.order < order:
            call = call.of_pullback(options)


def _check_settings(order: int, rtol: Any, atol: Any, step: Any) -> None:
    if type(order) is not int or order < 1:
        raise ValueError(f"order is {order!r}; give a positive integer")
    for name, value in (("rtol", rtol), ("atol", atol), ("step", step)):
        if value is not None and not (value > 0 or (value == 0 and name != "step")):
            raise ValueError(f"{name} is {value!r}; give a positive number, or None")


def _float_leaves(value: Any) -> list[Any]:
    """On the host, where the judging is done."""
    return list(map(to_host, float_leaves(value)))


def copied(value: Any) -> Any:
    """A deep copy, so that a random generator repeats. What cannot be copied is shared."""
    try:
        return copy.deepcopy(value)
    except (TypeError, copy.Error):
        if trees.children(value) is None:
            return value
        return trees.rebuild(value, copied)


def _comparable(y: Any) -> Any:
    """A copy of a result, with just the numbers of each object of another library."""

    def copy_of(leaf: Any) -> Any:
        return foreign.numbers(leaf) if foreign.is_foreign(leaf) else trees.fresh(leaf)

    return trees.rebuild(y, copy_of)


def _vector(y: Any) -> np.ndarray:
    """The real and imaginary parts of all the floats in a result."""
    parts = [np.ravel(leaf) for leaf in _float_leaves(y)]
    halves = [half for part in parts for half in (part.real, part.imag)]
    return np.concatenate([np.zeros(0), *halves], dtype=np.float64)


def _epsilon(leaves: list[Any]) -> float:
    dtypes = [np.dtype(np.float64), *map(np.result_type, leaves)]
    return max(float(np.finfo(dtype).eps) for dtype in dtypes)


def _directions(leaf: Any, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    """Directions in which to move a leaf, each with words for it. Large numbers move further."""
    scale = np.where(np.isfinite(leaf), np.maximum(np.abs(leaf), 1.0), 0.0).astype(np.float64)
    units = {"": 1, " (its imaginary part)": 1j} if np.iscomplexobj(leaf) else {"": 1}
    if scale.size > _ONE_BY_ONE:
        for _ in range(_DIRECTIONS):
            noise = sum(unit * rng.uniform(-1, 1, scale.shape) for unit in units.values())
            yield ", along a random direction,", scale * noise
        return
    for index in np.ndindex(scale.shape):
        chosen = np.zeros_like(scale)
        chosen[index] = scale[index]
        for words, unit in units.items() if scale[index] else ():
            yield f"{list(index) or ''}{words}", chosen * unit


@dataclasses.dataclass
class _Call:
    """The call that is checked, reduced to one real number by a random cotangent."""

    f: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    positions: list[int]
    subject: Callable[..., Any]  # the user's function, of which `f` may be a derivative
    order: int

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.arguments = Arguments(self.args, self.positions)
        outlines = {i: outline(self.arguments, i) for i in self.positions}
        pairs = (matched(None, like, None, "", f"args[{i}]") for i, like in outlines.items())
        self.names = dict(enumerate(pair.path for found in pairs for pair in found))
        self.y = self._plain(0, None)
        if not _float_leaves(self.y):
            raise TypeError("the function returns no float, so it has no derivative to check")
        self.is_loss = trees.is_float_leaf(self.y) and not np.ndim(self.y) and np.isrealobj(self.y)
        self.dy = trees.rebuild(self.y, self._cotangent)
        self.used = _vector(self.dy) != 0
        self.weights, self.values = _vector(self.dy)[self.used], _vector(self.y)[self.used]
        if self.used.size and not self.used.any():
            raise self.error("the result is not finite, so no derivative can be checked here")

    def check(self, options: dict[str, Any], rtol: Any, atol: Any, step: Any) -> None:
        gradients = self.gradients(options)
        what = "derivative" if self.order == 1 else f"derivative of order {self.order}"
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            for number, leaf in enumerate(self.arguments.leaves):
                for place, direction in _directions(to_host(leaf), self.rng):
                    claimed = [to_host(gradient[number]) for gradient in gradients]
                    slopes = self.slopes(number, direction, options)
                    if fault := self.fault(number, direction, claimed, slopes, rtol, atol, step):
                        raise self.error(f"the {what} in {self.names[number]}{place} {fault}")

    def of_pullback(self, options: dict[str, Any]) -> _Call:
        """The call whose first derivatives are this one's second. The cotangent varies too."""
        f, positions = self.f, self.positions

        def cotangents(*args: Any, **kwargs: Any) -> Any:
            return pullback(f, *args[:-1], argnums=positions, kwargs=kwargs, **options)[1](args[-1])

        args, varied = (*self.args, self.dy), [*positions, len(self.args)]
        call = _Call(cotangents, args, self.kwargs, varied, self.subject, self.order + 1)
        call.names = dict.fromkeys(call.names, "the cotangent") | self.names
        return call

    def _cotangent(self, leaf: Any) -> Any:
        if not trees.is_float_leaf(leaf):
            return None
        # Magnitudes near one, so that no part of the result goes unseen.
        shape = (2, *np.shape(leaf))
        real, imaginary = self.rng.uniform(0.5, 1.5, shape) * self.rng.choice([-1, 1], shape)
        d = 1.0 if self.is_loss else real + 1j * imaginary if np.iscomplexobj(leaf) else real
        return beside(np.where(np.isfinite(to_host(leaf)), d, 0).astype(np.result_type(leaf)), leaf)

    def _plain(self, number: int, shift: Any) -> Any:
        """The plain call, on copies in which one leaf has been shifted."""
        args, kwargs = copied((self.args, self.kwargs))
        arguments = Arguments(args, self.positions)
        leaves = list(map(trees.fresh, arguments.leaves))
        if shift is not None and is_array(leaves[number]):
            leaves[number] += beside(shift, leaves[number])
        elif shift is not None:
            leaves[number] = type(leaves[number])(leaves[number] + shift)
        y = self.f(*arguments.outside(arguments.with_leaves(leaves)), **kwargs)
        # The result is copied too, since a later call may write to it again.
        return _comparable(y)

    def gradients(self, options: dict[str, Any]) -> list[list[Any]]:
        """The leaves of the gradient from `pullback`, and for a loss from `value_and_grad` too."""
        args, kwargs = copied((self.args, self.kwargs))
        y, back = pullback(self.f, *args, argnums=self.positions, kwargs=kwargs, **options)
        self._compare_value(y)
        found = [back(self.dy)]
        if self.is_loss:
            args, kwargs = copied((self.args, self.kwargs))
            y, gradient = value_and_grad(self.f, self.positions, **options)(*args, **kwargs)
            self._compare_value(y)
            found.append(dict(zip(self.positions, gradient, strict=True)))
        return [tangents_of(None, self.arguments, parts) for parts in found]

    def slopes(self, number: int, direction: Any, options: dict[str, Any]) -> list[float]:
        """The slope as one leaf moves, from forward mode, if the rules have that."""
        args, kwargs = copied((self.args, self.kwargs))
        arguments = Arguments(args, self.positions)
        moved = [direction if i == number else None for i in range(len(arguments.leaves))]
        tangents = [
            arguments.gradient(i, moved) if i in self.positions else None for i in range(len(args))
        ]
        try:
            y, dy = jvp(
                self.f, arguments.with_leaves(arguments.leaves), tangents, kwargs=kwargs, **options
            )
        except MissingRuleError:
            return []
        self._compare_value(y)
        return [float(self.weights @ _vector(_comparable(dy))[self.used])]

    def _compare_value(self, y: Any) -> None:
        found, plain = _vector(_comparable(y)), _vector(self.y)
        slack = math.sqrt(_epsilon(_float_leaves(y)))
        floor = slack * np.max(np.abs(self.values), initial=slack)
        if found.shape != plain.shape or not np.allclose(found, plain, slack, floor, True):
            raise self.error(
                f"the differentiated call gives {y!r}, but the plain call gives {self.y!r}",
                "A rule must return its function's value, and a random function needs a seed.",
            )

    def fault(
        self,
        number: int,
        direction: Any,
        gradients: list[Any],
        slopes: list[float],
        rtol: Any,
        atol: Any,
        step: Any,
    ) -> str | None:
        """What is wrong with one leaf's gradients in one direction, if anything."""
        claims = [float(np.sum(chain(np.conj(gradient), direction)).real) for gradient in gradients]
        claims += slopes
        eps = _epsilon([self.arguments.leaves[number], *_float_leaves(self.y)])
        rtol = (1e-6 if eps < 1e-15 else 6 * math.sqrt(eps)) if rtol is None else rtol

        def values_at(t: float) -> Any:
            values = _vector(self._plain(number, t * direction))
            return values[self.used] if values.shape == self.used.shape else self.values * np.nan

        def misses(slope: float, slack: float) -> list[float]:
            return [
                claim for claim in claims if not abs(claim - slope) <= rtol * abs(slope) + slack
            ]

        tried = []
        for slope, error in differences.estimates(values_at, self.weights, eps, step):
            if error <= rtol * abs(slope) + (atol or 0) and not misses(slope, atol or 0):
                return None
            tried.append(differences.Estimate(slope, error))
        if not tried:
            return "cannot be checked, since the function is not defined on both sides"
        # A step that rounding swallows whole shows no change, and so seems to have no error.
        moving = [estimate for estimate in tried[1:] if estimate.slope]
        slope, error = min([tried[0], *moving], key=lambda estimate: estimate.error)
        size = max(float(np.linalg.norm(self.weights * self.values)), 1.0)
        unit = float(np.max(np.abs(direction))) if np.count_nonzero(direction) == 1 else 1.0
        if error > max(math.sqrt(rtol) * abs(slope), math.sqrt(eps) * size, atol or 0):
            return f"cannot be checked, since finite differences do not settle ({slope / unit:.3g})"
        # A slope that should be zero holds the rounding errors of its neighbours.
        largest = float(np.max(np.abs(gradients[0]), initial=0, where=np.isfinite(gradients[0])))
        rounding = 64 * eps * (largest * unit + (not slope))
        if wrong := misses(slope, 4 * error + rounding if atol is None else atol):
            found = f"{slope / unit:.9g} ± {error / unit:.1g}"
            mode = " in forward mode" * (wrong == slopes)
            return f"is {wrong[0] / unit:.9g}{mode}, but finite differences give {found}"
        return None

    def error(self, cause: str, remedy: str = _REMEDY) -> CheckError:
        code = getattr(getattr(self.subject, "__wrapped__", self.subject), "__code__", None)
        where = [Location.of_code(code)] if code and not is_library(code.co_filename) else None
        return CheckError(f"for {dotted_name(self.subject)}, {cause}", remedy, where)
