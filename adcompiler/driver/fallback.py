"""The one place where a failure of typed code, or of compiling it, becomes a slower path.

Expected failures are `Declined` while compiling, and `Abandoned` while running. Any other is the
user's own exception, which the slower path then raises at the user's line, or else a fault of ours.
Users get the slower path for a fault too, and tests get `Fault`.
"""

from __future__ import annotations

import traceback
from collections.abc import Callable, MutableMapping
from typing import Any, NamedTuple, TypeVar

from adcompiler.errors import ADError
from adcompiler.ir.nodes import Declined
from adcompiler.runtime.speculation import Abandoned
from adcompiler.tracebacks import LOCATIONS

T = TypeVar("T")
_ANYWHERE = (ADError, ArithmeticError, RecursionError, Warning)
_OF_BAD_OPERANDS = (ValueError, IndexError, TypeError)


class Fault(BaseException):
    """A defect of the compiler. It is no Exception, so that no fallback or user's code hides it."""

    strict = False  # tests set this


class OutOfMemory(Declined):
    """It says nothing of the code, so the next call tries again."""


def _with_room(run: Callable[[], T]) -> T:
    """CPython keeps frames in blocks of 16 kB, and maps and unmaps one whenever a call crosses the
    end of a block. This frame is so large that its block has room for all the calls below it.
    """
    return run()


_with_room.__code__ = _with_room.__code__.replace(co_stacksize=1 << 15)


def compiled(make: Callable[[], T]) -> T:
    """What some passes make. All that this raises is Declined."""
    try:
        return _with_room(make)
    except Declined:
        raise
    except MemoryError:
        raise OutOfMemory("there was too little memory to compile it") from None
    except Exception as error:
        if Fault.strict and not isinstance(error, RecursionError):
            raise Fault(repr(error)) from error
        raise Declined(f"compiling it failed with {error!r}") from None


def remembered(table: MutableMapping[Any, Any], key: Any, make: Callable[[], T]) -> T:
    """The same, but `make` runs once for each key, even if it is declined."""
    if key not in table:
        try:
            table.setdefault(key, compiled(make))
        except OutOfMemory:
            raise
        except Declined as reason:
            # Without its traceback, whose frames hold the arguments of this call.
            table[key] = Declined(reason.reason, reason.at)
    if isinstance(found := table[key], Declined):
        raise Declined(found.reason, found.at)
    made: T = found
    return made


class Stopped(NamedTuple):
    """Typed code did not finish, and had no effect. Unless it `gave_way`, something raised."""

    gave_way: bool


def attempted(run: Callable[..., T], *args: Any) -> T | Stopped:
    """What some typed code gives."""
    try:
        return run(*args)
    except (Declined, Abandoned):
        return Stopped(True)
    except MemoryError:
        raise  # a slower path needs more
    except Exception as error:
        if Fault.strict and not _may_be_users(error):
            raise Fault(repr(error)) from error
        return Stopped(False)


def _may_be_users(error: Exception) -> bool:
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    in_forward = any(
        LOCATIONS in f.f_globals and f.f_code.co_name.endswith("_forward") for f in frames
    )
    return isinstance(error, _ANYWHERE) or (in_forward and isinstance(error, _OF_BAD_OPERANDS))
