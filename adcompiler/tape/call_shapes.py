"""Matches a call's arguments to a rule's parameters. That is worked out once for each shape."""

from __future__ import annotations

from typing import Any, NamedTuple

from adcompiler.runtime.registry import Composition, Pullback


class _Place(int):
    """The position of an argument, among the positional ones and then the keywords."""


class Shape(NamedTuple):
    """The rule's arguments with their defaults, and the parameters that the call itself fills."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    given: set[str]

    def filled(self, values: tuple[Any, ...]) -> tuple[list[Any], dict[str, Any]]:
        args = [values[x] if type(x) is _Place else x for x in self.args]
        if not self.kwargs:
            return args, {}
        return args, {k: values[x] if type(x) is _Place else x for k, x in self.kwargs.items()}


def shape_of(rule: Pullback | Composition, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Shape:
    """Raises the TypeError of a call that the rule does not take."""
    shapes, key = rule.shapes, (len(args), *kwargs)
    if (shape := shapes.get(key)) is None:
        places = map(_Place, range(len(args) + len(kwargs)))
        positional = [next(places) for _ in args]
        bound = rule.signature.bind(*positional, **dict(zip(kwargs, places, strict=True)))
        given = set(bound.arguments)
        bound.apply_defaults()
        shape = shapes[key] = Shape(bound.args, bound.kwargs, given)
    return shape
