"""The parameters of the real package's functions, compiled ones included."""

import ast
import inspect
import re
from inspect import Parameter

import cupy
import numpy as np


def _from_docstring(function):
    """Cython puts a method's signature first, with C types before the names."""
    head = re.match(r"[\w.]+\((.*)\)( -> .*)?\n", (function.__doc__ or "") + "\n")
    if not head:
        return None
    untyped = re.sub(r"(^|, )[\w.]+ (?=\w)", r"\1", head[1])
    given = ast.parse(f"def _({untyped}): ...").body[0]
    for argument in ast.walk(given):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    exec(ast.unparse(given), scope := {"numpy": np})
    return inspect.signature(scope["_"])


def signature_of(function):
    """None if the package does not tell."""
    if isinstance(function, cupy.ufunc):
        operands = [Parameter(f"x{k}", Parameter.POSITIONAL_ONLY) for k in range(function.nin)]
        options = [Parameter(n, Parameter.KEYWORD_ONLY, default=None) for n in ("dtype", "casting")]
        out = Parameter("out", Parameter.POSITIONAL_OR_KEYWORD, default=None)
        return inspect.Signature([*operands, out, *options])
    try:
        signature = inspect.signature(function)
    except ValueError:
        signature = _from_docstring(function)
    if signature and isinstance(getattr(function, "__self__", None), cupy.ufunc):
        rest = [p for p in signature.parameters.values() if p.name != "self"]
        return signature.replace(parameters=rest)
    return signature
