"""Writes the source of a function that has none, if all it does is to pass its arguments on.

Libraries make such wrappers with `exec`, to give them a signature. The code is run on symbols,
which spell the call that it makes. The text is then believed only as any other is.
"""

from __future__ import annotations

import dis
import inspect
import re
from types import CellType, CodeType, FunctionType
from typing import Any

from adcompiler.runtime.signatures import parameter_names

_CALLS = re.compile("CALL(_KW|_FUNCTION_EX)?$")
_MOVES = re.compile(
    "RESUME|NOP|EXTENDED_ARG|COPY_FREE_VARS|PUSH_NULL|PRECALL|KW_NAMES|RETURN_VALUE"
    "|LOAD_(FAST|GLOBAL|DEREF|CONST|SMALL_INT|ATTR|METHOD)|BUILD_(TUPLE|LIST|MAP|CONST_KEY_MAP)"
    "|LIST_(APPEND|EXTEND|TO_TUPLE)|CALL_INTRINSIC_1|DICT_(MERGE|UPDATE)|MAP_ADD"
)
_STARS = "**"


class _Symbol:
    def __init__(self, text: str) -> None:
        self.__text = text

    def __repr__(self) -> str:
        return self.__text

    def __getattr__(self, name: str) -> _Symbol:
        return _Symbol(f"{self}.{name}")

    def __call__(self, /, *args: Any, **kwargs: Any) -> _Symbol:
        named = (repr(x) if name == _STARS else f"{name}={x!r}" for name, x in kwargs.items())
        return _Symbol(f"{self}({', '.join([*map(repr, args), *named])})")


def forwarding_text(code: CodeType) -> list[str] | None:
    """The lines of a file that defines such a function where `code` says that it is."""
    steps = [step.opname for step in dis.get_instructions(code)]
    others = [step for step in steps if not _MOVES.match(step)]
    if len(others) != 1 or not _CALLS.match(others[0]):
        return None
    names = list(parameter_names(code))
    keywords = names[code.co_argcount :][: code.co_kwonlyargcount]
    positional = names[: code.co_argcount]
    kwargs = {name: _Symbol(name) for name in keywords}
    if code.co_flags & inspect.CO_VARKEYWORDS:
        keywords.append(f"**{names.pop()}")
        kwargs[_STARS] = _Symbol(keywords[-1])
    star = [f"*{names.pop()}"] if code.co_flags & inspect.CO_VARARGS else []
    scope = {name: _Symbol(name) for name in code.co_names}
    cells = tuple(CellType(_Symbol(name)) for name in code.co_freevars)
    try:
        body = FunctionType(code, scope, None, None, cells)(
            *map(_Symbol, positional + star), **kwargs
        )
    except TypeError:  # it unpacks something else than its own arguments
        return None
    if code.co_posonlyargcount:
        positional.insert(code.co_posonlyargcount, "/")
    parameters = ", ".join(
        [*positional, *(star or ["*"] * bool(code.co_kwonlyargcount)), *keywords]
    )
    if code.co_name == "<lambda>":
        line = f"lambda {parameters}: {body!r}\n"
    else:
        line = f"def {code.co_name}({parameters}): return {body!r}\n"
    lines = [f"def outer({', '.join(code.co_freevars)}):\n", f" {line}"] if cells else [line]
    return ["\n"] * (code.co_firstlineno - len(lines)) + lines
