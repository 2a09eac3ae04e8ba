"""`vmap`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from time import perf_counter
from typing import Any

from adcompiler.api.batch_derivatives import at_once
from adcompiler.api.conventions import options_for, undecorated
from adcompiler.api.derivative import Derivative
from adcompiler.api.gradient import Gradient
from adcompiler.api.nesting import computes_nothing, outermost
from adcompiler.driver.options import Options
from adcompiler.driver.repaying import on_general_path
from adcompiler.driver.tape_calls import offered_call
from adcompiler.driver.undifferentiated import compiled_call, if_pure
from adcompiler.ir.nodes import Const
from adcompiler.runtime.threads import in_stretches
from adcompiler.structures import batches, trees
from adcompiler.tape.core import Tape, handles
from adcompiler.typed.specialise import calls

_FEWEST_CALLS = 5  # of a piece, so that all pieces share a kernel


class Mapped(Derivative):
    """The function that `vmap` returns."""

    def __init__(self, f: Any, in_axes: Any, out_axes: Any, options: Options) -> None:
        super().__init__("vmap", undecorated(f), 0, options)
        self.in_axes, self.out_axes = (
            _as_integers(in_axes, "in_axes"),
            _as_integers(out_axes, "out_axes"),
        )
        self.seconds = 1.0  # that one call has taken on one thread

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return outermost(_plainly, self, args, kwargs)


def _as_integers(axes: Any, name: str) -> Any:
    def integer(axis: Any) -> int | None:
        try:
            return None if axis is None else operator.index(axis)
        except TypeError:
            cause = f"{name} holds {axis!r}; give an int, None, or a structure of those"
            raise TypeError(cause) from None

    return trees.rebuild(axes, integer)


def _plainly(_: None, mapped: Mapped, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    from adcompiler.api.whole_batches import whole_batch  # slow to import

    f, options = mapped.function, mapped.options
    given, marks, count = batches.prepared(mapped.in_axes, args, kwargs)
    if not (found := whole_batch(f, options, given, marks, count)):
        with on_general_path(undecorated(f.function) if type(f) is Gradient else f):
            found = _in_pieces(mapped, given, marks, count) or (
                compiled_call(options, batches.over_rows, f, given, marks, count),
            )
    return batches.placed(found[0], mapped.out_axes)


def _in_pieces(mapped: Mapped, given: Any, marks: Any, count: int) -> tuple[Any] | None:
    """None unless every piece gives its batch."""
    f, options = mapped.function, mapped.options
    piece = at_once(operator.call, f, given, marks) or (
        lambda part, length: if_pure(options, batches.over_rows, f, part, marks, length)
    )

    def run(start: int, stop: int) -> Any:
        return piece(batches.taken(given, marks, slice(start, stop)), stop - start)

    started = perf_counter()
    found, threads = in_stretches(run, count, mapped.seconds, _FEWEST_CALLS, 1)
    mapped.seconds = (perf_counter() - started) * threads / count if all(found) else 0.0
    if not all(found):
        return None
    return found[0] if threads == 1 else (batches.stacked([part[0] for part in found], True),)


@handles(Mapped.__call__)
def _on_tape(tape: Tape, mapped: Mapped, /, *args: Any, **kwargs: Any) -> Any:
    f, options = mapped.function, tape.compiler.options  # type: ignore[attr-defined]
    given, marks, count = tape.call(batches.prepared, mapped.in_axes, args, kwargs)
    piece = at_once(tape.call, f, given, marks)
    found = piece and piece(given, count)
    batch = (
        found[0]
        if found
        else tape.call(offered_call, batches.over_rows, options, f, given, marks, count)
    )
    return tape.call(batches.placed, batch, mapped.out_axes)


def vmap(
    f: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    *,
    backend: str | None = None,
    memory: float | None = None,
) -> Callable[..., Any]:
    """A function that calls `f` on each slice of its arguments, in order, and stacks the results.

    `in_axes` is the axis to map, or a tuple with one for each argument. None shares an argument
    among the calls, and a structure of axes gives each leaf its own. Keyword arguments are mapped
    along their first axes. `out_axes` says in the same way where the new axis goes.
    """
    return Mapped(f, in_axes, out_axes, options_for(f, backend, None, memory))


computes_nothing(vmap)


def _as_typed(mapped: Mapped, /, *args: Any, **kwargs: Any) -> Any:
    return batches.looped(mapped.function, mapped.in_axes, mapped.out_axes, args, kwargs)


def _made_in_typed(f: Any, in_axes: Any = 0, out_axes: Any = 0, **_: Any) -> Any:
    return lambda *args, **kwargs: batches.looped(f, in_axes, out_axes, args, kwargs)


def _inlined(form: Any, s: calls.Specialiser, /, *args: Any, **kwargs: Any) -> Any:
    return s.inline(Const(form), [*args], kwargs)


calls.HANDLERS[Mapped.__call__] = functools.partial(_inlined, _as_typed)
calls.HANDLERS[vmap] = functools.partial(_inlined, _made_in_typed)
