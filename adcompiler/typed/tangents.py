"""The forward transform: typed IR in, and typed IR that also computes tangents out.

A tangent array is written, viewed and aliased just as its primal is. What comes out is an ordinary
typed function, which can be run natively, reversed, or given to this transform again.
"""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from adcompiler.ir.nodes import (
    Call,
    Const,
    Declined,
    Effect,
    Function,
    If,
    Loop,
    Op,
    Operand,
    Pack,
    Region,
    Value,
    regions,
    values_in,
    walk,
)
from adcompiler.ir.simplify import simplify
from adcompiler.ir.types import Array, Scalar, Type, is_complex, is_inexact
from adcompiler.ops import effects
from adcompiler.ops.record import Result, operation_of
from adcompiler.ops.scalars import is_python
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.precision import at_least_single
from adcompiler.runtime.registry import REGISTRY, Elementwise, View, find_rule
from adcompiler.runtime.support import Quotient, chain, chain_divide, same_value
from adcompiler.typed.facts import Facts
from adcompiler.typed.specialise.calls import Specialiser
from adcompiler.typed.specialise.outside import World
from adcompiler.typed.specialise.state import Mode
from adcompiler.typed.specialise.values import Abstract, Group


def with_tangents(
    function: Function, facts: Facts, moving: Iterable[int], careful: bool
) -> Function:
    """The function that also takes a tangent for each parameter at a position in `moving`.

    After its own results it gives the tangent of each active one. With `careful`, zero cancels
    infinity in each product.
    """
    out, body = _Forward(function, facts, careful), function.body
    tangents = out.declare(body.params[position] for position in moving)
    with out.inside(Region([*body.params, *tangents])) as region:
        for param in body.params:
            if param in facts.active and param not in out.tangents:
                out.tangents[param] = out.zero(param)
        out.transform(body.ops)
        varying = [item for item in body.yields if facts.is_active(item)]
        region.yields = [*body.yields, *map(out.tangent, varying)]
    return simplify(Function(f"{function.name}_jvp", region, function.at))


def _tangent_type(kind: Type | None) -> Type:
    assert kind is not None
    return Array(kind.dtype, kind.ndim) if isinstance(kind, Array) else Scalar(kind.dtype)


