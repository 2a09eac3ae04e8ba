"""`pullback`."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

from adcompiler.api.conventions import (
    Argnums,
    checked_argnums,
    options_for,
    positions_in,
    split_aux,
    undecorated,
)
from adcompiler.api.nesting import inner_form_of, outermost
from adcompiler.api.seeds import float_leaves, holding_floats, paired
from adcompiler.driver.edge_calls import Linearisation
from adcompiler.driver.tape_calls import at_run_time
from adcompiler.structures import trees
from adcompiler.structures.arguments import Arguments
from adcompiler.tape.core import Tape
from adcompiler.tape.reach import reaches_active
from adcompiler.tape.recording import Inner


def pullback(
    f: Callable[..., Any],
    *args: Any,
    argnums: Argnums | None = None,
    has_aux: bool = False,
    kwargs: dict[str, Any] | None = None,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> tuple[Any, ...]:
    """Call `f`, and return `(y, back)`, or with `has_aux`, `(y, back, aux)`.

    `back(dy)` takes one cotangent with the structure of `y`, and returns a tuple with an entry
    for each argument: None for those that are not differentiated. By default, all that hold
    floats are.
    """
    settings = {
        "has_aux": has_aux,
        "kwargs": kwargs,
        "backend": backend,
        "mutation": mutation,
        "memory": memory,
    }
    found: tuple[Any, ...] = outermost(_pullback, f, *args, argnums=argnums, **settings)
    return found


@inner_form_of(pullback)
def _pullback(
    tape: Tape | None,
    /,
    f: Callable[..., Any],
    *args: Any,
    argnums: Argnums | None = None,
    has_aux: bool = False,
    kwargs: dict[str, Any] | None = None,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> tuple[Any, ...]:
    options = options_for(f, backend, mutation, memory)
    argnums = holding_floats(args) if argnums is None else argnums
    arguments = Arguments(args, positions_in(args, checked_argnums(argnums)))
    call = undecorated(f), arguments, kwargs or {}, options
    run = Linearisation(tape, call, functools.partial(floats_in_result, has_aux))
    y, *aux = split_aux(run.result) if has_aux else (run.result,)
    back = Back(run, y)
    y, *aux = (y, *aux) if tape else map(arguments.outside, (y, *aux))
    return y, back, *aux


def floats_in_result(has_aux: bool, result: Any) -> list[Any]:
    return float_leaves(split_aux(result)[0] if has_aux else result)


class Back:
    """The function that `pullback` returns."""

    def __init__(self, run: Linearisation, y: Any) -> None:
        # The structure is copied, since the caller may change the result.
        self._run, self._like = run, trees.rebuild(y, lambda leaf: leaf)
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"<adcompiler back of {self._run.run.where().function}>"

    def __call__(self, *cotangent: Any) -> tuple[Any, ...]:
        found: tuple[Any, ...] = outermost(_back, self, *cotangent)
        return found


def _back(tape: Tape | None, back: Back, *cotangent: Any) -> tuple[Any, ...]:
    if len(cotangent) != 1:
        raise TypeError(
            f"back takes one cotangent with the structure of y, and was given {len(cotangent)}."
            " Write back(dy), not back(*dy)."
        )
    pairs = list(paired(tape, back._like, cotangent[0], "cotangent", "y"))
    positions, seeds = [pair.position for pair in pairs], [pair.part for pair in pairs]
    with back._lock:
        cotangents = back._run.pull(tape, seeds, positions)
    arguments = back._run.arguments
    return tuple(
        arguments.gradient(at, cotangents, bool(tape)) if at in arguments.shapes else None
        for at in range(len(arguments.args))
    )


@at_run_time(Back.__call__)
def _back_on_tape(tape: Tape, back: Back, *cotangent: Any) -> tuple[Any, ...]:
    is_constant = not isinstance(back._run.run, Inner) and not reaches_active(tape, cotangent)
    return _back(None if is_constant else tape, back, *cotangent)
