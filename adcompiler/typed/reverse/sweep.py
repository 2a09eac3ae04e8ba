"""Writes a function's operations forward, and then their pullbacks in the opposite order.

The pullback that comes out still uses the forward pass's values as if it could see them, and
undoes every write. `saving` then decides what is kept, recomputed and logged.
"""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from adcompiler.ir.nodes import (
    Call,
    Const,
    Declined,
    Effect,
    If,
    Loop,
    Op,
    Operand,
    Pack,
    Region,
    Value,
    calls,
    definitions,
    free_values,
    uses,
    values_in,
)
from adcompiler.ir.types import INT, Array, Buffered, Scalar, array_of, is_inexact
from adcompiler.ops import access, effects, exchange, transforms
from adcompiler.ops.effects import KernelCall
from adcompiler.ops.inference import indexed_type
from adcompiler.ops.record import Result
from adcompiler.runtime.buffer import Buffer
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.precision import at_least_double, is_narrow
from adcompiler.runtime.registry import (
    Composition,
    Elementwise,
    Pullback,
    Rule,
    View,
    find_rule,
    only_computes,
)
from adcompiler.runtime.support import add_into, part_of_view, same_value, scattered, take_cotangent
from adcompiler.typed.reverse.cotangents import WHOLE, Cotangents, cotangent_name
from adcompiler.typed.reverse.inlining import (
    Back,
    pull_elementwise,
    pull_rule,
    push_on_tape,
    push_rule,
)


def _in_double(kind: Any) -> Any:
    return replace(kind, dtype=at_least_double(kind.dtype))


