"""Takes a call, and returns the source that is generated for it. Nothing of the call is run."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from adcompiler.backends.python.highlighting import as_html
from adcompiler.driver import entry
from adcompiler.driver.fallback import compiled
from adcompiler.driver.general_forms import general_form
from adcompiler.driver.modules import LOCK
from adcompiler.driver.options import Options
from adcompiler.driver.programs import Code, Program
from adcompiler.errors import SourceError
from adcompiler.frontend.lowered import lowered
from adcompiler.ir.nodes import Declined, Loop, Origin, walk
from adcompiler.ir.printer import comment, format_function
from adcompiler.locations import Location, is_ours
from adcompiler.loops.outline import lowered_calls
from adcompiler.ops.effects import KernelCall
from adcompiler.runtime.declared import rejected_write
from adcompiler.runtime.device_kernels import Kernel
from adcompiler.runtime.device_launches import CHAIN
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.registry import find_rule
from adcompiler.runtime.speculation import Refused
from adcompiler.structures.arguments import Arguments
from adcompiler.typed.first_writes import mark_first_writes
from adcompiler.typed.specialise.outside import World

DYNAMIC, NOT_NATIVE = "is dynamic", "is a loop that is not native"
_GENERAL_PULLBACK = """\
def {name}_pullback(tape):
    # Each call above left its pullback on the tape. They run last to first, and undo each write.
    tape.run_backward()
"""


class DynamicLine(NamedTuple):
    """A line that takes a call to the general path, or a loop that stays on NumPy."""

    filename: str
    lineno: int
    reason: str


@dataclass(frozen=True)
class Source:
    """The code generated for one signature of a function. `str` gives it as a module that runs.

    `native` is the kernels in the loop IR, or for CuPy's arrays the CUDA C of the fused kernels,
    or None if nothing is native. Unless all of `dynamic_lines` lie in branches, the code is the
    general form, which serves all types. `numpy_loops` are the loops of typed code that the native
    back end leaves to NumPy.
    """

    forward: str = field(repr=False)
    pullback: str = field(repr=False)
    ir: str = field(repr=False)
    native: str | None = field(repr=False)
    dynamic_lines: list[DynamicLine]
    numpy_loops: list[DynamicLine]
    _module: str = field(repr=False)

    def __str__(self) -> str:
        return self._module

    def _repr_html_(self) -> str:
        notes = [*notes_on(self.dynamic_lines, DYNAMIC), *notes_on(self.numpy_loops, NOT_NATIVE)]
        return as_html([self.forward, self.pullback], notes)


def notes_on(lines: Iterable[DynamicLine], verdict: str) -> list[str]:
    return [f"{os.path.basename(name)}:{lineno} {verdict}: {why}" for name, lineno, why in lines]


def check_has_source(function: Any) -> None:
    if entry.python_function(function) is None or find_rule(function) is not None:
        has = "a rule" if find_rule(function) else "no Python source"
        raise SourceError(
            f"{dotted_name(function)} has {has}, so no code is generated for it",
            "Ask for the source of a Python function that calls it.",
        )


def describe(
    function: Any, arguments: Arguments, kwargs: dict[str, Any], options: Options
) -> Source:
    check_has_source(function)
    try:
        return _typed(typed_program(function, arguments, kwargs), options)
    except Declined as failure:
        # The first attempt is the one that a gradient makes. A survey then finds the other causes.
        others: list[Declined] = []
        with contextlib.suppress(Declined):
            typed_program(function, arguments, kwargs, others)
        return _general(function, [failure, *others])


def typed_program(
    function: Any,
    arguments: Arguments,
    kwargs: dict[str, Any],
    failures: list[Declined] | None = None,
) -> Program:
    """The program that a gradient of this call would run. Raises Declined if there is none."""
    leaves = entry.distinct_leaves(arguments)
    roots = function, arguments.with_leaves(leaves), kwargs
    identities = set(map(id, leaves))
    world = World(lambda value: id(value) in identities)
    with LOCK:
        program = compiled(lambda: Program(entry.specialise(roots, world, failures), False, False))
    found = world.guard()(roots, world.is_active)
    if found is None or not entry.is_separate(program, found[0], leaves, arguments):
        raise Declined("its arguments share memory, or one that is written cannot be written back")
    return program


def _typed(program: Program, options: Options) -> Source:
    if options.mutation == "reject" and (write := program.rejected_write()):
        raise rejected_write([write.at.location])
    tier = "cuda" if program.on_device and options.backend != "numpy" else "numpy"
    code = program.code(program.varying, program.careful, tier)
    module, native, declined = code.module, _cuda_source(code), dict[Location, str]()
    may_be_native = (program.has_loops or program.may_fuse) and not program.on_device
    if options.backend != "numpy" and may_be_native:
        with LOCK:
            native, declined = _native(program)
    forward, pullback = module.functions
    loops = [DynamicLine(at.filename, at.lineno, reason) for at, reason in declined.items()]
    ir = format_function(program.function)
    dynamic = _dynamic_lines(program.typed.left_to_tape, program.function.at)
    return Source(forward, pullback, ir, native, dynamic, loops, module.text)


def _dynamic_lines(failures: list[Declined], home: Origin) -> list[DynamicLine]:
    lines: dict[tuple[str, int], DynamicLine] = {}
    for failure in failures:
        at = (failure.at or home).location
        at = home.location if is_ours(at.filename) else at
        lines.setdefault(
            (at.filename, at.lineno), DynamicLine(at.filename, at.lineno, failure.reason)
        )
    return list(lines.values())


def _native(program: Program) -> tuple[str | None, dict[Location, str]]:
    """The kernels' listings, and why each other loop is not among them."""
    from adcompiler.driver.kernels import why_left_out  # slow to import

    function, refused = mark_first_writes(program.function, program.facts), dict(program.refused)
    while True:
        outlined, kernels = program.outlined(
            function, program.facts, False, program.may_fuse, refused
        )
        try:
            listings = [kernel.source() for kernel in kernels]
            break
        except Refused as refusal:
            refused |= dict.fromkeys(*refusal.args)
    declined = {}
    for loop in walk(outlined.body.ops):
        inside = lowered_calls(loop) if isinstance(loop, Loop) else ()
        for op in (op for op in inside if not isinstance(op.function, KernelCall)):
            if reason := why_left_out(program.facts, refused, op, True):
                declined[loop.at.location] = f"{reason} (at {op.at.location})"
                break
    return "\n\n".join(listings) or None, declined


def _cuda_source(code: Code) -> str | None:
    found = code.pullback.__globals__.values()
    text = "\n".join(item.source() for item in found if isinstance(item, Kernel))
    return f"{CHAIN}\n{text}" if "chain(" in text else text or None


def _general(function: Any, failures: list[Declined]) -> Source:
    body = entry.python_function(function)
    assert body is not None
    module, untyped = general_form(body).module, lowered(body)
    lines = _dynamic_lines(failures, untyped.at)
    notes = "".join(comment(note) + "\n" for note in notes_on(lines, DYNAMIC))
    title, _, rest = module.text.partition("\n")
    pullback = _GENERAL_PULLBACK.format(name=untyped.name)
    text = f"{title}\n{notes}{rest}\n\n{pullback}"
    ir = format_function(untyped)
    return Source(module.functions[0], pullback, ir, None, lines, [], text)
