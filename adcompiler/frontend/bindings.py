"""A lowering that also says when each local variable is bound, which SSA alone forgets.

The general path needs that, since an object lives for as long as a variable holds it.
"""

from __future__ import annotations

from typing import Any

from adcompiler.frontend.statements import Statements
from adcompiler.ir.nodes import Const, Operand
from adcompiler.runtime.intrinsics import UNBOUND


def binding(name: str, value: Any) -> None:
    """Marks the place from which a variable holds `value`, or is that cell."""


class Bindings(Statements):
    def declare(self, key: str, value: Operand = Const(UNBOUND)) -> None:  # noqa: B008
        super().declare(key, value)
        if key in self.cells and key.isidentifier():
            self.do(binding, key, self.cells[key])

    def store(self, key: str, value: Operand) -> None:
        super().store(key, value)
        if key in self.locals and key.isidentifier() and key not in self.captured:
            self.do(binding, key, value)
