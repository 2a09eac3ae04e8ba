"""The first statements of an exported function, which check its arguments and take them apart."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from adcompiler.backends.export.bundle import Bundle
from adcompiler.backends.python.spelling import is_name
from adcompiler.ir.nodes import Declined
from adcompiler.ir.types import Array, type_of
from adcompiler.runtime import expectations as expect
from adcompiler.runtime.naming import import_path
from adcompiler.structures import trees
from adcompiler.structures.arguments import Arguments, Branch
from adcompiler.structures.parameters import is_flat


class Part(NamedTuple):
    """Something among the arguments: its expression, the words for it, and what it is now."""

    text: str
    label: str
    actual: Any


class Prologue:
    """`lines` are the statements. They leave each leaf in one of `variables`, in order."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.lines: list[str] = []
        self.variables: list[Part] = []
        self.checked: set[str] = set()  # the parts whose type is known, and that exist
        self.whole: set[str] = set()  # those whose items or attributes are all known
        self.fixed: list[str] = []  # words for the lengths and values that may not change

    def spelled(self, value: Any) -> str:
        return ast.unparse(self.bundle.constant(value))

    def call(self, function: Any, part: Part, *args: Any) -> str:
        operands = ", ".join([part.text, *map(self.spelled, (part.label, *args))])
        return f"{self.spelled(function)}({operands})"

    def check(self, function: Any, part: Part, *args: Any) -> None:
        self.add(self.call(function, part, *args))

    def add(self, line: str) -> None:
        self.lines += [line] * (line not in self.checked)
        self.checked.add(line)

    def child(self, owner: Part, key: Any, actual: Any, is_attribute: bool) -> Part:
        if is_attribute and not is_name(key):
            text = f"{self.spelled(getattr)}({owner.text}, {key!r})"
            return Part(text, f"{owner.label}.{key}", actual)
        step = f".{key}" if is_attribute else f"[{self.spelled(key)}]"
        return Part(owner.text + step, owner.label + step, actual)

    def check_type(self, part: Part) -> None:
        if part.text not in self.checked:
            self.checked.add(part.text)
            kind = type(part.actual)
            if _is_standard(kind):
                self.check(expect.expect_type, part, kind)
            else:
                self.check(expect.expect_class, part, kind.__qualname__)

    def taken(self, part: Part, widens: bool = False) -> Part:
        """A number or an array, checked and in a variable."""
        kind = type_of(part.actual)
        if kind is None or kind.device or getattr(kind, "declared", False):
            found = f"{type(part.actual).__module__}.{type(part.actual).__name__}"
            raise Declined(f"{part.label} is a {found}, and no number or plain array of NumPy's")
        given = (
            part._replace(text=f"{self.spelled(expect.widened)}({part.text})") if widens else part
        )
        if isinstance(kind, Array):
            made = self.call(expect.as_array, given, kind.dtype, kind.ndim)
        else:
            made = self.call(expect.as_number, given, type(part.actual))
        name = part.text if part.text.isidentifier() else self.bundle.local(name_for(part.label))
        self.lines.append(f"{name} = {made}")
        return part._replace(text=name)

    # The differentiated arguments

    def take_apart(self, part: Part, shape: Any, arguments: Arguments, written: set[int]) -> None:
        """Check all of the structure, which the gradient has. `written` are places of leaves."""
        branches: dict[Branch, Part] = {}
        is_plain = not isinstance(shape, Branch) or is_flat(shape.original)

        def visit(part: Part, shape: Any) -> None:
            if type(shape) is int:
                leaf = arguments.leaves[shape]
                widens = np.result_type(leaf) == np.float64 and shape not in written
                widens &= is_plain or leaf is not arguments.sources[shape]
                self.variables.append(self.taken(part._replace(actual=leaf), widens))
            elif isinstance(shape, Branch):
                if shape.cached or (shape in branches and shape.varies):
                    why = "has a cached property" if shape.cached else "is in the argument twice"
                    raise Declined(f"{part.label} {why}")
                branches[shape] = part
                is_object = self._check_keys(part, [*shape.parts])
                for key, inner in shape.parts.items():
                    visit(self.child(part, key, shape.contents[key], is_object), inner)
            elif getattr(shape, "linked", True):
                raise Declined(f"{part.label} is of type {type(part.actual).__name__}")

        try:
            visit(part, shape)
        except RecursionError:
            raise Declined(f"{part.label} holds itself, or is nested too deeply") from None
        mutable = [x for b, x in branches.items() if b.varies and not isinstance(x.actual, tuple)]
        if len(mutable) > 2:
            self.check_sharing(mutable[1:], len(mutable) - 1)

    def check_sharing(self, parts: list[Part], count: int) -> None:
        texts, labels = (", ".join(part[n] for part in parts) for n in (0, 1))
        self.check(expect.expect_sharing, Part(f"[{texts}]", labels, None), count)

    def _check_keys(self, part: Part, keys: list[Any]) -> bool:
        """Returns whether they are attributes."""
        kind, is_dict = type(part.actual), isinstance(part.actual, dict)
        self.whole.add(part.text)
        if kind in (tuple, list):
            self.checked.add(part.text)
            self.check(expect.expect_items, part, kind, len(keys))
            return False
        self.check_type(part)
        if not is_dict and not trees.is_record(kind):
            self.check(expect.expect_equal, self._length(part), len(keys))
            return False
        held = part.text if is_dict else f"{self.spelled(trees.attributes)}({part.text})"
        self.check(expect.expect_keys, part._replace(text=held), keys)
        return not is_dict

    def _length(self, part: Part) -> Part:
        return Part(f"{self.spelled(len)}({part.text})", f"len({part.label})", None)

    def built(self, part: Part, shape: Any, leaf: Callable[[int], str]) -> str:
        """An expression with the argument's structure, around `leaf` of each leaf's position."""
        if not isinstance(shape, Branch):
            return leaf(shape) if type(shape) is int else "None"
        is_object = not isinstance(shape.original, dict) and trees.is_record(type(shape.original))
        items = {
            key: self.built(self.child(part, key, None, is_object), inner, leaf)
            for key, inner in shape.parts.items()
        }
        if type(shape.original) in (tuple, list, dict):
            return self.display(type(shape.original), items)
        return f"{self.spelled(trees.assemble)}({part.text}, {self.display(dict, items)})"

    def display(self, kind: type, items: Mapping[Any, str]) -> str:
        if kind is dict:
            return f"{{{', '.join(f'{self.spelled(key)}: {x}' for key, x in items.items())}}}"
        listed = ", ".join(items.values())
        return f"[{listed}]" if kind is list else f"({listed}{',' * (len(items) == 1)})"


def _is_standard(kind: type) -> bool:
    path = import_path(kind)
    return bool(path and path[0].partition(".")[0] in ("builtins", "numpy", "collections", "types"))


def name_for(label: str) -> str:
    """A variable's name for a part, as `layers_0_w` for `layers[0]["w"]`."""
    words = "".join(c if c.isascii() and c.isalnum() else " " for c in label).split()
    return "_".join(words)[:40].strip("_")
