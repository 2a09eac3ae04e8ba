"""Takes a scalar forward and pullback, and returns the module that Numba compiles.

Both functions take the address of a Workspace first. A Buffer comes in and goes out as two
addresses. What the pullback needs from the forward pass travels on the tape.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from adcompiler.analysis import effects
from adcompiler.backends.native.operations import Dtype, Operations, checked, machine
from adcompiler.backends.native.products import add_run, blas_product, with_products_expanded
from adcompiler.ir.nodes import (
    Call,
    Const,
    Effect,
    Function,
    If,
    Loop,
    Op,
    Operand,
    Pack,
    Region,
    Untyped,
    Value,
    calls,
    map_operand,
    values_in,
    walk,
)
from adcompiler.ir.types import BOOL, INT, Buffered, Scalar, is_inexact
from adcompiler.runtime import intrinsics
from adcompiler.runtime.buffer import Buffer
from adcompiler.runtime.speculation import require
from adcompiler.runtime.support import add_into, take_cotangent
from adcompiler.transform.reverse import Paired
from adcompiler.transform.scalarise.scalars import within
from adcompiler.transform.simplify import remove_dead_code
from adcompiler.transform.vectorise import log_run, release, reserve, undo_run, vectorisable

_MOST_PER_PUSH = 20  # Python builds longer tuples in a way that Numba does not follow


def kernel_functions(paired: Paired) -> tuple[list[Function], int]:
    """The two functions in Numba's terms, and how many reusable blocks they need."""
    forward, pullback = (
        with_products_expanded(function, paired.unshadowed)
        for function in vectorisable(paired.forward, paired.pullback)
    )
    count = len(paired.saved)
    outputs = forward.body.yields[: len(forward.body.yields) - count]
    saved = zip(paired.saved, forward.body.yields[len(outputs) :], strict=True)
    kept = [(target, source) for target, source in saved if target is not paired.tape]
    out = _Legaliser(forward, paired.unshadowed)

    with out.function(forward.body.params) as first:
        out.legalise(forward.body.ops)
        out.push([target for target, _ in kept], [source for _, source in kept])
        out.do(machine("close_tape"), out.tape)
        first.yields = [Pack(tuple, (Const(0), *(p for item in outputs for p in out.flat(item))))]
    with out.function(pullback.body.params[count:]) as second:
        out.pop([target for target, _ in kept])
        out.legalise(pullback.body.ops)
        out.do(machine("close_tape"), out.tape)
        second.yields = [Pack(tuple, (Const(0), *map(out.read, pullback.body.yields)))]
    pairs = (("forward", first), ("pullback", second))
    return [remove_dead_code(Function(name, body, forward.at)) for name, body in pairs], out.sites


def stored(dtype: Dtype) -> Dtype:
    """The type of an element in memory, where a truth value is a byte."""
    return np.dtype(np.uint8) if dtype.kind == "b" else checked(dtype)


def _dtype(operand: Operand) -> Dtype:
    if operand.type is None:
        raise Untyped("a rule has a value that is neither a number nor an array")
    return checked(operand.type.dtype)


def _chunks(items: list[Any]) -> list[list[Any]]:
    return [items[i : i + _MOST_PER_PUSH] for i in range(0, len(items), _MOST_PER_PUSH)]


def _codes(values: Sequence[Operand]) -> str:
    return " ".join(
        f"*{stored(_dtype(v)).str[1:]}" if isinstance(v.type, Buffered) else _dtype(v).str[1:]
        for v in values
    )


def _has_loops(region: Region) -> bool:
    return any(isinstance(op, Loop) for op in walk(region.ops))


def _descends(source: Pack) -> bool:
    return bool(getattr(source.items[2], "value", 0) < 0)


def _is_brief(loop: Loop) -> bool:
    """Whether a loop is a single pass over an array, which need not look out for signals."""
    if loop.unordered or _has_loops(loop.body) or loop.source is None:
        return loop.unordered
    checks = (op for op in loop.body.ops if isinstance(op, Call) and op.function is within)
    return any(op.args[0] is loop.body.params[0] for op in checks)


