"""Writes the text of one LLVM function: its registers, blocks and constants."""

from __future__ import annotations

import itertools
import struct
from typing import Any

import numpy as np

Dtype = np.dtype[Any]


def type_name(dtype: Dtype) -> str:
    """Of a value in a register; for a complex number, of each part."""
    if dtype.kind in "fc":
        return "float" if dtype.char in "fF" else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def literal(value: Any, kind: str) -> str:
    if kind[0] == "i":
        bits = int(kind[1:])
        return str((int(value) + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1))
    number = np.float32(value) if kind == "float" else value
    return f"0x{struct.pack('>d', number).hex()}"


class Module:
    """What the functions of a module share: declarations, definitions and metadata."""

    def __init__(self) -> None:
        self.parts: dict[str, str] = {}  # by name
        self.nodes: dict[str, str] = {}

    def node(self, *items: str) -> str:
        return self.nodes.setdefault(f"!{{{', '.join(items)}}}", f"!{len(self.nodes)}")

    def __str__(self) -> str:
        metadata = (f"{name} = {text}" for text, name in self.nodes.items())
        return "\n".join([*self.parts.values(), *metadata, ""])


class Assembly:
    """`block` is the label of the block being written. `entry` goes before all else."""

    def __init__(self, module: Module) -> None:
        self.module, self.block = module, "start"
        self.entry: list[str] = []
        self.lines: list[str] = []
        self.numbers = itertools.count()
        self.constants: set[str] = set()  # registers that are computed from literals alone

    def is_constant(self, operand: str) -> bool:
        return not operand.startswith("%") or operand in self.constants

    def name(self) -> str:
        return f"%v{next(self.numbers)}"

    def label(self) -> str:
        return f"b{next(self.numbers)}"

    def do(self, text: str) -> None:
        self.lines.append(text)

    def let(self, text: str) -> str:
        self.lines.append(f"{(name := self.name())} = {text}")
        return name

    def begin(self, label: str) -> None:
        self.block = label
        self.lines.append(f"{label}:")

    def jump(self, label: str) -> str:
        """Returns the block that is left."""
        self.do(f"br label %{label}")
        return self.block

    def unless(self, condition: str, rarely: str) -> None:
        """Go on if `condition` holds, and else to a block that is seldom reached."""
        weights = self.module.node('!"branch_weights"', "i32 100000", "i32 1")
        label = self.label()
        self.do(f"br i1 {condition}, label %{label}, label %{rarely}, !prof {weights}")
        self.begin(label)

    def stack(self, size: int) -> str:
        self.entry.append(f"{(name := self.name())} = alloca [{size} x i8], align 16")
        return name

    def intrinsic(self, name: str, kind: str, *args: str, flags: str = "") -> str:
        name = f"@llvm.{name}.{ {'float': 'f32', 'double': 'f64'}.get(kind, kind) }"
        self.module.parts[name] = f"declare {kind} {name}({', '.join([kind] * len(args))})"
        return self.let(f"call {flags} {kind} {name}({', '.join(f'{kind} {x}' for x in args)})")

    def define(self, name: str, head: str) -> None:
        lines = [
            f"define {head} {{",
            "entry:",
            *self.entry,
            "br label %start",
            "start:",
            *self.lines,
        ]
        self.module.parts[name] = "\n".join([*lines, "}"])
