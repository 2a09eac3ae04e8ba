"""What untouched calls do in code that runs again, so that no effect is repeated.

In a checkpoint, a call that only computes is made again. One that prints, logs or reads a clock is
made once, and its result is kept. One that writes to a file is refused. After any other, the
checkpoint is not run again at all, and keeps its intermediates.

In the copy of a solver's callback, a call is refused if silencing it is not enough.
"""

from __future__ import annotations

import contextlib
import copy
import inspect
import warnings
from collections.abc import Callable, Container, Iterator
from types import FunctionType, MethodType
from typing import Any

from adcompiler.errors import ADError, UnsupportedError
from adcompiler.runtime import blocks, frames
from adcompiler.runtime.edges import NOTED
from adcompiler.runtime.frames import as_user
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.signatures import bind
from adcompiler.tape.call_effects import Untouched, is_loud
from adcompiler.tape.contents import Held
from adcompiler.tape.core import Tape, handles
from adcompiler.tape.heap import Heap, package_of
from adcompiler.tape.libraries import is_installed, is_users, module_of
from adcompiler.tape.once import Effects
from adcompiler.tape.rewinding import Blocks

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Diverged(BaseException):
    """A replay does something else than the first run did. No `except Exception` may stop it."""


class Journal:
    """The records of a tape's checkpoints. A replay reads them from `position` on."""

    def __init__(self, records: list[Any], position: int | None = None) -> None:
        self.records, self.is_replay, self.position = records, position is not None, position or 0
        self.outside: list[Container[int]] = []  # for each open checkpoint, what is older than it
        # Counts, which a checkpoint compares before and after its body.
        self.calls = self.unrepeatable = self.inexact = 0
        # What the last checkpoints kept, of which the next one shares the unchanged parts.
        self.held: list[Held] = []
        self.blocks: Blocks = {}
        self.respites: dict[Any, int] = {}  # how many more times each body is to run plainly

    def write(self, key: Any, value: Any) -> None:
        self.records.append((key, value))
        self.position += 1

    def amend(self, position: int, value: Any) -> None:
        """Fill in a record that had to come before those of the calls that decide it."""
        self.records[position] = self.records[position][0], value

    def read(self, key: Any) -> Any:
        if self.position == len(self.records) or self.records[self.position][0] != key:
            raise Diverged
        self.position += 1
        return self.records[self.position - 1][1]

    @contextlib.contextmanager
    def opened(self, older: Container[int]) -> Iterator[None]:
        """Run a checkpoint, before which the objects with these identities were made."""
        self.outside.append(older)
        try:
            yield
        finally:
            self.outside.pop()

    def give_up(self) -> None:
        if self.is_replay:
            raise Diverged
        self.unrepeatable += 1


def open_journal(tape: Tape) -> Journal | None:
    """The tape's journal, while a checkpoint is running."""
    journal: Journal | None = vars(tape).get("journal")
    return journal if journal and journal.outside else None


