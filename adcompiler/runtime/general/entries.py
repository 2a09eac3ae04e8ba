"""The entries of a tape."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from adcompiler.errors import ADError
from adcompiler.runtime.general.memory import Node, Window


@dataclass(eq=False, slots=True)
class Assignment:
    target: Window
    index: Any
    source: Node | None

    def __call__(self) -> None:
        if self.target.allocation.d is not None:
            self.target.allocation.shadow(self.target.primal)[self.index] = 0


@dataclass(eq=False, slots=True)
class Distrusted:
    node: Node
    refusal: Callable[[], ADError]

    def __call__(self) -> None:
        if self.node.take() is not None:
            raise self.refusal()
