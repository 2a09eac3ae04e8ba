"""Python's side of a kernel's steps: it takes their words, calls, and keeps the pullback."""

from __future__ import annotations

import ctypes
import itertools
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from adcompiler.driver.marshalling import as_words, format_of, from_words
from adcompiler.ir.nodes import Call, Const, Function, Operand, Pack, Value, calls, map_call
from adcompiler.ir.simplify import simplify
from adcompiler.ir.types import INT, Array, Handle, is_inexact, type_of
from adcompiler.loops.alternatives import holder
from adcompiler.loops.compositions import without_compositions
from adcompiler.loops.steps import given_to, is_plain_draw, moving_in
from adcompiler.runtime import layout
from adcompiler.runtime.speculation import require, require_type
from adcompiler.typed.facts import Facts
from adcompiler.typed.specialise.calls import Specialiser
from adcompiler.typed.specialise.outside import World

Callback = Callable[[Any], None]  # it takes the memory of a run
# From a function and its active parameters, to its forward pass, its pullback, and the positions
# of the results whose cotangents that takes.
Differentiate = Callable[[Function, list[Value]], tuple[Any, Any, tuple[int, ...]]]


def step_callbacks(
    kernel: Function, facts: Facts, number: int, differentiate: Differentiate
) -> dict[str, Callback]:
    """What serves each of the operations in `exchange`, by name, for one call of a kernel."""
    every = list(calls(without_compositions(kernel).body.ops))
    if is_plain_draw(op := every[number]):
        return {"call_method": op.function}
    ranks = {o.result: o.args[0].type.ndim for o in every if o.results and not o.result.type}  # type: ignore[union-attr]
    step = _Step(op, facts, ranks, differentiate)
    return {"call_step": step.call, "fetch_result": step.fetch, "return_cotangent": step.pull}


@dataclass(slots=True)
class _Made:
    """One call of a step. `places` say where each moving operand's elements lie in its memory."""

    results: list[Any]
    saved: Any
    places: list[Any]
    seeds: dict[int, Any] = field(default_factory=dict)