def run(tape: Tape, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Make an untouched call."""
    if tape.owed.pending and (outcome := tape.owed.take(function, args)):
        return outcome.repeated()
    if (shared := vars(tape).get("shared")) is not None:
        return _run_unseen(tape, shared, function, args, kwargs)
    journal, watch = open_journal(tape), NOTED.watch
    if journal is None and watch and watch.shared is not None:
        return _run_followed(tape, watch.shared, function, args, kwargs)
    if journal is None:
        return _made(function, args, kwargs)
    journal.calls += 1
    call = Untouched.of(function, args, kwargs)
    if not is_users(call.module):
        if call.speaks():
            return _once(journal, call.name, function, args, kwargs)
        if call.sends(journal.outside[-1]):
            raise UnsupportedError(
                f"{dotted_name(function)} has an effect that a checkpoint could not replay",
                "Move it out of the checkpointed code, which runs again in the pullback.",
            )
        if call.is_harmless():
            return as_user(function, args, kwargs)
    if call.is_unseeded() or call.is_foreign():
        journal.give_up()
    elif is_loud(Heap((function, *args, *kwargs.values())), journal.outside[-1]):
        if follow := _follower(tape, function):
            return follow(*args, **kwargs)
        journal.give_up()
    return _made(function, args, kwargs)


def _made(function: Any, args: Args, kwargs: Kwargs) -> Any:
    """A probe has the outcome of the first run for a call that must not be repeated."""
    if (watch := NOTED.watch) is None:
        return as_user(function, args, kwargs)
    return watch.made(function, args, kwargs, lambda: as_user(function, args, kwargs))


def run_for_typed(tape: Tape, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Make a call for typed code, which may have given it a differentiated value to show."""
    tape.printed = tape.printed or bool(args)
    if function is frames.warn:
        return tape.call(warnings.warn, *args, **kwargs)
    return run(tape, function, args, kwargs)


def take_over(tape: Tape, effects: Effects) -> None:
    """Typed code has been abandoned. The tape repeats none of the effects that it had."""
    tape.owed.add(effects)
    if effects.made and (journal := open_journal(tape)):
        journal.give_up()


def after(effects: Effects, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call that typed code has begun."""
    return function(*args, **kwargs)


@handles(after)
def _after(tape: Tape, effects: Effects, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    take_over(tape, effects)
    return tape.call(function, *args, **kwargs)


@contextlib.contextmanager
def unseen(tape: Tape, shared: Container[int]) -> Iterator[None]:
    """Follow a call of a callback's copy, which shares the objects with these identities."""
    before = vars(tape).get("shared")
    was_ordinary, tape.is_ordinary = tape.is_ordinary, False
    vars(tape)["shared"] = shared if before is None else before
    try:
        yield
    finally:
        vars(tape)["shared"] = before
        tape.is_ordinary = was_ordinary and not (tape.frozen or "journal" in vars(tape))


def _run_unseen(
    tape: Tape, shared: Container[int], function: Any, args: Args, kwargs: Kwargs
) -> Any:
    call = Untouched.of(function, args, kwargs)
    if (own := _followed(tape, shared, function)) is not function:
        return own(*args, **kwargs)
    is_python = type(getattr(function, "__func__", function)) is FunctionType
    if is_python and is_users(call.module):  # its name says nothing, but it may be a channel's
        call = call._replace(module=type(call.given[0]).__module__ if call.given else "", name="")
    if call.leaves_a_trace(shared):
        raise UnsupportedError(
            f"a solver's callback calls {dotted_name(function)}, whose effect would be repeated,"
            " since the derivative calls the callback again",
            "Collect what is needed in a list or a counter, and do this after the solver returns.",
        )
    return _run_followed(tape, shared, function, args, kwargs)


def _run_followed(
    tape: Tape, shared: Container[int], function: Any, args: Args, kwargs: Kwargs
) -> Any:
    """Make a call in which each effect of the user's own code is seen."""
    if package_of(module_of(function)) == "scipy":  # it may be a solver
        args = tuple(_followed(tape, shared, arg) for arg in args)
    if (own := _followed(tape, shared, function)) is not function:
        return own(*args, **kwargs)
    return _made(function, args, kwargs)


def _followed(tape: Tape, shared: Container[int], f: Any) -> Any:
    is_own = callable(f) and not (inspect.isclass(f) or is_installed(f) or is_installed(type(f)))
    follow = _follower(tape, f) if is_own else None
    return follow if follow and is_loud(Heap([f]), shared) else f


def _once(journal: Journal, name: str, function: Any, args: Args, kwargs: Kwargs) -> Any:
    if journal.is_replay:
        return copy.deepcopy(journal.read(name))
    try:
        result = _made(function, args, kwargs)
    except BaseException:
        journal.give_up()
        raise
    if package_of(type(result).__module__) in ("builtins", "datetime", "logging", "numpy", "time"):
        try:
            journal.write(name, copy.deepcopy(result))
            return result
        except TypeError:  # it holds something that cannot be copied
            pass
    journal.give_up()
    return result


def _follower(tape: Tape, function: Any) -> Callable[..., Any] | None:
    """What runs the user's function with derivatives ignored, so that each of its calls is seen."""
    first: Args = ()
    if type(function) is MethodType:
        function, first = function.__func__, (function.__self__,)
    elif type(function) is not FunctionType and not inspect.isclass(function):
        function, first = type(function).__call__, (function,)
    if type(function) is not FunctionType or not is_users(module_of(function)):
        return None
    if inspect.isgeneratorfunction(function):
        return None
    try:
        transformed = tape.compiler.transformed(function)
    except ADError:
        return None

    def follow(*args: Any, **kwargs: Any) -> Any:
        tape.call(blocks.begin, blocks.ignore_derivatives(), False)
        try:
            return transformed(tape, function, *bind(function, (*first, *args), kwargs))
        finally:
            tape.call(blocks.end)

    return follow