class _Forward(Specialiser):
    def __init__(self, function: Function, facts: Facts, careful: bool) -> None:
        super().__init__(function.at, World(lambda _: False), Mode.COMPOSITION)
        self.facts, self.careful = facts, careful
        self.useful = _useful(function) & facts.active
        self.tangents: dict[Value, Operand] = {}

    def declare(self, values: Iterable[Value]) -> list[Value]:
        made = {v: Value(_tangent_type(v.type), v.name and f"t_{v.name}") for v in values}
        self.tangents.update(made)
        return list(made.values())

    def tangent(self, operand: Operand, like: Value | None = None) -> Operand:
        """The tangent of an operand, with zeros where it has none. It is to flow into `like`."""
        if isinstance(operand, Pack):
            return Pack(operand.kind, tuple(map(self.tangent, operand.items)))
        if not isinstance(operand, Value) or operand not in self.tangents:
            return self.zero(operand, like)
        return self._cast(self.tangents[operand], (like or operand).type)

    def zero(self, operand: Operand, like: Value | None = None) -> Operand:
        kind = _tangent_type((like or operand).type)
        if isinstance(kind, Scalar):
            return Const(kind.dtype.type(0))
        return self.call(np.zeros_like, operand, kind=kind)

    def _cast(self, t: Operand, kind: Type | None) -> Operand:
        assert kind is not None and t.type is not None
        if is_complex(t.type) and not is_complex(kind):
            t = self.run(np.real, t)
            t = self.run(np.array, t) if kind.ndim else t
        if isinstance(kind, Array) != isinstance(t.type, Array):
            t = self.run(np.array if isinstance(kind, Array) else np.sum, t)
        if t.type == _tangent_type(kind):
            return t
        if isinstance(kind, Array):
            return self.call(np.array, t, kind.dtype.type, kind=_tangent_type(kind))
        return self.run(kind.dtype.type, t)

    # Control flow

    def transform(self, ops: list[Op]) -> None:
        for op in ops:
            self.at = op.at
            if isinstance(op, If):
                flowing = self._flowing(op.results)
                then, orelse = (self._region(side, op.results, flowing) for side in regions(op))
                results = self.declare(op.results[i] for i in flowing)
                self.add(If([*op.results, *results], op.condition, then, orelse, op.at))
            elif isinstance(op, Loop):
                flowing, carried = self._flowing(op.carried), op.carried
                inits = [self.tangent(op.inits[i], carried[i]) for i in flowing]
                params = self.declare(carried[i] for i in flowing)
                body = self._region(op.body, carried, flowing)
                body.params += params
                results = [*op.results, *self.declare(op.results[i] for i in flowing)]
                self.add(replace(op, results=results, inits=[*op.inits, *inits], body=body))
            else:
                assert isinstance(op, Call)
                self.add(op)
                try:
                    self._call(op)
                except Declined as failure:
                    failure.at = failure.at or op.at
                    raise

    def _flowing(self, values: list[Value]) -> list[int]:
        return [position for position, value in enumerate(values) if value in self.useful]

    def _region(self, region: Region, targets: list[Value], flowing: list[int]) -> Region:
        with self.inside(Region(list(region.params))) as result:
            self.transform(region.ops)
            tangents = [self.tangent(region.yields[i], targets[i]) for i in flowing]
            result.yields = [*region.yields, *tangents]
        return result

    # Calls

    def _moves(self, *operands: Operand) -> bool:
        return any(value in self.tangents for value in values_in(operands))

    def _call(self, op: Call) -> None:
        function, rule = op.function, find_rule(op.function)
        if effects.written(op):
            self._write(op)
        elif self.useful.isdisjoint(op.results):
            return
        elif not self._moves(*effects.differentiable_operands(op)):
            # It is active because of a later write, or because of what only a rule could tell.
            self.tangents.update((v, self.zero(v)) for v in op.results if v in self.useful)
        elif function is same_value:
            self._define(op, self.tangent(op.args[-1]))
        elif effects.index_of(op) or isinstance(rule, View):
            if self._moves(*op.args[1:], *op.kwargs.values()) or effects.goes_by_layout(op):
                raise Declined(f"this form of {dotted_name(function)} is followed only at run time")
            args = (self.tangent(op.args[0]), *op.args[1:])
            self.add(replace(op, results=self.declare(op.results), args=args, effect=Effect.NONE))
        elif op.unpack or not effects.takes(rule, op.args, op.kwargs):
            raise self._no_rule(op)
        elif isinstance(rule, Elementwise):
            self._elementwise(op, rule)
        else:
            moving = [position for position, arg in enumerate(op.args) if self._moves(arg)]
            if self._moves(*op.kwargs.values()):
                raise self._no_rule(op)
            self._define(op, self._total(self._term(op, position) for position in moving))

    def _no_rule(self, op: Call) -> Declined:
        return Declined(f"the tangent of {dotted_name(op.function)} is found only at run time")

    def _write(self, op: Call) -> None:
        target, value = op.args[0], op.args[-1]
        if not self._moves(target):
            return
        if effects.index_of(op):
            t = self.tangent(value) if self._moves(value) else Const(0.0)
            self.do(operator.setitem, self.tangent(target), op.args[1], t)
        elif self._moves(value):
            self.do(op.function, self.tangent(target), self.tangent(value))

    def _define(self, op: Call, t: Operand) -> None:
        """Give a new value its tangent, which shares no memory that is written."""
        y, t = op.result, self._cast(t, op.result.type)
        operands = values_in((*op.args, *op.kwargs.values()))
        made = self.region.ops[-1]
        is_own = isinstance(made, Call) and made.results == [t] and _allocates(made)
        if y.type and y.type.ndim and not is_own and any(map(self.facts.is_pinned, (y, *operands))):
            t = self.call(np.ndarray.copy, t, kind=t.type)
        if isinstance(t, Value) and t.name is None:
            t.name = y.name and f"t_{y.name}"
        self.tangents[y] = t

    def _total(self, terms: Iterable[Operand]) -> Operand:
        total: Operand = functools.reduce(functools.partial(self.run, operator.add), terms)
        return total

    def _term(self, op: Call, position: int) -> Operand:
        function = op.function
        terms = REGISTRY.tangents[function].terms if function in REGISTRY.tangents else ()
        has_term = position < len(terms) and terms[position]
        if not has_term and position not in operation_of(function).linear:
            raise self._no_rule(op)
        t = self.tangent(op.args[position])
        if has_term:
            args = [self.abstract(arg) for arg in (t, op.result, *op.args)]
            kwargs = {name: self.abstract(arg) for name, arg in op.kwargs.items()}
            term = self.inline(Const(terms[position]), args, kwargs)
            if isinstance(term, Value):
                return term
        if position not in operation_of(function).linear:
            raise self._no_rule(op)
        moved = (*op.args[:position], t, *op.args[position + 1 :])
        kind = _tangent_type(op.result.type)
        # A Python number takes the others' precision, and its tangent is NumPy's.
        if kind.dtype.char not in "dD" and any(map(is_python, _items(op.args[position]))):
            raise self._no_rule(op)
        return self.call(op.callee, *moved, kwargs=op.kwargs, kind=kind)

    def _elementwise(self, op: Call, rule: Elementwise) -> None:
        y, start = op.result, len(self.region.ops)
        values = [self._precise(value, y) for value in (y, *op.args)]
        t: Any = None
        for arg, partial in zip(op.args, rule.partials, strict=True):
            if partial is None or not self._moves(arg):
                continue
            slope, term = self.invoke(Const(partial), values, {}), self.tangent(arg)
            if isinstance(slope, Group) and slope.kind is Quotient:
                slope, term = slope.items[0], self._divided(term, slope.items[1])
            sign = slope.value if isinstance(slope, Const) and slope.value in (1, -1) else None
            term = term if sign else self.run(chain, term, self.operand(slope))
            if t is None:
                t = self.run(operator.neg, term) if sign == -1 else term
            else:
                t = self.run(operator.sub if sign == -1 else operator.add, t, term)
        # An operand that no term has met may still broadcast the result.
        met = _operands_of(t, self.region.ops[start:])
        for arg in values_in(op.args) if y not in met else ():
            if arg.type and arg.type.ndim and arg not in met and self.tangents.get(arg) not in met:
                t = self.run(np.where, Const(True), t, arg)
        self._define(op, t)

    def _divided(self, t: Operand, by: Abstract) -> Operand:
        return t if isinstance(by, Const) and by.value == 1 else self.run(chain_divide, t, by)

    def _precise(self, operand: Operand, y: Value) -> Operand:
        """An operand for a partial: as precise as `y`, and no Python number, which could raise."""
        kind, wanted = operand.type, y.type
        if isinstance(operand, Const) or not is_inexact(kind):
            return operand
        assert isinstance(kind, (Scalar, Array)) and wanted is not None
        dtype = np.promote_types(kind.dtype, at_least_single(np.finfo(wanted.dtype).dtype))
        return (
            self._cast(operand, replace(kind, dtype=dtype))
            if kind.dtype != dtype or is_python(operand)
            else operand
        )


