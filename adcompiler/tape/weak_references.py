"""Weak references: their callbacks are recorded, and those to arrays are refused."""

from __future__ import annotations

import threading
import weakref
from typing import Any

from adcompiler.errors import ADError, UnsupportedError
from adcompiler.runtime.device import is_array
from adcompiler.tape import functions
from adcompiler.tape.core import Tape, handles, handles_each
from adcompiler.tape.iteration import members


@handles_each(weakref.ref, weakref.proxy)
def _refer_weakly(function: Any, tape: Tape, target: Any, callback: Any = None, /) -> Any:
    _check_mortal(target)
    return function(target, callback and _callback(tape, callback))


@handles(weakref.finalize.__init__)
def _finalize(tape: Tape, link: Any, target: Any, callback: Any, /, *args: Any, **kw: Any) -> None:
    _check_mortal(target)
    weakref.finalize.__init__(link, target, _callback(tape, callback), *args, **kw)


@handles_each(*members(weakref.WeakValueDictionary, "__len__ __iter__ keys values items"))
def _survey(function: Any, tape: Tape, table: Any) -> Any:
    """A lookup is left alone: a cache of arrays gives the same on a hit as on a miss."""
    for value in table.values():
        if is_array(value) and tape.find(value):
            _check_mortal(value)
    return functions.callee(tape, function)(table)


def _check_mortal(target: Any) -> None:
    if is_array(target):
        cause = "this uses a weak reference to an array, which the derivative may keep alive"
        raise UnsupportedError(cause, "Refer to an object that holds the array.")


def _callback(tape: Tape, function: Any) -> Any:
    """`function`, recorded if its object dies in this thread, while the tape is there."""
    link, thread = weakref.ref(tape), threading.get_ident()

    def call(*args: Any, **kwargs: Any) -> Any:
        if (tape := link()) is None or threading.get_ident() != thread:
            return function(*args, **kwargs)
        try:
            return tape.call(function, *args, **kwargs)
        except ADError as error:
            tape.note_raised(error)
            raise

    return call
