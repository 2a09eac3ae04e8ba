"""`jvp` and `jvp_rule`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from adcompiler.api.conventions import options_for, undecorated
from adcompiler.api.nesting import inner_form_of, outermost
from adcompiler.api.pullback import pullback
from adcompiler.api.seeds import float_leaves, holding_floats, tangents_of, with_floats
from adcompiler.compiler.directional import value_and_tangent
from adcompiler.compiler.taped import record_call, stream_call
from adcompiler.runtime import trees
from adcompiler.runtime.arguments import Arguments
from adcompiler.runtime.general.tape import Tape
from adcompiler.runtime.general.walks import Walk
from adcompiler.runtime.registry import register_forward

F = TypeVar("F", bound=Callable[..., Any])


def jvp(
    f: Callable[..., Any],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    *,
    kwargs: dict[str, Any] | None = None,
    backend: str | None = None,
    mutation: str | None = None,
) -> tuple[Any, Any]:
    """Call `f(*primals)`, and return `(y, dy)`, where `dy` is its derivative along `tangents`.

    Each tangent has the structure of its primal, with None for zero.
    """
    settings = {"kwargs": kwargs, "backend": backend, "mutation": mutation}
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
) -> tuple[Any, Any]:
    options = options_for(f, backend, mutation)
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("jvp takes a tuple of arguments and one of tangents: jvp(f, (x,), (dx,))")
    if len(primals) != len(tangents):
        counts = f"{len(primals)} arguments and {len(tangents)} tangents"
        raise ValueError(f"jvp has {counts}. Give one for each, or None where it is zero.")
    moving = [i for i in holding_floats(tuple(primals), "") if tangents[i] is not None]
    arguments = Arguments(tuple(primals), moving)
    seeds = tangents_of(tape, arguments, tangents)
    call = undecorated(f), arguments, kwargs or {}, options
    if tape is not None:
        seeds = Walk(tape).copied(seeds)  # `f` may write to them
        run = record_call(tape, call)
        leaves = float_leaves(y := run.result)
        moved = run.push_on(tape, run.nodes(leaves), seeds)
    elif typed := value_and_tangent(call, seeds):
        leaves = float_leaves(y := typed[0])
        moved = list(map(typed[1], leaves))
    else:
        stream = stream_call(call, seeds)
        leaves = float_leaves(y := stream.result)
        moved = stream.tangents(leaves)
    return y, with_floats(y, list(map(Walk(tape).like, moved, leaves)))


def jvp_rule(function: Callable[..., Any]) -> Callable[[F], F]:
    """Register the decorated function as the forward rule of `function`.

    It takes `(primals, tangents)` and the call's keywords, and returns `(y, dy)`. A function that
    has no `pullback_rule` gets the transpose of this one.
    """

    def decorate(rule: F) -> F:
        def transposed(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
            def back(dy: Any) -> Any:
                zeros = trees.tree_map(np.zeros_like, args)
                return pullback(lambda moved: rule(args, moved, **kwargs)[1], zeros)[1](dy)[0]

            return function(*args, **kwargs), back

        register_forward(function, rule, transposed)
        return rule

    return decorate
