"""Takes a typed program, and returns its loops that do not become machine code, with the reason."""

from __future__ import annotations

from adcompiler.analysis.facts import Facts
from adcompiler.compiler.kernels import Kernel
from adcompiler.compiler.programs import Program
from adcompiler.ir.nodes import Function, Loop, Untyped, walk
from adcompiler.ir.types import Array
from adcompiler.locations import Location
from adcompiler.transform.outline import outline
from adcompiler.transform.scalarise import Layout, scalarise

_NOT_OFFERED = "the function depends on the order in which NumPy lays out the arrays made here"


def declined_loops(program: Program, kernels: list[Kernel]) -> dict[Location, str]:
    """`kernels` are those of the program's native code."""
    # Passes copy operations, so a loop is known by its place in the source.
    native = {op.at for k in kernels for op in walk(k.loop.body.ops) if isinstance(op, Loop)}
    loops = [op.at for op in walk(program.function.body.ops) if isinstance(op, Loop)]
    reasons = {loop: _NOT_OFFERED for loop in loops if loop not in native}
    facts = Facts(dict(program.facts.storage), set(program.facts.active))

    def accepts(candidate: Function) -> bool:
        loop = next(op.at for op in candidate.body.ops if isinstance(op, Loop))
        if loop in reasons:
            reasons[loop] = _reason(candidate, facts, may_decline=len(loops) == 1)
        return loop in native

    if reasons:
        outline(program.function, facts, accepts, None)
    return {loop.location: reason for loop, reason in reasons.items()}


def _reason(loop: Function, facts: Facts, may_decline: bool) -> str:
    kinds = enumerate(param.type for param in loop.body.params)
    layouts: dict[int, Layout] = {
        i: ((None,) * kind.ndim, False) for i, kind in kinds if isinstance(kind, Array)
    }
    try:
        scalarise(loop, facts, layouts, may_decline)
    except Untyped as failure:
        return failure.reason + (f" (at {failure.at.location})" if failure.at else "")
    return "the derivative of one of its operations has no machine code"
