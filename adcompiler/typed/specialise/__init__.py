"""Partial evaluation: untyped IR and arguments in, typed IR and its guard out.

Calls are inlined, containers and objects are taken apart, and what is left are operations on
numbers and arrays. Such code changes only its own arrays and has each effect once, so it can be
abandoned and run again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Declined, Function, Origin, Region, Value, walk
from adcompiler.ir.simplify import simplify
from adcompiler.ir.types import Array
from adcompiler.runtime.speculation import leave_to_tape
from adcompiler.typed import loans
from adcompiler.typed.preconditions import checked

# Most of these are imported for the handlers that they register.
from adcompiler.typed.specialise import (  # noqa: F401
    columns,
    early_calls,
    effect_calls,
    joins,
    members,
    operator_calls,
    primitives,
    records,
)
from adcompiler.typed.specialise.calls import Specialiser
from adcompiler.typed.specialise.item_layouts import joined, leaves, origins
from adcompiler.typed.specialise.outside import World
from adcompiler.typed.specialise.outside_tables import check_unchanged
from adcompiler.typed.specialise.results import Results
from adcompiler.typed.specialise.state import Plan
from adcompiler.typed.specialise.values import (
    Abstract,
    Family,
    Group,
    Grows,
    Held,
    Local,
    Outside,
    Shared,
)

Evaluate = Callable[[Specialiser], Abstract]


@dataclass
class Typed:
    """A function from the guard's inputs to the outputs of `results`."""

    function: Function
    results: Results
    active: list[Value]
    value: Value | None  # the result, or its first part: what a gradient is taken of
    catches: bool = False  # whether the user's code has a handler for what it may raise
    moving: Sequence[Value] = ()  # the inputs that are not active, and have a tangent

    @functools.cached_property
    def left_to_tape(self) -> list[Declined]:
        """Why each branch that abandons the code does."""
        exits = (
            op for op in walk(self.function.body.ops) if getattr(op, "function", 0) is leave_to_tape
        )
        return [Declined(op.args[0].value, op.at) for op in exits]  # type: ignore[union-attr]


def specialise_call(
    world: World,
    name: str,
    at: Origin,
    roots: tuple[Any, ...],
    failures: list[Declined] | None = None,
) -> Typed:
    """Specialise `function(*args, **kwargs)`, given as `roots`.

    Raises Declined at the first line that cannot be typed; or, given `failures`, collects all such.
    """
    args, kwargs, function = (world.enter(f"roots[{i}]", roots[i]) for i in (1, 2, 0))

    def evaluate(s: Specialiser) -> Abstract:
        return s.invoke(function, list(args.items), s.entries(kwargs))

    return _planned(world, name, at, evaluate, failures)


def specialise_loop(world: World, loop: Function, roots: tuple[Any, ...]) -> Typed:
    """Specialise a loop that the general transform set apart, for the operands `roots`."""
    args = [world.enter(f"roots[{i}]", root) for i, root in enumerate(roots)]

    def evaluate(s: Specialiser) -> Abstract:
        return Group(tuple, tuple(s.evaluate(loop.body, args, {})))

    return _planned(world, loop.name, loop.at, evaluate, None)


def _planned(
    world: World, name: str, at: Origin, evaluate: Evaluate, failures: list[Declined] | None
) -> Typed:
    """Start again each time that a list turns out to need another form.

    If references do not serve, it does without. If columns do not, it takes every list apart.
    """
    plan, first = Plan(), None
    while True:
        s, tails = Specialiser(at, world), len(plan.tails)
        s.plan, s.failures = plan, None if failures is None else []
        try:
            return _specialise(s, name, evaluate)
        except RecursionError:
            raise Declined("the code is nested too deeply to be inlined") from None
        except Declined as failure:
            if not (_learn(plan, failure) or len(plan.tails) > tails):
                if failures == []:
                    failures += s.failures or ()
                first = first or failure
                if plan.may_box and (plan.has_boxed or isinstance(failure, Shared)):
                    plan = Plan(may_box=False)
                elif plan.may_roll and plan.has_rolled:
                    plan = Plan(may_roll=False)
                else:
                    raise first from None
        world.sizes.clear()


def _learn(plan: Plan, failure: Declined) -> bool:
    """Whether the plan has something new."""
    if isinstance(failure, loans.Written):
        plan.has_boxed = True
        return any([_learn(plan, Grows(failure.reason, x.sites, [x])) for x in failure.columns])
    if not isinstance(failure, Grows) or not plan.may_roll:
        return False
    if isinstance(failure, Shared) or any(isinstance(site, Held) for site in failure.sites):
        return _box(plan, origins(failure.sites))
    try:
        layout = joined([*map(plan.columns.get, failure.sites), *failure.items])
    except Declined as clash:
        return isinstance(clash, Shared) and _learn(plan, clash)
    before = dict(plan.columns)
    plan.columns.update(dict.fromkeys(failure.sites, layout))
    return plan.columns != before


def _box(plan: Plan, sites: frozenset[Any]) -> bool:
    """Make one family of `sites`, if they are none yet. All layouts are then learned anew."""
    families = {plan.boxed.get(site) for site in sites}
    if not (plan.may_box and sites) or (len(families) == 1 and None not in families):
        return False
    sites = sites.union(*(family.sites for family in families if family))
    plan.boxed.update(dict.fromkeys(sites, Family(sites)))
    plan.columns, plan.pools, plan.has_boxed = {}, {}, True
    return True


def _specialise(s: Specialiser, name: str, evaluate: Evaluate) -> Typed:
    world, at = s.world, s.at
    for owner in s.plan.tails:
        world.is_changed, s.tails[owner] = True, s.new_list(())
        columns.note_made(s, s.tails[owner], owner)
    for key in s.plan.pools:
        s.pools[key] = s.new_list(())
        columns.note_made(s, s.pools[key], key)
    result = evaluate(s)
    if s.failures:
        raise s.failures[0]
    check_unchanged(s)
    if isinstance(result, Outside) and isinstance(result.actual, (list, tuple)):
        raise Declined("the result is a sequence that was made before the call")
    results = Results(s, result)
    body = Region(list(world.inputs), [*s.head.ops, *s.region.ops], [*results.outputs])
    lists_leave = any(isinstance(kind, Array) for c in results.columns for kind, _ in leaves(c))
    function = simplify(loans.checked(Function(name, body, at)))
    function = checked(
        function, world.active, world.reads_early, lists_leave, np.ndarray in world.copied
    )
    is_known = isinstance(result, (Group, Local)) and not columns.is_columns(s, result)
    parts = s.elements(result) if is_known else None
    first = parts[0] if parts else result
    # Simplifying may have replaced the output, so it is found by its position.
    position = results.outputs.index(first) if first in results.outputs else None
    value = None if position is None else function.body.yields[position]
    value = value if isinstance(value, Value) else None
    return Typed(function, results, world.active, value, s.catches)
