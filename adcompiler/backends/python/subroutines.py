"""Takes a forward function or a pullback, and gives the user's helpers functions of their own.

Typed code has inlined every call. Where the steps of several calls of one helper are the same but
for their operands, they become one function again. A helper on numbers alone stays inlined, since
a call would cost as much as it does.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from adcompiler.backends.python.idioms import renamed
from adcompiler.backends.python.spelling import is_name
from adcompiler.ir.nodes import (
    Call,
    Const,
    Function,
    Op,
    Operand,
    Origin,
    Pack,
    Region,
    Value,
    calls,
    definitions,
    free_values,
    map_regions,
    operand_key,
    operands,
    regions,
    uses,
    values_in,
    walk,
)
from adcompiler.ir.types import Array
from adcompiler.ops import effects
from adcompiler.ops.effects import KernelCall

Helper = tuple[str, str]  # a file, and a function in it
Run = list[Op]
_FEWEST_STEPS = 4
_PASS = re.compile(r"(?:_careful)?_[a-z]+(?:_\d+)?$")


def with_subroutines(function: Function, taken: set[str]) -> list[Function]:
    """The function, and then its subroutines. Their names are new, and are added to `taken`."""
    runs = collections.defaultdict[Helper, list[Run]](list)
    bodies = [(function.body, _helper_of(function))]
    bodies += ((body, _helper_of(op)) for op in walk(function.body.ops) for body in regions(op))
    for body, around in bodies:
        for run in _runs(body.ops, {around, _helper_of(function)}):
            runs[_helper_of(run[0])].append(run)
    if all(len(own) < 2 for own in runs.values()):
        return [function]
    counts = collections.Counter([*uses(function.body.ops), *values_in(function.body.yields)])
    made: list[Function] = []
    replaced: dict[Op, Op | None] = {}
    for (_, name), own in runs.items():
        # A helper that calls another comes in pieces, and only the inner one is taken out.
        if len(own) < 2 or len({run[0].at.statement for run in own}) > 1:
            continue
        alike = collections.defaultdict[Any, list[Run]](list)
        for run in own:
            if len([*walk(run)]) >= _FEWEST_STEPS and _is_free(run, replaced):
                alike[_structure(run)].append(run)
        group = max(alike.values(), key=len, default=[])
        if len(group) > 1 and any(isinstance(v.type, Array) for v in _results(calls(group[0]))):
            stem = name + _PASS.findall(function.name)[0]
            while stem in taken:
                stem = f"_{stem}"
            taken.add(stem)
            made.append(_outlined(stem, group, counts, replaced))

    def visit(region: Region) -> Region:
        ops = (replaced[op] if op in replaced else map_regions(op, visit) for op in region.ops)
        return Region(region.params, [*filter(None, ops)], region.yields)

    return [replace(function, body=visit(function.body)), *made] if made else [function]


def _helper_of(part: Op | Function) -> Helper:
    return part.at.location.filename, part.at.location.function


def _runs(ops: list[Op], around: set[Helper]) -> Iterator[Run]:
    """The steps of each call of a helper. The next call starts where the first step comes again."""
    run: Run = []
    for op in (*ops, None):
        helper = op and _helper_of(op)
        if getattr(op, "function", None) in (list.append, list.pop):  # they belong to the region
            helper = None
        if run and (not op or helper != _helper_of(run[0]) or _begins_again(run, op)):
            while run and isinstance(run[-1], Call) and effects.is_shape_query(run[-1]):
                run.pop()
            yield from [run] * bool(run)
            run = []
        if op and helper and helper not in around and is_name(helper[1]):
            run.append(op)


def _begins_again(run: Run, op: Op) -> bool:
    first = run[0].at
    return op.at.location == first.location != run[-1].at.location and op.at.step != first.step


def _is_free(run: Run, replaced: dict[Op, Op | None]) -> bool:
    """Whether it neither holds nor lies in what has been taken out. A kernel stays in sight."""
    return not any(
        op in replaced or type(getattr(op, "function", 0)) is KernelCall for op in walk(run)
    )


def _results(run: Iterable[Op]) -> list[Value]:
    return [value for op in run for value in op.results]


def _structure(run: Run) -> tuple[Any, ...]:
    """What is equal for runs that differ only in the values that they take."""
    numbers: dict[Value, int] = collections.defaultdict(lambda: len(numbers))

    def key(item: Operand) -> Any:
        if isinstance(item, Pack):
            return item.kind, *map(key, item.items)
        return (numbers[item], item.type) if isinstance(item, Value) else operand_key(item)

    def of(op: Op) -> tuple[Any, ...]:
        details = (op.unpack, *op.kwargs) if isinstance(op, Call) else getattr(op, "guard", None)
        inner = ((*map(key, r.params), *map(of, r.ops), *map(key, r.yields)) for r in regions(op))
        place = type(op), op.at.location, op.at.ignored, details
        return place, (*map(key, operands(op)),), (*inner,), (*map(key, op.results),)

    return tuple(map(of, run))


def _outlined(
    name: str, group: list[Run], counts: collections.Counter[Value], replaced: dict[Op, Op | None]
) -> Function:
    """The subroutine gives each value that is needed after any of its calls."""
    used: list[set[int]] = []
    for run in group:
        inside = collections.Counter(uses(run))
        used.append({n for n, value in enumerate(_results(run)) if counts[value] > inside[value]})
    needed = sorted(set().union(*used))
    model = max(group, key=lambda run: sum(bool(value.name) for value in _results(run)))
    body = Region(free_values(model), model, [_results(model)[n] for n in needed])
    # Inside, a name needs no number to tell it from those of the other calls.
    plain = {
        value: Value(value.type, value.name and re.sub(r"_\d+$", "", value.name))
        for value in (*body.params, *definitions(model))
    }
    names = [plain[value].name or "value" for value in values_in(body.yields)]
    for run, own in zip(group, used, strict=True):
        pairs = zip(needed, names, strict=True)
        results = [_results(run)[n] if n in own else Value(name=f"_{word}") for n, word in pairs]
        place = run[0].at.location
        at = Origin(place, place.lineno, f"in {place.function}")
        callee, args = Const(KernelCall(name, ())), tuple(free_values(run))
        replaced.update(dict.fromkeys(walk(run)))
        replaced[run[0]] = Call(results, callee, args, {}, at, unpack=len(results) > 1)
    return Function(name, renamed(body, plain), model[0].at)