class Reverser:
    def __init__(self, out: Cotangents, body: Region) -> None:
        self.may_use_tape = not (out.is_scalar or out.on_device)
        # The results that have the derivative of a composition.
        self.followed = {op.args[0] for op in calls(body.ops) if op.function is same_value}
        self.out, self.facts, self.steps = out, out.facts, 0
        self.originals: dict[int, Op] = {}  # each numbered operation, with its regions numbered
        self.backs: dict[int, Back | Declined] = {}
        self.runs: dict[int, Value] = {}  # a kernel's pullback, or a loop's count of iterations

    # Forward

    def forward(self, region: Region) -> tuple[Region, Region]:
        """The region as it will run, and as it was written but with its steps numbered."""
        numbered = Region(region.params, [], region.yields)
        with self.out.inside(Region(list(region.params), [], list(region.yields))) as result:
            for op in region.ops:
                self.steps += 1
                self.out.at = op.at._replace(step=self.steps)
                numbered.ops.append(self._forward(replace(op, at=self.out.at)))
                self.originals[numbered.ops[-1].at.step] = numbered.ops[-1]
        return result, numbered

    def _forward(self, op: Op) -> Op:
        out = self.out
        if isinstance(op, Call):
            self._forward_call(op)
            return op
        if isinstance(op, If):
            (then, old_then), (orelse, old_else) = self.forward(op.then), self.forward(op.orelse)
            out.add(replace(op, then=then, orelse=orelse))
            return replace(op, then=old_then, orelse=old_else)
        assert isinstance(op, Loop)
        body, old_body = self.forward(op.body)
        loop = replace(op, body=body)
        if op.guard is not None:
            body.params.append(so_far := Value(INT, "trips"))
            with out.inside(body):
                body.yields.append(out.call(operator.add, so_far, 1, kind=INT))
            self.runs[op.at.step] = trips = Value(INT, "trips")
            loop = replace(loop, results=[*op.results, trips], inits=[*op.inits, Const(0)])
        out.add(loop)
        return replace(op, body=old_body)

    def _forward_call(self, op: Call) -> None:
        out = self.out
        rule = find_rule(op.function)
        if isinstance(op.function, KernelCall):
            self.runs[op.at.step] = run = Value(name=f"{op.function.name}_pullback")
            out.add(replace(op, results=[run, *op.results]))
        elif op.function is same_value:
            out.add(replace(op, args=op.args[:1]))
        elif self.facts.is_active(*op.results) and self._varies(op) and not effects.viewed(op):
            try:
                self._push(op, rule)
            except Declined as failure:
                self.backs[op.at.step] = failure
                out.add(op)
        else:
            out.add(op)

    def find_parts(self, body: Region) -> None:
        """Outside loops, some of an array's windows are pulled back without the others."""
        out = self.out
        for op in (op for op in body.ops if isinstance(op, Call) and not out.on_device):
            view = out.definitions.get(op.args[0]) if op.function is operator.getitem else None  # type: ignore[arg-type]
            if view and effects.gives(view.function, Result.WINDOWS) and effects.viewed(op):
                base = view.args[0] if view.args else None
                if isinstance(base, Value) and not self.facts.is_written(base):
                    out.parts[op.result] = view

    def _push(self, op: Call, rule: Rule | None) -> None:
        is_taken = effects.takes(rule, op.args, op.kwargs)
        is_composed = isinstance(rule, Composition) or not is_taken or only_computes(op.function)
        if isinstance(rule, Pullback) and is_taken:
            self.backs[op.at.step] = push_rule(self.out, op, rule)
        elif is_composed and self.followed.isdisjoint(op.results) and self.may_use_tape:
            self.backs[op.at.step] = push_on_tape(self.out, op)
        else:
            self.out.add(op)

    # Backward

    def backward(self, ops: list[Op]) -> None:
        outer = self.out.at
        remaining = list(ops)
        while remaining:
            op = remaining.pop()
            self.out.at = op.at
            try:
                if isinstance(op, Call):
                    self._pull_call(op)
                elif self._matters(op):
                    self._pull_if(op, remaining) if isinstance(op, If) else self._pull_loop(op)
            except Declined as failure:
                failure.at = failure.at or op.at
                raise
        self.out.at = outer

    def _matters(self, op: Op) -> bool:
        writes = any(map(effects.written, calls([op])))
        return writes or not self.facts.active.isdisjoint(definitions([op]))

    def _pull_call(self, op: Call) -> None:
        out = self.out
        function = op.function
        if isinstance(function, KernelCall):
            self._pull_kernel(op)
        elif function is access.multiply:
            self._pull_product(*op.args[:5])
        elif function is transforms.transform:
            self._pull_transform(*op.args)
        elif function is exchange.fetch_result:
            self._pull_step(*op.args)
        elif targets := effects.written(op):
            self._pull_write(op, targets[0])
        elif op.results and isinstance(op.result.type, Buffered):
            if function == Buffer.adopt and self.facts.is_active(op.args[0]):
                out.send(op.args[0], out.accumulator(op.result), fresh=True)
            out.pop(op.result)
        elif self._varies(op) and any(result in out.d for result in op.results):
            self._pull_value(op, [self._finished(result) for result in op.results])

    def _varies(self, op: Call) -> bool:
        """Whether active operands reach the results, which a later write may also make active."""
        return self.facts.is_active(*effects.differentiable_operands(op))

    def _finished(self, result: Value) -> Operand:
        return self.out.pop_or_zero(result) if is_inexact(result.type) else Const(None)

    def _pull_value(self, op: Call, cotangents: list[Operand]) -> None:
        out = self.out
        function, rule, d = op.function, find_rule(op.function), cotangents[0]
        source = op.args[0] if op.args else None
        back = self.backs.get(op.at.step)
        if isinstance(back, Declined):
            raise back
        if back is not None:
            pull_rule(out, back, cotangents)
        elif function is same_value:
            out.send(op.args[-1], d)
        elif view := out.parts.get(op.result):
            base, *rest = view.args
            args = (d, out.shape(base), part_of_view, op.args[1], view.callee, *rest)
            kind = out.type_for(base.type)
            out.send(base, out.call(scattered, *args, kwargs=view.kwargs, kind=kind), fresh=True)
        elif function is operator.getitem and isinstance(source, Value):
            out.send_at(source, op.args[1], d)
        elif isinstance(rule, Elementwise) and effects.takes(rule, op.args, op.kwargs):
            pull_elementwise(out, op, rule, d)
        elif isinstance(source, Value) and (effects.viewed(op) or isinstance(rule, View)):
            self._pull_view(op, source, cotangents)
        else:
            raise Declined(f"{dotted_name(function)} has no rule that typed code can use")

    def _pull_view(self, op: Call, source: Value, cotangents: list[Operand]) -> None:
        out = self.out
        function, rest, d = op.function, op.args[1:], cotangents[0]
        kind = out.type_for(source.type)
        by_layout = effects.goes_by_layout(op)
        is_number = not (kind.ndim or out.on_device)
        if by_layout or self.facts.is_active(*rest, *op.kwargs.values()) or is_number:
            raise Declined(f"this form of {dotted_name(function)} is followed only at run time")
        if effects.gives(function, Result.RESHAPE):
            out.send(source, out.call(np.reshape, d, out.shape(source), kind=kind))
        elif function in (np.transpose, np.ndarray.transpose) and not rest and not op.kwargs:
            out.send(source, out.call(getattr, d, "T", kind=kind))
        elif effects.gives(function, Result.RESTRIDE):
            whole = out.view_of_cotangent(*out.place(source))
            out.do(add_into, out.call(function, whole, *rest, kwargs=op.kwargs), WHOLE, d)
        elif function is np.broadcast_to:
            out.send_broadcast(source, d, fits=False)
        else:
            d = Pack(tuple, (*cotangents,)) if op.unpack else d
            args = (d, out.shape(source), op.callee, *rest)
            out.send(source, out.call(scattered, *args, kwargs=op.kwargs, kind=kind), fresh=True)

    def _pull_write(self, op: Call, buffer: Value) -> None:
        out = self.out
        function, value = op.function, op.args[-1]
        if not effects.is_first_write(op):
            out.do(Buffer.undo, buffer)
        assert buffer.type is not None
        if buffer not in self.facts.active:
            return
        index = WHOLE if function is Buffer.add else op.args[1]
        kind = indexed_type(array_of(buffer.type), index)
        name = "d_value" if self.facts.is_active(value) else None
        if function is Buffer.write and buffer not in out.unshadowed:
            d = out.call(Buffer.take, buffer, index, kind=kind, effect=Effect.WRITES, name=name)
        elif function is Buffer.write:
            shadow = out.accumulator(buffer)
            d = out.call(take_cotangent, shadow, index, kind=kind, effect=Effect.WRITES, name=name)
        elif function is Buffer.add:
            d = out.call(np.ndarray.copy, out.accumulator(buffer), kind=kind, name=name)
        else:
            d = out.call(operator.getitem, out.accumulator(buffer), index, kind=kind, name=name)
        out.send_broadcast(value, d, fits=False, fresh=True)

    def _pull_product(self, buffer: Any, left: Any, right: Any, lengths: Any, start: Any) -> None:
        out = self.out
        rows, inner, columns = lengths.items
        for side, shape in ((left, (rows, columns, inner)), (right, (inner, rows, columns))):
            data, *place = side.items
            if data in self.facts.active:
                d = Pack(tuple, (out.accumulator(buffer), start, columns, Const(1)))
                other = access.transposed(right if side is left else left)
                factors = (d, other) if side is left else (other, d)
                target = Pack(tuple, (out.view_of_cotangent(*out.place(data)), *place))
                out.do(access.add_product, target, *factors, Pack(tuple, shape), out.careful)

    def _pull_transform(self, buffer: Any, data: Any, *sizes: Any) -> None:
        """The adjoint is the opposite transform. Nothing else has added to the data's cotangent."""
        if data in self.facts.active:
            *sizes, is_inverse = sizes  # type: ignore[assignment]
            ends = self._target(data), self.out.accumulator(buffer)
            self.out.do(transforms.transform, *ends, *sizes, not is_inverse.value)

    def _pull_step(self, buffer: Any, step: Any, token: Any, position: Any, *sources: Any) -> None:
        out = self.out
        if self.facts.is_active(*sources):
            targets = [self._target(data) for data in sources]
            d = out.accumulator(buffer)
            out.do(exchange.return_cotangent, d, step, token, position, *targets)

    def _target(self, data: Value) -> Operand:
        """Where the cotangent of some data is added; a null pointer if it has none."""
        is_active = data in self.facts.active
        return self.out.view_of_cotangent(*self.out.place(data)) if is_active else Const(0)

    def _pull_kernel(self, op: Call) -> None:
        seeds = [self.out.pop_or_zero(result) for result in self._scalars(op.results)]
        inputs = self._scalars([arg for arg in op.args if isinstance(arg, Value)])
        cotangents = self._like(inputs)
        self.out.unpack(cotangents, self.runs[op.at.step], *seeds)
        for value, d in zip(inputs, cotangents, strict=True):
            self.out.send(value, d)

    def _scalars(self, values: list[Value]) -> list[Value]:
        return [v for v in values if isinstance(v.type, Scalar) and v in self.facts.active]

    # Control flow

    def _prepare(self, op: Op) -> list[Value]:
        """Give the arrays that `op` uses accumulators, and return the scalars that it uses."""
        used = [value for value in free_values([op]) if value in self.facts.active]
        for value in used:
            root = self.out.place(value)[0]
            if isinstance(root.type, Array) or root in self.out.unshadowed:
                self.out.accumulator(root)
        return self._scalars(used)

    def _flowing(self, values: list[Value]) -> list[int]:
        """The positions of the values whose cotangents are variables."""
        return [
            position
            for position, value in enumerate(values)
            if value in self.facts.active and not isinstance(value.type, Buffered)
        ]

    def _like(self, values: list[Value]) -> list[Value]:
        kinds = (_in_double(v.type) if v in self.out.widened else v.type for v in values)
        made = (Value(self.out.type_for(kind)) for kind in kinds)
        return [*map(self.out.named_after, made, values)]

    def _widen(self, op: Loop) -> list[Value]:
        """Sum in double precision the cotangents of what a loop only reads, and return those.

        That takes a pass over an array, so an inner loop does it only for numbers. In scalar IR,
        arrays have been seen to already.
        """
        out = self.out
        changed = {self.facts.storage[v] for call in calls([op]) for v in effects.written(call)}
        used = (out.place(v)[0] for v in free_values([op]) if v in self.facts.active)
        narrow = [
            root
            for root in dict.fromkeys(used)
            if root.type and is_narrow(root.type.dtype) and root not in out.widened
            if self.facts.storage.get(root) not in changed and not out.on_device
            if isinstance(root.type, Scalar) or not (out.loop_depth or out.is_scalar)
        ]
        for root in narrow:
            kind, out.widened[root] = out.type_for(_in_double(root.type)), None
            if isinstance(kind, Scalar):
                out.d[root] = out.call(kind.dtype.type, out.pop_or_zero(root), kind=kind)
            else:
                data = isinstance(root.type, Buffered) and out.call(getattr, root, "data")
                zeros = out.call(np.zeros, out.shape(data or root), kind.dtype.type, kind=kind)
                out.widened[root], zeros.name = zeros, f"{cotangent_name(root) or 'd'}_sum"
        return narrow

    def _narrow(self, roots: list[Value]) -> None:
        out = self.out
        for root in roots:
            if wide := out.widened.pop(root):
                out.do(add_into, out.accumulator(root), WHOLE, wide)
            else:
                kind = out.type_for(root.type)
                out.d[root] = out.call(kind.dtype.type, out.pop_or_zero(root), kind=kind)

    def _widened(self, op: If, before: list[Op]) -> If:
        """The branch, with the last operations `before` it moved into the side that uses them.

        On the other side their cotangents are zero, so their pullbacks need not run.
        """
        then, orelse = ({*uses(s.ops), *values_in(s.yields)} for s in (op.then, op.orelse))
        moved: tuple[list[Op], list[Op]] = [], []
        while before and isinstance(last := before[-1], Call) and last.effect is not Effect.WRITES:
            results = self.facts.active.intersection(last.results)
            sides = [not results.isdisjoint(used) for used in (then, orelse)]
            if all(sides) or any(r in self.out.d or isinstance(r.type, Buffered) for r in results):
                break
            if results:
                (then, orelse)[sides[1]].update(uses([last]))
                moved[sides[1]].append(last)
            before.pop()
        wider = (
            Region([], [*reversed(first), *side.ops], side.yields)
            for first, side in zip(moved, (op.then, op.orelse), strict=True)
        )
        return If(op.results, op.condition, next(wider), next(wider), op.at)

    def _pull_if(self, op: If, earlier: list[Op]) -> None:
        out = self.out
        op = self._widened(op, earlier)
        seeds = {i: out.pop(op.results[i]) for i in self._flowing(op.results)}
        scalars, sides = self._prepare(op), []
        before = {value: out.d.get(value) for value in scalars}
        for side in (op.then, op.orelse):
            out.d.update((value, d) for value, d in before.items() if d is not None)
            with out.inside() as region:
                for position, d in seeds.items():
                    if d is not None:
                        out.send(side.yields[position], d)
                self.backward(side.ops)
                region.yields = list(map(out.pop_or_zero, scalars))
            sides.append(region)
        results = self._like(scalars)
        out.add(If(results, op.condition, sides[0], sides[1], out.at))
        out.d.update(zip(scalars, results, strict=True))

    def _pull_loop(self, op: Op) -> None:
        out = self.out
        assert isinstance(op, Loop)
        positions = self._flowing(op.carried)
        carried = [op.carried[i] for i in positions]
        inits = [out.pop_or_zero(op.results[i]) for i in positions]
        scalars, narrow = self._prepare(replace(op, inits=[])), self._widen(replace(op, inits=[]))
        inits += map(out.pop_or_zero, scalars)
        source = self._reversed_source(op)
        params = self._like([*carried, *scalars])
        index = Value(INT, "_") if op.source is None else op.body.params[0]
        with out.inside(Region([index, *params])) as body:
            out.d.update(zip(scalars, params[len(carried) :], strict=True))
            for position, d in zip(positions, params, strict=False):
                out.send(op.body.yields[position], d)
            out.loop_depth += 1
            self.backward(op.body.ops)
            out.loop_depth -= 1
            body.yields = list(map(out.pop_or_zero, [*carried, *scalars]))
        results = self._like([*carried, *scalars])
        out.add(Loop(results, source, inits, body, None, out.at, op.unordered))
        out.d.update(zip(scalars, results[len(carried) :], strict=True))
        self._narrow(narrow)
        for position, d in zip(positions, results, strict=False):
            out.send(op.inits[position], d)

    def _reversed_source(self, op: Loop) -> Pack:
        trips = self.runs.get(op.at.step)
        if not isinstance(op.source, Pack):
            assert trips is not None
            return Pack(range, (Const(0), trips, Const(1)))
        start, stop, step = op.source.items
        if trips is not None:
            stop = self.out.run(operator.mul, trips, step)
            if not (isinstance(start, Const) and start.value == 0):
                stop = self.out.run(operator.add, self.out.run(int, start), stop)
        return Pack(reversed, (Pack(range, (start, stop, step)),))
