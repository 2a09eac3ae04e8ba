"""Runs a callback on a tape that notes each step at which a differentiated value picks a side.

A function can jump only where such a comparison, rounding or wrapping changes its outcome. So this
finds a jump however small it is beside the function.
"""

from __future__ import annotations

import cmath
import collections
import functools
import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from adcompiler.driver.general_forms import TapeCompiler
from adcompiler.driver.options import Options
from adcompiler.runtime.device import is_array, to_host
from adcompiler.runtime.frames import HEADROOM, caller
from adcompiler.runtime.mirrors import original_of
from adcompiler.runtime.registry import find_rule
from adcompiler.structures import trees
from adcompiler.tape.core import Callee, Tape
from adcompiler.tape.elementwise import REALS, is_numeric
from adcompiler.tape.walks import OUTERMOST

Key = tuple[Any, int]  # a place in the user's code, and how many switches it has made before


class _Kind(NamedTuple):
    """`level(call, *args)` passes an edge where `side(result, level)` changes."""

    level: Callable[..., Any]
    side: Callable[[Any, Any], Any] = lambda y, level: y
    is_whole: bool = False  # whether each whole number is an edge, and not only zero


def _first(call: Any, x: Any, *rest: Any) -> Any:
    return x


def _imaginary(call: Any, z: Any, *rest: Any) -> Any:
    return call(np.imag, z) if np.iscomplexobj(z) else None


def _sign(y: Any, level: Any) -> Any:
    return np.sign(level)


def _quotient(call: Any, a: Any, b: Any = 1.0) -> Any:
    return call(np.divide, a, b)


def _kinds(kind: _Kind, **names: str) -> dict[Any, _Kind]:
    owners = {"np": np, "math": math, "cmath": cmath, "op": operator}
    return {getattr(owners[key], name): kind for key in names for name in names[key].split()}


_COMPARISON = _Kind(lambda call, a, b, *rest: call(np.subtract, a, b))
_WHOLE = _Kind(_first, is_whole=True)
_NEAREST = _Kind(lambda call, x, *rest: call(np.add, x, 0.5), is_whole=True)
_WRAPPING = _Kind(_quotient, lambda y, level: np.floor(level), True)
_OTHER = _Kind(_first)  # any other call that makes integers or booleans, such as `argmax`
_KINDS = {
    **_kinds(_COMPARISON, op="lt le gt ge eq ne", math="isclose", np="isclose allclose"),
    **_kinds(_COMPARISON, np="less less_equal greater greater_equal equal not_equal"),
    **_kinds(_WHOLE, np="floor ceil trunc fix", math="floor ceil trunc"),
    **_kinds(_NEAREST, np="rint round around"),
    **_kinds(_WRAPPING, op="floordiv mod", math="fmod modf"),
    **_kinds(_WRAPPING, np="floor_divide remainder fmod divmod modf"),
    **_kinds(_Kind(_first, _sign), np="sign heaviside arctan2 where", math="atan2", op="truth"),
    **_kinds(_Kind(lambda call, a, b: b, _sign), np="copysign", math="copysign"),
    **_kinds(_Kind(_imaginary, _sign), np="angle log sqrt", cmath="phase polar log sqrt"),
    math.remainder: _WRAPPING._replace(side=lambda y, level: np.rint(level)),
    int: _WHOLE,
    round: _NEAREST,
    np.ndarray.round: _NEAREST,
    divmod: _WRAPPING,
    bool: _Kind(_first, _sign),
}
_BLIND_TO_VALUES = {
    np.shape, np.ndim, np.size, np.isscalar, np.iterable, np.iscomplexobj, np.isrealobj,
    np.isfinite, np.isnan, np.isinf, math.isfinite, math.isnan, math.isinf,
    np.zeros_like, np.ones_like, np.empty_like,
}  # fmt: skip


class Switch(NamedTuple):
    """The outcome of one step. If `level` has the shape of `side`, their elements correspond."""

    side: np.ndarray
    level: np.ndarray
    is_whole: bool