class _Legaliser(Operations):
    def __init__(self, forward: Function, unshadowed: set[Value]) -> None:
        super().__init__(forward.at)
        self.sites = 0
        self.renamed: dict[Value, Operand] = {}
        self.unshadowed = unshadowed
        loops = (op for op in walk(forward.body.ops) if isinstance(op, Loop))
        self.polled = {op.at.step for op in loops if not _is_brief(op)}
        pushes = (op for op in calls(forward.body.ops) if op.function is list.append)
        self.pushed = {value for op in pushes for value in values_in(op.args[1:])}
        self.pushed.update(values_in(forward.body.yields))

    def function(self, params: list[Value]) -> Any:
        region, self.renamed = Region([workspace := Value(INT, "workspace")]), {}
        with self.inside(region):
            self.tape = self.call(machine("open_tape"), workspace, name="tape")
            for param in params:
                if not isinstance(param.type, Buffered):
                    region.params.append(param)
                    continue
                ends = [Value(INT, f"{param.name or 'array'}_{end}") for end in ("data", "shadow")]
                region.params += ends
                args = (ends[0], ends[1], Const(stored(param.type.dtype).type))
                self.add(Call([param], machine("memory_at"), args, {}, self.at, Effect.NONE))
        return self.inside(region)

    def read(self, operand: Operand) -> Operand:
        return map_operand(operand, lambda value: self.renamed.get(value, value))

    def flat(self, item: Operand) -> list[Operand]:
        if not isinstance(item.type, Buffered):
            return [self.cast(self.read(item), _dtype(item))]
        ends = (self.call(getattr, self.read(item), end) for end in ("data", "shadow"))
        return [self.call(machine("address"), end, kind=INT) for end in ends]

    def push(self, targets: list[Any], items: list[Operand]) -> None:
        for kinds, values in zip(_chunks(targets), _chunks(items), strict=True):
            packed = Pack(tuple, tuple(map(self.read, values)))
            self.do(machine("push"), self.tape, _codes(kinds), packed)

    def pop(self, values: list[Value]) -> None:
        for chunk in reversed(_chunks(values)):
            self.unpack(chunk, machine("pop"), self.tape, _codes(chunk))

    def flowing(self, items: list[Operand], targets: list[Value]) -> list[Operand]:
        return [
            self.read(item)
            if isinstance(target.type, Buffered)
            else self.cast(self.read(item), _dtype(target))
            for item, target in zip(items, targets, strict=True)
        ]

    def nested(self, region: Region, targets: list[Value]) -> Region:
        with self.inside(Region(region.params)) as result:
            self.legalise(region.ops)
            result.yields = self.flowing(region.yields, targets)
        return result

    def legalise(self, ops: list[Op]) -> None:
        for op in ops:
            self.at = op.at
            if isinstance(op, If):
                sides = self.nested(op.then, op.results), self.nested(op.orelse, op.results)
                self.add(If(op.results, self.read(op.condition), *sides, op.at))
            elif isinstance(op, Loop):
                self._loop(op)
            elif isinstance(op, Call):
                try:
                    self._call(op)
                except Untyped as failure:
                    failure.at = failure.at or op.at
                    raise

    def _loop(self, op: Loop) -> None:
        source = op.source and self._range(self.read(op.source))
        outer, self.in_bulk = self.in_bulk, op.unordered
        first: list[Op] = []
        if source and _descends(source) and _has_loops(op.body):
            # LLVM would check the inner loops' arrays for overlap once, outside this loop. That
            # check fails whenever this one descends, and the inner loops then run unvectorised.
            index = op.body.params[0]
            self.renamed[index] = hidden = Value(INT, index.name)
            first = [Call([hidden], machine("opaque"), (index,), {}, op.at, Effect.NONE)]
        inits, body = self.flowing(op.inits, op.carried), self.nested(op.body, op.carried)
        self.in_bulk, body.ops = outer, [*first, *body.ops]
        if op.at.step in self.polled and not op.unordered:
            body.ops.insert(0, Call([], machine("poll"), (self.tape,), {}, op.at))
        elif isinstance(source, Pack) and self.polled and not _has_loops(op.body):
            self.do(machine("spend"), self.tape, *source.items[:2])
        self.add(replace(op, source=source, inits=inits, body=body))

    def _range(self, source: Any) -> Pack:
        if source.kind is range:
            return Pack(range, source.items)
        start, stop, step = source.items[0].items

        def integer(function: Any, a: Operand, b: Any) -> Operand:
            return self.call(function, a, b, kind=INT)

        last = integer(operator.sub, stop, int(np.sign(step.value)))
        if abs(step.value) != 1:
            whole = integer(operator.floordiv, integer(operator.sub, last, start), step)
            last = integer(operator.add, start, integer(operator.mul, whole, step))
        return Pack(range, (last, integer(operator.sub, start, step), Const(-step.value)))

    def _call(self, op: Call) -> None:
        function, args = op.function, tuple(map(self.read, op.args))
        if function is intrinsics.new_list:
            return
        if function is list.append:
            saved = op.args[1]
            items = list(saved.items if isinstance(saved, Pack) else op.args[1:])
            self.push(items, items)
        elif function is list.pop:
            self.pop(op.results)
        elif function is reserve or function is release:
            codes = " ".join(stored(_dtype(column)).str[1:] for column in op.results)
            self.unpack(op.results, machine(function.__name__), self.tape, codes, args[0])
        elif function is blas_product:
            self._product(*args)
        elif function is add_run:
            self.do(machine("add_run"), *args)
        elif function is require:
            self.do(machine("require"), self.cast(args[0], BOOL.dtype), effect=Effect.RAISES)
        elif function is getattr:
            self.add(replace(op, args=args))
        elif function is effects.allocate or function is np.zeros:
            self._allocate(op, args[1] if function is effects.allocate else args[0])
        elif not self._access(op, args):
            if op.kwargs or op.unpack or op.result.type is None or op.result.type.ndim:
                raise Untyped("a rule does more than arithmetic on scalars")
            self._define(op.result, self.scalar(function, args, _dtype(op.result)))

    def _product(self, out: Operand, left: Any, right: Any, lengths: Any) -> None:
        geometry = Pack(tuple, (*left.items[1:], *right.items[1:], *lengths.items))
        self.do(machine("product"), self.tape, out, left.items[0], right.items[0], geometry)

    def _define(self, result: Value, value: Operand) -> None:
        self.renamed[result] = value
        if isinstance(value, Value):
            value.name = value.name or result.name

    def _allocate(self, op: Call, count: Operand) -> None:
        result = op.result
        element = stored(_dtype(result)).type
        handed_on = result not in self.unshadowed
        if op.function is effects.allocate and (handed_on or result in self.pushed):
            callee, site = "kept", int(handed_on and is_inexact(result.type))
        else:
            callee, site = "scratch" if op.function is effects.allocate else "zeros", self.sites
            self.sites += 1
        args = (self.tape, Const(site), count, Const(element))
        self.add(Call([result], machine(callee), args, {}, op.at, Effect.NONE))

    def _access(self, op: Call, args: tuple[Operand, ...]) -> bool:
        """Emit a load, a store or an undoing, if that is what `op` is."""
        function = op.function
        if function is Buffer.undo or function is undo_run:
            self.do(machine(function.__name__), self.tape, stored(_dtype(args[0])).type)
        elif function is log_run:
            self.do(machine("log_run"), self.tape, self.call(getattr, args[0], "data"), *args[1:])
        elif function is Buffer.write:
            self.do(machine("log"), self.tape, self.call(getattr, args[0], "data"), args[1])
            self._store(operator.setitem, self.call(getattr, args[0], "data"), op, args)
        elif function is operator.setitem or function is add_into:
            self._store(function, args[0], op, args)
        elif function in (operator.getitem, Buffer.take, take_cotangent):
            dtype, is_buffer = _dtype(op.result), function is Buffer.take

            def pointer() -> Operand:
                return self.call(getattr, args[0], "shadow") if is_buffer else args[0]

            loaded = self.call(operator.getitem, pointer(), args[1], kind=Scalar(stored(dtype)))
            self._define(op.result, self.cast(loaded, dtype))
            if function is not operator.getitem:
                self.do(operator.setitem, pointer(), args[1], self.cast(Const(0), dtype))
        else:
            return False
        return True

    def _store(self, function: Any, pointer: Operand, op: Call, args: tuple[Operand, ...]) -> None:
        value = self.cast(args[2], stored(_dtype(op.args[0])))
        self.do(function, pointer, args[1], value)
