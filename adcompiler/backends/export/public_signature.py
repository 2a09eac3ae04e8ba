"""Takes a function and the arguments of a call, and gives an exported function its parameters."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from inspect import Parameter
from typing import Any

import numpy as np

from adcompiler.backends.export.bundle import Bundle
from adcompiler.backends.export.prologue import Part, Prologue
from adcompiler.ir.nodes import Declined
from adcompiler.runtime import expectations as expect
from adcompiler.runtime.annotations import signature_of


class _Text(str):
    def __repr__(self) -> str:
        return self


def _is_plain(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, complex, str, bytes)


def _apart(value: Any) -> Any:
    """Arrays that are one object in the example need not be so in later calls."""
    if type(value) in (tuple, list) and len(value) < 100:
        return type(value)(map(_apart, value))
    if type(value) is dict and len(value) < 100:
        return {key: _apart(item) for key, item in value.items()}
    return value.view() if type(value) is np.ndarray else value


class Signature:
    """`args` and `kwargs` are the example with its plain defaults, and `given` has their parts.

    Another default is `...` in the exported function, and is compiled in unless it was passed.
    """

    def __init__(
        self, bundle: Bundle, function: Any, args: Any, kwargs: Any, names: Sequence[str]
    ) -> None:
        self.bundle, self.signature = bundle, signature_of(function)
        self.names, parameters = names, self.signature.parameters
        bundle.locals.update(parameters)
        bundle.names.update({name: ("builtins", name) for name in names})
        bound = self.signature.bind(*args, **kwargs)
        for name, parameter in parameters.items():
            if name not in bound.arguments and _is_plain(parameter.default):
                bound.arguments[name] = parameter.default
        self.passed = passed = bound.arguments
        self.left_out: list[str] = []
        positional, named, is_in_order = list[Part](), dict[Any, Part](), True
        for name, parameter in parameters.items():
            found = passed.get(name, ())
            if parameter.kind is Parameter.VAR_POSITIONAL:
                positional += (_item(name, *item) for item in enumerate(found))
            elif parameter.kind is Parameter.VAR_KEYWORD:
                named |= {key: _item(name, key, found[key]) for key in found}
            elif name not in passed:
                is_in_order = False
                self.left_out.append(name)
            elif parameter.kind is not Parameter.KEYWORD_ONLY and is_in_order:
                positional.append(Part(name, name, _apart(found)))
            elif parameter.kind is not Parameter.POSITIONAL_ONLY:
                named[name] = Part(name, name, _apart(found))
            else:
                self.left_out.append(name)
        self.given = dict(enumerate(positional)), named
        self.args = tuple(part.actual for part in positional)
        self.kwargs = {name: part.actual for name, part in named.items()}

    def checks(self, out: Prologue) -> list[str]:
        """The statements which check that a call has the example's arguments, and no others."""
        lines = [out.call(expect.expect_left_out, Part(x, x, None)) for x in self.left_out]
        for name, parameter in self.signature.parameters.items():
            part, found = Part(name, name, None), self.passed.get(name, ())
            if parameter.kind is Parameter.VAR_POSITIONAL:
                lines.append(out.call(expect.expect_items, part, tuple, len(found)))
            elif parameter.kind is Parameter.VAR_KEYWORD:
                lines.append(out.call(expect.expect_keys, part, [*found]))
        return lines

    def header(self, name: str) -> str:
        parameters = [
            parameter.replace(annotation=Parameter.empty, default=self._default(parameter))
            for parameter in self.signature.parameters.values()
        ]
        return f"def {name}{type(self.signature)(parameters)}:"

    def _default(self, parameter: Parameter) -> Any:
        if parameter.default is Parameter.empty:
            return Parameter.empty
        if _is_plain(parameter.default) and parameter.name not in self.left_out:
            return _Text(ast.unparse(self.bundle.constant(parameter.default)))
        return _Text("...")

    def call(self, name: str) -> str:
        """A call that hands on all the parameters."""
        if name in self.signature.parameters:
            raise Declined(f"a parameter is called {name}")
        forms: dict[Any, str] = {Parameter.VAR_POSITIONAL: "*{}", Parameter.VAR_KEYWORD: "**{}"}
        forms[Parameter.KEYWORD_ONLY] = "{0}={0}"
        parameters = self.signature.parameters.values()
        return f"{name}({', '.join(forms.get(p.kind, '{}').format(p.name) for p in parameters)})"


def _item(name: str, key: Any, actual: Any) -> Part:
    return Part(f"{name}[{key!r}]", f"{name}[{key!r}]", _apart(actual))
