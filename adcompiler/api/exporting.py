"""`export`: a derivative as a module that needs no adcompiler."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from adcompiler.api.conventions import (
    Argnums,
    checked_argnums,
    options_for,
    positions_in,
    undecorated,
)
from adcompiler.api.inspection import check_call
from adcompiler.driver import entry
from adcompiler.driver.description import check_has_source
from adcompiler.errors import UnsupportedError
from adcompiler.ir.nodes import Declined
from adcompiler.locations import is_ours
from adcompiler.tracebacks import tidied

DERIVATIVES = ("grad", "jacobian", "hessian")


def export(
    f: Callable[..., Any],
    *args: Any,
    argnums: Argnums = 0,
    derivative: str = "grad",
    kwargs: dict[str, Any] | None = None,
) -> str:
    """The text of a module that differentiates `f`, and imports neither adcompiler nor `f`.

    It defines `grad` and `value_and_grad`, or for "jacobian" and "hessian" the function of that
    name, with the parameters of `f`. They take arguments with the types, ranks and structures of
    `args`, and arrays of any lengths. Constants that `f` reads from outside are written into it.
    A line that needs the tape raises `UnsupportedError`. Exporting has none of the effects
    of `f`.
    """
    from adcompiler.driver.exported_modules import exported_module  # slow to import

    try:
        options_for(f, None, None, None)
        if derivative not in DERIVATIVES:
            choices = ", ".join(map(repr, DERIVATIVES))
            raise ValueError(f"derivative is {derivative!r}; use one of {choices}")
        check_call(f, args, kwargs or {})
        check_has_source(function := undecorated(f))
        positions = positions_in(args, numbers := checked_argnums(argnums))
        if not 0 < len(positions) == len(set(positions)):
            raise ValueError(f"argnums is {argnums!r}; name each differentiated argument once")
        chosen = tuple(positions) if isinstance(numbers, tuple) else positions[0]
        try:
            return exported_module(function, args, kwargs or {}, chosen, derivative)
        except Declined as failure:
            raise _refusal(function, failure) from None
    except BaseException as error:
        tidied(error)
        raise


def _refusal(function: Any, failure: Declined) -> UnsupportedError:
    home = entry.location_of(function)
    place = failure.at.location if failure.at else home
    return UnsupportedError(
        f"{home.function} cannot be exported: {failure.reason}",
        "An exported module has no tape. Move that out of the function or write it with arrays,"
        " or else take the derivative with adcompiler itself.",
        [home] if is_ours(place.filename) or place == home else [place],
    )