class _Step:
    def __init__(
        self, op: Call, facts: Facts, ranks: dict[Value, int], differentiate: Differentiate
    ) -> None:
        self.op, self.ranks, self.moving = op, ranks, moving_in(op, facts)
        self.given: list[Any] = given_to(op)
        self.kinds: list[Any] = [result.type for result in op.results]
        self.is_pinned = any(map(facts.is_pinned, (*self.given, *op.results)))
        self.taken = struct.Struct("=" + "".join(map(self._format, self.given)))
        formats = (f"{k.ndim}q" if isinstance(k, Array) else format_of(k) for k in self.kinds)
        self.returned = struct.Struct("=q" + "".join(formats))
        self.places = struct.Struct(f"=Qqq{len(self.moving)}Q")
        self.fetched = [
            position
            for position, kind in enumerate(self.kinds)
            if isinstance(kind, Array) or (self.moving and is_inexact(kind))
        ]
        self.first = next((i for i in self.fetched if is_inexact(self.kinds[i])), None)
        if self.moving:
            self.forward, self.pullback, self.seeded = differentiate(*self._alone())

    def _format(self, value: Any) -> str:
        if isinstance(value.type, Array):
            return f"Q{1 + 2 * value.type.ndim}q"
        return format_of(value.type) if value.type else f"{self.ranks[value]}q"

    def _alone(self) -> tuple[Function, list[Value]]:
        """The call as a function of its own, typed anew, since a kernel keeps no composition."""
        op = self.op
        s, own = Specialiser(op.at, World(lambda _: False)), dict[Value, Operand]()
        for value in self.given:
            kinds = [value.type] if value.type else [INT] * self.ranks[value]
            s.region.params += (params := [Value(kind, value.name) for kind in kinds])
            own[value] = params[0] if value.type else Pack(tuple, (*params,))
        call = map_call(op, own.__getitem__)
        named = {name: s.abstract(arg) for name, arg in call.kwargs.items()}
        result = s.invoke(call.callee, list(map(s.abstract, call.args)), named)
        s.region.yields = [*(s.elements(result) or ())] if op.unpack else [result]
        return simplify(Function("step", s.region, op.at)), [own[v] for v in self.moving]  # type: ignore[misc]

    def call(self, run: Any) -> None:
        scope: dict[Value, Any] = {}
        words, places = iter(self.taken.unpack_from(run.exchange)), []
        for value in self.given:
            place = None
            if isinstance(kind := value.type, Array):
                address, *place = itertools.islice(words, 2 + 2 * kind.ndim)
                scope[value] = _view(address, kind.dtype, place).copy(order="K")
            elif kind is None:
                scope[value] = tuple(itertools.islice(words, self.ranks[value]))
            else:
                scope[value] = from_words(kind, words, run.objects)
            places += [place or [0]] * (value in self.moving)
        results, saved = self._made(scope)
        token, returned = len(run.steps), list[Any]()
        for kind, result in zip(self.kinds, results, strict=True):
            returned += self._described(kind, result, scope, run.objects)
        if self.fetched:
            run.steps.append(_Made(results, saved, places))
        self.returned.pack_into(run.exchange, 0, token, *returned)

    def _made(self, scope: dict[Value, Any]) -> tuple[list[Any], Any]:
        op = self.op
        if self.moving:
            flat = (x for v, given in scope.items() for x in ([given] if v.type else given))
            result, saved = self.forward(*flat)
            return [result] if len(self.kinds) == 1 else [*result], saved
        named = {name: _built(arg, scope) for name, arg in op.kwargs.items()}
        result = op.function(*[_built(arg, scope) for arg in op.args], **named)
        return [*result] if op.unpack else [result] * len(self.kinds), None

    def _described(self, kind: Any, result: Any, scope: dict[Value, Any], objects: Any) -> Any:
        if not isinstance(kind, Array):
            require(isinstance(kind, Handle) or type_of(result) in kind.alternatives)
            return as_words(result, kind, objects)
        require_type(result, kind.dtype, kind.ndim)
        arrays = (given for given in scope.values() if type(given) is np.ndarray)
        require(not (self.is_pinned and any(layout.may_overlap(result, a) for a in arrays)))
        return result.shape

    def fetch(self, run: Any) -> None:
        address, token, position = _FETCHED.unpack_from(run.exchange)
        made: _Made = run.steps[token]
        result, dtype = made.results[position], holder(self.kinds[position]).dtype
        _dense(address, dtype, shape := np.shape(result))[...] = result
        made.results[position] = shape
        if position == self.fetched[-1] and not self.moving:
            run.steps.pop()

    def pull(self, run: Any) -> None:
        address, token, position, *targets = self.places.unpack_from(run.exchange)
        made, kind = run.steps[token], self.kinds[position]
        d = _dense(address, holder(kind).dtype, made.results[position])
        made.seeds[position] = d.copy() if isinstance(kind, Array) else d[()]
        if position != self.first:
            return
        run.steps[token] = None
        found = self.pullback(made.saved, *[made.seeds[i] for i in self.seeded])
        cotangents = [found] if len(self.moving) == 1 else found
        for value, target, place, d in zip(
            self.moving, targets, made.places, cotangents, strict=True
        ):
            if target:
                view = _view(target, holder(value.type).dtype, place)
                view += d


_FETCHED = struct.Struct("=Qqq")
# All addresses as one buffer. A view of it takes a tenth of the time of an `__array_interface__`.
_MEMORY = memoryview((ctypes.c_char * (1 << 62)).from_address(1))


def _view(address: int, dtype: np.dtype[Any], place: list[int]) -> np.ndarray:
    """`place` is an offset, lengths and strides, in elements."""
    ndim, size = len(place) // 2, dtype.itemsize
    strides = [step * size for step in place[1 + ndim :]]
    return _dense(address + place[0] * size, dtype, place[1 : 1 + ndim], strides)


def _dense(address: int, dtype: np.dtype[Any], shape: Any, strides: Any = None) -> np.ndarray:
    """An empty array may have no address."""
    return np.ndarray(shape, dtype, _MEMORY, max(address - 1, 0), strides)


def _built(operand: Operand, scope: dict[Value, Any]) -> Any:
    if isinstance(operand, Pack):
        return operand.built([_built(item, scope) for item in operand.items])
    return operand.value if isinstance(operand, Const) else scope[operand]
