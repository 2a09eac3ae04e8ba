"""`jvp` and `jvp_rule`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from adcompiler.api.conventions import options_for, undecorated
from adcompiler.api.nesting import inner_form_of, outermost
from adcompiler.api.pullback import pullback
from adcompiler.api.seeds import float_leaves, moves, tangents_of, with_floats
from adcompiler.driver.edge_calls import Linearisation, Taken, taken
from adcompiler.driver.forward_mode import value_and_tangent
from adcompiler.driver.tape_calls import stream_call
from adcompiler.runtime.registry import register_forward
from adcompiler.structures import trees
from adcompiler.structures.arguments import Arguments, Guides
from adcompiler.structures.parameters import holds_floats
from adcompiler.tape.core import Tape
from adcompiler.tape.walks import Walk

F = TypeVar("F", bound=Callable[..., Any])


def jvp(
    f: Callable[..., Any],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    *,
    kwargs: dict[str, Any] | None = None,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> tuple[Any, Any]:
    """Call `f(*primals)`, and return `(y, dy)`, where `dy` is its derivative along `tangents`.

    Each tangent has the structure of its primal, with None for zero.
    """
    settings = {"kwargs": kwargs, "backend": backend, "mutation": mutation, "memory": memory}
    found: tuple[Any, Any] = outermost(_jvp, f, primals, tangents, **settings)
    return found


@inner_form_of(jvp)
def _jvp(
    tape: Tape | None,
    /,
    f: Callable[..., Any],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    *,
    kwargs: dict[str, Any] | None = None,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> tuple[Any, Any]:
    options = options_for(f, backend, mutation, memory)
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("jvp takes a tuple of arguments and one of tangents: jvp(f, (x,), (dx,))")
    if len(primals) != len(tangents):
        counts = f"{len(primals)} arguments and {len(tangents)} tangents"
        raise ValueError(f"jvp has {counts}. Give one for each, or None where it is zero.")
    arguments = _moving(tuple(primals), tangents)
    seeds = tangents_of(tape, arguments, tangents)
    call = undecorated(f), arguments, kwargs or {}, options
    if tape is not None:
        seeds = Walk(tape).copied(seeds)  # `f` may write to them
        run = Linearisation(tape, call, float_leaves)
        return run.result, with_floats(tape, run.result, run.push(tape, seeds))

    def take(given: Arguments) -> Taken[Any]:
        if typed := value_and_tangent(own := (call[0], given, *call[2:]), seeds):
            leaves = float_leaves(y := typed[0])
            moved = list(map(typed[1], leaves))
        else:
            stream = stream_call(own, seeds)
            leaves = float_leaves(y := stream.result)
            moved = stream.tangents(leaves)
        return y, leaves, list(map(Walk(None).like, moved, leaves))

    y, moved = taken(call, take, seeds)
    return arguments.outside(y), with_floats(None, y, moved)


def _moving(primals: tuple[Any, ...], tangents: Sequence[Any]) -> Arguments:
    """Beside arguments that hold floats, one of ints stays as it is where it has no tangent."""
    has_floats = list(map(holds_floats, primals))

    def takes(position: int, integer: Any, is_taken: bool, given: Sequence[Any]) -> bool:
        is_needed = has_floats[position] or (given[0] is not None and not any(has_floats))
        return (is_taken and is_needed) or moves(integer, is_taken, given[0])

    guides = Guides({i: [t] for i, t in enumerate(tangents) if t is not None}, takes)
    arguments = Arguments(primals, list(guides.trees), guides)
    if not (arguments.leaves or any(has_floats)):
        raise TypeError("no argument holds a float. Pass floats, or give an int a tangent.")
    return arguments


def jvp_rule(function: Callable[..., Any]) -> Callable[[F], F]:
    """Register the decorated function as the forward rule of `function`.

    It takes `(primals, tangents)` and the call's keywords, and returns `(y, dy)`. A function that
    has no `pullback_rule` gets the transpose of this one.
    """

    def decorate(rule: F) -> F:
        def transposed(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
            def back(dy: Any) -> Any:
                zeros = trees.map_floats(np.zeros_like, args)
                return pullback(lambda moved: rule(args, moved, **kwargs)[1], zeros)[1](dy)[0]

            return function(*args, **kwargs), back

        register_forward(function, rule, transposed)
        return rule

    return decorate