def _useful(function: Function) -> set[Value]:
    """The values from which a derivative may flow to a result, or into memory."""
    sources: dict[Value, list[Operand]] = collections.defaultdict(list)
    pending = list(values_in(function.body.yields))
    for op in walk(function.body.ops):
        if isinstance(op, Call):
            operands = effects.differentiable_operands(op)
            sources.update(dict.fromkeys(op.results, operands))
            pending += values_in([*targets, *operands] if (targets := effects.written(op)) else ())
        elif isinstance(op, If):
            sources.update(
                zip(
                    op.results,
                    map(list, zip(op.then.yields, op.orelse.yields, strict=True)),
                    strict=True,
                )
            )
        elif isinstance(op, Loop):
            flows = zip(op.results, op.carried, op.inits, op.body.yields, strict=True)
            for result, param, *given in flows:
                sources[result], sources[param] = [param], given
    useful: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in useful:
            useful.add(value)
            pending += values_in(sources[value])
    return useful


def _items(operand: Operand) -> Iterator[Operand]:
    if isinstance(operand, Pack):
        for item in operand.items:
            yield from _items(item)
    else:
        yield operand


def _allocates(op: Call) -> bool:
    """Whether an operation's result is certain to be a new array."""
    is_new = effects.gives(op.function, Result.NEW) or effects.is_elementwise(op.function)
    return is_new and not effects.gives(op.function, Result.PART)


def _operands_of(result: Operand, ops: list[Op]) -> set[Operand]:
    """What `result` is certain to be broadcast against, by the elementwise ones of `ops`."""
    met = {result}
    for op in reversed(ops):
        if (
            isinstance(op, Call)
            and met.intersection(op.results)
            and effects.is_elementwise(op.function)
        ):
            met.update(values_in(op.args))
    return met
