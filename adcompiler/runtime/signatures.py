"""Matches a call's arguments to a Python function's parameters, with Python's own errors."""

from __future__ import annotations

import inspect
from types import CodeType, FunctionType
from typing import Any

from adcompiler.runtime.by_code import per_code

_STARS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def parameter_names(code: CodeType) -> tuple[str, ...]:
    """Positional names, keyword-only names, and then those of `*args` and `**kwargs`."""
    count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags & _STARS).bit_count()
    return code.co_varnames[:count]


def bind(function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """The value of each parameter, in the order of `parameter_names`."""
    code = function.__code__
    simple = not (kwargs or code.co_kwonlyargcount or code.co_flags & _STARS)
    if simple and len(args) == code.co_argcount:
        return args
    return bind_with(code, function.__defaults__, function.__kwdefaults__, args, kwargs)


def bind_with(
    code: CodeType,
    defaults: tuple[Any, ...] | None,
    keyword_defaults: dict[str, Any] | None,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> tuple[Any, ...]:
    return tuple(echo_of(code, defaults, keyword_defaults)(*args, **kwargs))


def echo_of(
    code: CodeType, defaults: tuple[Any, ...] | None, keyword_defaults: dict[str, Any] | None
) -> FunctionType:
    """A function with these parameters, which returns their values."""
    echo = FunctionType(_echo(code), {}, None, defaults)
    echo.__kwdefaults__ = keyword_defaults
    return echo


def positional_count(code: CodeType) -> int:
    """How many positional arguments need no binding; -1 if any do."""
    return -1 if code.co_kwonlyargcount or code.co_flags & _STARS else code.co_argcount


@per_code
def _echo(code: CodeType) -> CodeType:
    """Code with the parameters of `code`, which returns them."""
    names = parameter_names(code)
    slots = "".join(f"p{position}, " for position in range(len(names)))
    template: CodeType = eval(f"lambda {slots}: ({slots})").__code__
    return template.replace(
        co_argcount=code.co_argcount,
        co_posonlyargcount=code.co_posonlyargcount,
        co_kwonlyargcount=code.co_kwonlyargcount,
        co_flags=template.co_flags | (code.co_flags & _STARS),
        co_varnames=names,
        co_name=code.co_name,
        co_qualname=code.co_qualname,
    )
