"""Checks that a function is well-formed SSA. A failure is a fault in the pass that made it."""

from __future__ import annotations

from collections.abc import Iterable

from adcompiler.ir.nodes import (
    Call,
    Function,
    If,
    Loop,
    Op,
    Operand,
    Region,
    Value,
    operands,
    regions,
    values_in,
)
from adcompiler.ir.printer import format_function
from adcompiler.ir.types import Buffered


class MalformedIR(AssertionError):
    """The IR breaks one of its invariants."""


def verify(function: Function) -> Function:
    """Return `function` if each value is defined once, before its uses, and all regions fit."""
    try:
        _check_region(function.body, set(), set())
    except MalformedIR as fault:
        raise MalformedIR(f"{fault}\n{format_function(function)}") from None
    return function


def _check_region(region: Region, visible: set[Value], seen: set[Value]) -> None:
    local: list[Value] = []

    def define(values: Iterable[Value]) -> None:
        for value in values:
            if value in seen:
                raise MalformedIR(f"{value} is defined twice")
            seen.add(value)
            visible.add(value)
            local.append(value)

    def use(items: Iterable[Operand]) -> None:
        for value in values_in(items):
            if value not in visible:
                raise MalformedIR(f"{value} is used where it is not defined")

    define(region.params)
    for op in region.ops:
        use(operands(op))
        _check_shape(op)
        for inner in regions(op):
            _check_region(inner, visible, seen)
        define(op.results)
    use(region.yields)
    visible.difference_update(local)


def _check_shape(op: Op) -> None:
    match op:
        case Call():
            if len(op.results) > 1 and not op.unpack:
                raise MalformedIR("a call has several results and does not unpack")
        case If():
            _check_flow(op.then.yields, op.results)
            _check_flow(op.orelse.yields, op.results)
        case Loop():
            for sources in (op.inits, op.body.yields, op.results):
                _check_flow(sources, op.carried)
            if op.guard is None and op.source is None:
                raise MalformedIR("a loop has neither a source nor a guard")
            if op.guard is not None and not 0 <= op.guard < len(op.inits):
                raise MalformedIR("a loop's guard is not one of its carried values")
        case _:
            if any(region.yields for region in regions(op)):
                raise MalformedIR("a region of a try yields values")


def _check_flow(sources: Iterable[Operand], targets: list[Value]) -> None:
    sources = list(sources)
    if len(sources) != len(targets):
        raise MalformedIR(f"{len(sources)} values flow into {len(targets)}")
    for source, target in zip(sources, targets, strict=True):
        given, wanted = source.type, target.type
        if given is None or wanted is None:
            continue
        if given.ndim != wanted.ndim or isinstance(given, Buffered) != isinstance(wanted, Buffered):
            raise MalformedIR(f"a value of type {given} flows into one of type {wanted}")