class Watcher(Tape):
    """`is_straight` holds until a float picks a side: so far, all arguments take the same steps."""

    def __init__(self, options: Options) -> None:
        super().__init__(TapeCompiler(options), private=True)
        self.is_debugging = True  # typed code would hide its steps
        self.is_straight, self.is_noting = True, True

    def run(self, function: Any, leaves: Sequence[Any], *args: Any) -> dict[Key, Switch]:
        """The switches of `function(leaves, *args)`, in the leaves and the arrays among `args`."""
        for table in (self.slots, self.allocations, self.entries):
            table.clear()  # in place, since the callees that are resolved refer to them
        self.switches: dict[Key, Switch] = {}
        self.levels: dict[Key, Any] = {}
        self.counts, self.printed = collections.Counter[Any](), False
        args, leaves = tuple(map(trees.fresh, args)), list(map(trees.fresh, leaves))
        self.inputs = [self.activate(x) for x in (*filter(is_array, args), *leaves)]
        with HEADROOM:
            self.call(function, leaves, *args)
        return self.switches

    def slopes(self, key: Key, weights: np.ndarray) -> list[Any]:
        """Once after a run, the gradient of a weighted sum of a switch's level, for each input."""
        OUTERMOST.send(self.levels[key], weights[()])
        self.run_backward()
        return [node.take() for node in self.inputs]

    def watched(self, function: Any, callee: Callee) -> Callee:
        if function is min or function is max:
            return lambda *args, **kwargs: self._extreme(callee, args, kwargs)
        if function is sorted or function is list.sort:
            return lambda items, **options: self._ordered(function, items, **options)
        if not (find_rule(function) or function is bool or function is operator.truth):
            return callee
        is_ours = str(getattr(function, "__module__", "")).startswith("adcompiler.")
        if is_ours or function in _BLIND_TO_VALUES:
            return callee
        kind = _KINDS.get(original_of(function))

        def watched(*args: Any, **kwargs: Any) -> Any:
            y = callee(*args, **kwargs)
            if self.is_noting and (kind or _is_discrete(y)):
                self._note(kind or _OTHER, y, args)
            return y

        return watched

    def _extreme(self, callee: Callee, args: Any, kwargs: Any) -> Any:
        """The larger of some numbers has no jump."""
        before = self.is_noting
        self.is_noting = before and (bool(kwargs) or not REALS.issuperset(map(type, args)))
        try:
            return callee(*args, **kwargs)
        finally:
            self.is_noting = before

    def _ordered(self, function: Any, items: Any, key: Any = None, reverse: bool = False) -> Any:
        """What `sorted` or `list.sort` does, with each comparison seen."""
        given = self.call(list, items)
        ranks = given if key is None else [self.call(key, item) for item in given]

        def compare(i: int, j: int) -> int:
            return -int(self.call(bool, self.call(operator.lt, ranks[i], ranks[j])))

        order = sorted(range(len(given)), key=functools.cmp_to_key(compare), reverse=reverse)
        found = [given[k] for k in order]
        return found if function is sorted else list.__setitem__(items, slice(None), found)

    def _note(self, kind: _Kind, y: Any, args: Sequence[Any]) -> None:
        if any(type(arg) in (list, tuple) for arg in args[:2]) and _is_discrete(y):
            numbers = [x for x in trees.leaves(args[:2]) if isinstance(x, (float, np.floating))]
            kind, args = _OTHER, [self.call(np.array, numbers), *args] if numbers else args
        floats = list(filter(trees.is_float_leaf, args))
        if kind is _OTHER:
            args = sorted(floats, key=lambda x: not self.node(x))
        if not floats or not all(map(is_numeric, args[:2])):
            self.is_straight &= not floats
            return
        self.is_noting = False
        try:
            with np.errstate(all="ignore"):
                level = kind.level(self.call, *args)
                level = self.call(np.real, level) if np.iscomplexobj(level) else level
        finally:
            self.is_noting = True
        self.is_straight &= not trees.is_float_leaf(level)
        if node := self.node(level):
            frame = caller(sys._getframe())
            self.counts[site := (frame.f_code, frame.f_lasti)] += 1
            key, level = (site, self.counts[site]), np.array(to_host(level), float)
            self.switches[key] = Switch(
                np.array(to_host(kind.side(y, level))), level, kind.is_whole
            )
            self.levels[key] = node


def _is_discrete(y: Any) -> bool:
    return isinstance(y, int) or (is_numeric(y) and np.result_type(y).kind in "biu")
