"""Cotangents of whole structures: gathered from a rule's results, and handed to its arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from adcompiler.errors import Location, MissingRuleError, UnsupportedError
from adcompiler.runtime import trees
from adcompiler.runtime.general import arrays, opaque
from adcompiler.runtime.general.memory import Node

if TYPE_CHECKING:
    from adcompiler.runtime.general.tape import Tape


class Parts(NamedTuple):
    """The nodes of the active parts of the structure `like`, by key."""

    like: Any
    nodes: dict[Any, Node | Parts]


def nodes_of(tape: Tape, value: Any, name: str, depth: int = 0) -> Node | Parts | None:
    """Where the cotangents of `value`'s leaves go, or None if none of them is active."""
    if trees.is_float_leaf(value):
        return tape.node(value)
    if not opaque.reaches_active(tape, [value]):
        return None
    parts = trees.children(value)
    if parts is None or depth > _DEEPEST:
        raise UnsupportedError(
            f"a differentiated value reaches {name} inside a {type(value).__name__}",
            "Pass the value itself, or in a tuple, list, dict or dataclass.",
        )
    nodes = {key: nodes_of(tape, item, name, depth + 1) for key, item in parts.items()}
    return Parts(value, {key: node for key, node in nodes.items() if node})


_DEEPEST = 64  # beyond this, a structure is taken to contain itself


def deliver(target: Node | Parts, d: Any, what: str, where: Callable[[], list[Location]]) -> None:
    """Add the cotangent that a rule gave for `what`. An array may stand for a list of its rows."""
    if d is None:
        cause = f"the rule gives no cotangent for {what}, which is being differentiated"
        raise MissingRuleError(cause, "Extend the rule, or use ad.stop_gradient.", where())
    if isinstance(target, Parts):
        for key, node in target.nodes.items():
            try:
                part = trees.child(d, key, target.like)
            except (LookupError, AttributeError, TypeError):
                part = None
            deliver(node, part, what, where)
    elif np.shape(d) != np.shape(target.primal):
        shapes = f"{np.shape(d)} for {what}, whose shape is {np.shape(target.primal)}"
        remedy = "Give each cotangent the shape of its argument."
        raise MissingRuleError(f"the rule gives a cotangent of shape {shapes}", remedy, where())
    else:
        arrays.send(target, np.asarray(d) if isinstance(d, (list, tuple)) else d)


class Outputs:
    """Makes the float leaves of a rule's result active. `value` is the result to hand on."""

    def __init__(self, tape: Tape, y: Any, copy: bool, inputs: list[Any]) -> None:
        self.nodes: list[Node] = []
        taken = set(map(id, trees.leaves(inputs)))

        def activate(leaf: Any) -> Any:
            arrays.check_plain(leaf)
            if not isinstance(leaf, np.ndarray):
                leaf = trees.fresh(leaf) if copy or id(leaf) in taken or tape.node(leaf) else leaf
            elif copy or tape.find(leaf):
                leaf = leaf.copy(order="K")
            else:
                tape.hold(leaf)  # `back` may read the result
            if trees.is_float_leaf(leaf):
                self.nodes.append(tape.activate(leaf))
            return leaf

        self.value = trees.rebuild(y, activate)
        self.shape = trees.rebuild(self.value, trees.is_float_leaf)

    def take(self) -> Any:
        """The result's cotangent, with zeros for unused leaves; None if all are unused."""
        taken = [node.take() for node in self.nodes]
        if all(d is None for d in taken):
            return None
        pairs = zip(taken, self.nodes, strict=True)
        filled = (np.zeros_like(node.primal)[()] if d is None else d for d, node in pairs)
        return trees.rebuild(self.shape, lambda is_float: next(filled) if is_float else None)
