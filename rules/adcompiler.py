"""The steps of `implicit`."""

from typing import Any

from adcompiler import pullback_rule

from .helpers import newton_step, solved


@pullback_rule(newton_step)
def _(unknowns: Any, residuals: Any, system: Any) -> Any:
    def back(dx: Any) -> Any:
        return dx, lambda: [-d for d in solved(dx, system, True)]

    return newton_step(unknowns, residuals, system), back


@pullback_rule(solved)
def _(parts: Any, system: Any, transposed: bool) -> Any:
    return solved(parts, system, transposed), lambda dy: (solved(dy, system, not transposed),)
