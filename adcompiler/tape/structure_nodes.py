"""The nodes of whole structures: a rule's arguments, and its results."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from adcompiler.errors import MissingRuleError, UnsupportedError
from adcompiler.locations import Location
from adcompiler.runtime.device import is_array, namespace
from adcompiler.runtime.naming import dotted_name
from adcompiler.structures import memos, trees
from adcompiler.tape import arrays
from adcompiler.tape.core import Tape
from adcompiler.tape.memory import Node
from adcompiler.tape.reach import reaches_active
from adcompiler.tape.walks import OUTERMOST, Outermost, Walk

Where = Callable[[], list[Location]]
WORDS = {type(None), bool, int, str, type}


class Parts(NamedTuple):
    """The nodes of the active parts of the structure `like`, by key."""

    like: Any
    nodes: dict[Any, Node | Parts]


def nodes_of(tape: Tape, value: Any, function: Any, depth: int = 0) -> Node | Parts | None:
    """Where the cotangents of `value`'s leaves go, or None if none of them is active."""
    if trees.is_float_leaf(value):
        return tape.node(value)
    if type(value) in (list, tuple) and depth < _FLAT:
        each = enumerate([nodes_of(tape, item, function, depth + 1) for item in value])
        found = {position: node for position, node in each if node}
        return Parts(value, found) if found else None
    if type(value) in WORDS or not reaches_active(tape, [value]):
        return None
    parts = trees.children(value)
    if parts is None or depth > _DEEPEST:
        name = dotted_name(function)
        raise UnsupportedError(
            f"a differentiated value reaches {name} inside a {type(value).__name__}",
            "Pass the value itself, or in a tuple, list, dict or dataclass.",
        )
    nodes = {key: nodes_of(tape, item, function, depth + 1) for key, item in parts.items()}
    return Parts(value, {key: node for key, node in nodes.items() if node})


_FLAT = 3  # levels of lists, as in the rows of a matrix
_DEEPEST = 64  # beyond this, a structure is taken to contain itself


def leaves_of(target: Node | Parts | None) -> Iterator[Node]:
    if isinstance(target, Parts):
        for part in target.nodes.values():
            yield from leaves_of(part)
    elif target:
        yield target


def part_of(call: Callable[..., Any], d: Any, key: Any, like: Any) -> Any:
    """The part of a derivative at `key` in `like`. An array may stand for a list of its rows."""
    if is_array(d):
        return call(operator.getitem, d, key)
    return None if d is None else trees.child(d, key, like)


def matched(
    call: Callable[..., Any],
    target: Node | Parts,
    d: Any,
    what: Callable[[], str],
    where: Where,
    seen: dict[tuple[int, int], Any] | None = None,
) -> Iterator[tuple[Node, Any]]:
    """Each node with its part of what a rule gave for `what`.

    One cotangent for an object that is there twice is its total, as in a gradient.
    """
    if d is None:
        cause = f"the rule gives no cotangent for {what()}, which is being differentiated"
        raise MissingRuleError(cause, "Extend the rule, or use ad.stop_gradient.", where())
    if isinstance(target, Parts):
        seen, pair = {} if seen is None else seen, (id(target.like), id(d))
        if pair in seen and not isinstance(target.like, tuple):
            return
        seen[pair] = d
        # A gradient has no cached property, and reading one would compute it from cotangents.
        cached = memos.cached_properties(type(d)) if type(d) is type(target.like) else {}
        for key, node in target.nodes.items():
            if key in cached and key not in trees.attributes(d):
                continue
            try:
                part = part_of(call, d, key, target.like)
            except (LookupError, AttributeError, TypeError):
                part = None
            yield from matched(call, node, part, what, where, seen)
    elif np.shape(d) != np.shape(target.primal):
        shapes = f"{np.shape(d)} for {what()}, whose shape is {np.shape(target.primal)}"
        remedy = "Give each cotangent the shape of its argument."
        raise MissingRuleError(f"the rule gives a cotangent of shape {shapes}", remedy, where())
    else:
        yield target, call(namespace(d).asarray, d) if isinstance(d, (list, tuple)) else d


