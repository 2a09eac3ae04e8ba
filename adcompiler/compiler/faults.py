"""What a failure of the compiler itself means: that the call takes a slower path."""

from __future__ import annotations

from adcompiler.backends.spelling import Unspellable
from adcompiler.ir.nodes import Untyped


class Fault(BaseException):
    """A defect of the compiler. It is no Exception, so that no fallback or user's code hides it."""

    strict = False  # tests set this; otherwise the call just takes the general path


def as_untyped(error: Exception) -> Untyped:
    if isinstance(error, Untyped):
        return error
    if isinstance(error, Unspellable):
        return Untyped(f"the constant {error} cannot be written in source")
    if Fault.strict and not isinstance(error, RecursionError):
        raise Fault(repr(error)) from error
    return Untyped(f"compiling it as typed code failed with {error!r}")
