"""What the compiler made: `source`, `cache_info` and `clear_cache`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from adcompiler.api.conventions import (
    Argnums,
    checked_argnums,
    options_for,
    positions_in,
    undecorated,
)
from adcompiler.driver import entry
from adcompiler.driver.cache import COUNTS, CacheInfo
from adcompiler.driver.description import Source, describe
from adcompiler.runtime.annotations import signature_of
from adcompiler.runtime.naming import dotted_name
from adcompiler.structures.arguments import Arguments
from adcompiler.tracebacks import tidied


def source(
    f: Callable[..., Any],
    *args: Any,
    argnums: Argnums = 0,
    kwargs: dict[str, Any] | None = None,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> Source:
    """The code that is generated for `f`, given arguments of these types. `f` is not run."""
    try:
        options = options_for(f, backend, mutation, memory)
        check_call(f, args, kwargs or {})
        arguments = Arguments(args, positions_in(args, checked_argnums(argnums)))
        return describe(undecorated(f), arguments, kwargs or {}, options)
    except BaseException as error:
        tidied(error)
        raise


def check_call(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if mismatch := call_mismatch(f, args, kwargs):
        raise TypeError(f"{mismatch}. Pass the arguments of a call, with keywords as kwargs=.")


def call_mismatch(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    """Why `f` cannot be called with these arguments, if its signature tells."""
    try:
        signature = signature_of(undecorated(f), follow_wrapped=False)
    except (TypeError, ValueError):
        return None
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        return f"the arguments do not fit {dotted_name(f)}: {error}"
    return None


def cache_info() -> CacheInfo:
    """How often this process has generated code, reused it in memory, and read it from disk."""
    return dataclasses.replace(COUNTS)


def clear_cache() -> None:
    """Empty the caches in memory and on disk. The totals of `cache_info` keep counting."""
    entry.clear_caches()