def tangent_of(walk: Walk, target: Node | Parts | None, value: Any, other: Any) -> Any:
    """The tangent of `value` in its structure, with `other(leaf)` for each leaf that has none."""
    if isinstance(target, Parts):
        items = (trees.children(value) or {}).items()
        parts = {key: tangent_of(walk, target.nodes.get(key), item, other) for key, item in items}
        return trees.assemble(value, parts)
    t = walk.peek(target)
    return trees.rebuild(value, other) if t is None else t


def _parts_like(call: Callable[..., Any], shape: Any, value: Any, seen: set[int]) -> Iterator[Any]:
    if shape is True:
        yield value
    elif isinstance(shape, tuple) or id(shape) not in seen:
        seen.add(id(shape))
        for key, part in (trees.children(shape) or {}).items():
            yield from _parts_like(call, part, part_of(call, value, key, shape), seen)


def zero_or_none(leaf: Any) -> Any:
    return OUTERMOST.like(None, leaf) if trees.is_float_leaf(leaf) else None


class Outputs:
    """Makes the float leaves of a rule's result active. `value` is the result to hand on.

    `made` has each leaf as the rule made it, and as it is handed on.
    """

    def __init__(self, tape: Tape, y: Any, copy: bool, inputs: list[Any]) -> None:
        self.nodes: list[Node] = []
        self.made: list[tuple[Any, Any]] = []
        self.value: Any
        if type(y) is np.ndarray and y.dtype.kind in "fc" and not (copy or tape.find(y)):
            self.nodes, self.made, self.value, self.shape = [tape.activate(y)], [(y, y)], y, True
            tape.hold(y)  # `back` may read the result
            return
        if type(y) is np.float64:
            self.value = -(-y)  # noqa: B002  (a new object, since `y` may be an argument)
            self.nodes, self.made, self.shape = [tape.activate(self.value)], [(y, self.value)], True
            return
        taken = set(map(id, trees.leaves(inputs)))

        def activate(own: Any) -> Any:
            arrays.check_plain(leaf := own)
            if not is_array(leaf):
                leaf = trees.fresh(leaf) if copy or id(leaf) in taken or tape.node(leaf) else leaf
            elif copy or tape.find(leaf):
                leaf = leaf.copy(order="K")
            else:
                tape.hold(leaf)  # `back` may read the result
            if trees.is_float_leaf(leaf):
                self.nodes.append(tape.activate(leaf))
                self.made.append((own, leaf))
            return leaf

        self.value = trees.rebuild(y, activate)
        self.shape = trees.rebuild(self.value, trees.is_float_leaf)

    def filled(self, leaves: Iterable[Any]) -> Any:
        """The result's structure, with `leaves` for its floats and None for all else."""
        rest = iter(leaves)
        return trees.rebuild(self.shape, lambda is_float: next(rest) if is_float else None)

    def paired(self, call: Callable[..., Any], dy: Any, where: Where) -> Iterator[Any]:
        """The part of `dy`, which has the result's structure, for each node. None is zero."""
        for node, d in zip(self.nodes, _parts_like(call, self.shape, dy, set()), strict=True):
            if d is not None and np.shape(d) != np.shape(node.primal):
                shapes = f"{np.shape(d)} is given for a value of shape {np.shape(node.primal)}"
                remedy = "Give it the structure and the shapes of the value."
                raise MissingRuleError(f"a derivative of shape {shapes}", remedy, where())
            yield d

    def take(self, walk: Outermost) -> Any:
        """The result's cotangent, with zeros for unused leaves; None if all are unused."""
        if self.shape is True:
            d = walk.take(node := self.nodes[0])
            return None if d is None else walk.beside(d, node.primal)
        taken = [walk.take(node) for node in self.nodes]
        if all(d is None for d in taken):
            return None
        pairs = zip(taken, self.nodes, strict=True)
        return self.filled(
            np.zeros_like(node.primal)[()] if d is None else walk.beside(d, node.primal)
            for d, node in pairs
        )
