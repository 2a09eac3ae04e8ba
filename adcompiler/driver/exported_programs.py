"""Takes a call, and returns the typed program that an export is made from.

The program takes the variables, which are the differentiated leaves in order, and then the other
inputs. It gives the floats of the function's result.
"""

from __future__ import annotations

import contextlib
import traceback
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from adcompiler.backends.export.bundle import Datum
from adcompiler.backends.export.guard_reading import GuardReader
from adcompiler.backends.export.prologue import Part, Prologue, name_for
from adcompiler.backends.export.public_signature import Signature
from adcompiler.driver import entry, exported_calls, tangent_programs
from adcompiler.driver.fallback import compiled
from adcompiler.driver.programs import Program
from adcompiler.driver.tiers import OutOfTime
from adcompiler.ir.nodes import (
    Const,
    Declined,
    Function,
    Operand,
    Origin,
    Value,
    definitions,
    substitute,
)
from adcompiler.ir.types import Array, Scalar, is_complex, is_inexact, type_of
from adcompiler.runtime import layout
from adcompiler.runtime.speculation import Abandoned, require
from adcompiler.structures import trees
from adcompiler.structures.arguments import Arguments
from adcompiler.tape.once import Effects
from adcompiler.tracebacks import LOCATIONS
from adcompiler.typed.specialise import Typed
from adcompiler.typed.specialise.outside import World

_TRIED_PASSES = 2000
_OF_BAD_ARGUMENTS = (
    ArithmeticError,
    AssertionError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)


class Output(NamedTuple):
    position: int


class ExportedProgram:
    """`given` are the inputs that the exported function passes after the variables.

    `constants` are the others. `result` has the structure of the function's, around each Output.
    """

    def __init__(
        self, function: Any, signature: Signature, arguments: Arguments, out: Prologue, kind: str
    ) -> None:
        self.kind, leaves = kind, entry.distinct_leaves(arguments)
        roots = function, arguments.with_leaves(leaves), signature.kwargs
        identities = set(map(id, leaves))
        world = World(lambda value: id(value) in identities)
        whole = compiled(lambda: Program(entry.specialise(roots, world), False, False))
        inputs = [actual for _, actual in world.inputs.values()]
        _check_needs_no_tape(whole)
        if not entry.is_separate(whole, inputs, leaves, arguments):
            raise Declined("its arguments share memory, or one that is written is no float array")

        written = {id(inputs[position]) for position in whole.written}
        fixed = {n for n, leaf in enumerate(leaves) if id(leaf) in written}
        out.lines += signature.checks(out)
        for at, shape in arguments.shapes.items():
            out.take_apart(signature.given[0][at], shape, arguments, fixed)
        guard = GuardReader(out, world, roots, signature.given, leaves)
        self.given: list[Part] = []
        self.constants: dict[Value, Operand] = {}
        typed = self._with_variables_first(whole.typed, guard, out, written)
        self.result, outputs = self._outputs(typed, [owner.actual for owner in world.exported])
        self.program = compiled(lambda: Program(_with_body(typed, yields=outputs), False))
        _try_example(whole, inputs, roots)

    def _with_variables_first(
        self, typed: Typed, guard: GuardReader, out: Prologue, written: set[int]
    ) -> Typed:
        variables = [Value(type_of(x.actual), name_for(x.label)) for x in out.variables]
        merged: dict[Value, Operand] = {}
        for param, (name, actual) in guard.world.inputs.items():
            datum = Datum(actual, (param.name or "constant").upper())
            if param in typed.active:
                merged[param] = variable = variables[guard.leaves[id(actual)]]
                variable.name = param.name or variable.name
            elif part := guard.parts.get(name):
                self.given.append(part)
                param.name = param.name or name_for(part.label)
            elif type(actual) is Effects:
                self.given.append(Part(f"{out.spelled(exported_calls.Effects)}()", "", None))
            elif id(actual) in written:
                self.given.append(Part(out.spelled(datum), "", None))
            else:
                self.constants[param] = Const(datum)
        others = [param for param in guard.world.inputs if param not in merged]
        body = replace(substitute(typed.function.body, merged), params=[*variables, *others])
        return replace(typed, function=replace(typed.function, body=body), active=variables)

    def _outputs(self, typed: Typed, older: list[Any]) -> tuple[Any, list[Operand]]:
        if typed.results.columns:
            raise Declined("it returns a list that it grew, and not an array")
        yields, outputs = typed.function.body.yields, list[Operand]()

        def placed(item: Any) -> Any:
            if any(item is other for other in older):
                raise Declined("it returns an object that was made before the call")
            if type(item) in (tuple, list, dict):
                parts = trees.children(item) or {}
                return trees.assemble(item, {key: placed(x) for key, x in parts.items()})
            if trees.children(item) and type(item) is not Output and self.kind == "jacobian":
                raise Declined(f"it returns a {type(item).__name__}, and not a tuple or a dict")
            operand = yields[item.position] if type(item) is Output else Const(item)
            if self.kind == "jacobian" and not is_inexact(operand.type):
                return None
            outputs.append(operand)
            return Output(len(outputs) - 1)

        found = typed.results.result([*map(Output, range(len(yields)))], older, {})
        result = placed(found)
        kind = outputs[0].type if type(result) is Output else None
        is_real_scalar = isinstance(kind, (Scalar, Array)) and not (kind.ndim or is_complex(kind))
        if self.kind == "jacobian" and not outputs:
            raise TypeError("a Jacobian needs a result that holds floats. Is a `return` missing?")
        if self.kind != "jacobian" and not is_real_scalar:
            raise TypeError(
                f"{self.kind} needs a real scalar result, not {kind or type(found).__name__}."
                ' Reduce it to one number, or export derivative="jacobian".'
            )
        return result, outputs

    def steps(self) -> list[Function]:
        """The functions that `exported_calls` takes for this kind of derivative, in its order."""
        program, name = self.program, self.program.function.name
        if self.kind == "hessian":
            return Program(self._with_tangents(), False).pair((1,), True)
        careful = program.pair(tuple(range(program.count)), True)
        if self.kind == "grad":
            renamed = (replace(f, name=f"{name}_careful{f.name[len(name) :]}") for f in careful)
            return [*program.pair((0,), False), *renamed]
        kinds = (value.type for value in definitions(program.function.body.ops))
        if any(kind and kind.dtype == np.float16 for kind in kinds):
            return careful  # a tangent would be in half precision too, which a cotangent is not
        with contextlib.suppress(Declined):
            along = self._with_tangents()
            tangents = _with_body(along, yields=along.function.body.yields[program.count :])
            forward = Program(replace(tangents, active=[]), False, False).pair((), True)[0]
            careful.append(replace(forward, name=f"{name}_tangents"))
        return careful

    def _with_tangents(self) -> Typed:
        """It gives the outputs, and then a tangent for each.

        The square of a norm is not checked to be off zero, since that is an edge, and is probed.
        """
        program = tangent_programs.for_order(self.program, 1, 1) or self.program
        beside = tangent_programs.tangent_program(program, program.active).typed
        places = tangent_programs.tangent_positions(program, program.active)
        yields = beside.function.body.yields
        tangents = [yields[places[n]] if n in places else Const(0.0) for n in range(program.count)]
        typed = _with_body(beside, yields=[*yields[: program.count], *tangents])
        return replace(typed, active=program.typed.active, moving=())


def _with_body(typed: Typed, **parts: Any) -> Typed:
    body = replace(typed.function.body, **parts)
    return replace(typed, function=replace(typed.function, body=body))


def _check_needs_no_tape(program: Program) -> None:
    for failure in program.typed.left_to_tape:
        raise failure
    if program.on_device:
        raise Declined("it computes with CuPy")
    if program.typed.catches:
        raise Declined("it has a `try` or a `with`, whose handlers only the tape runs")
    if program.typed.results.changes:
        raise Declined("it changes an object, a list or a variable that outlasts the call")


class _FirstPasses:
    """Stands for the clock of a metered forward pass."""

    def __init__(self) -> None:
        self.passes = 0

    def tick(self) -> None:
        self.passes += 1
        if self.passes > _TRIED_PASSES:
            raise OutOfTime


def _try_example(program: Program, inputs: list[Any], roots: entry.Roots) -> None:
    """Decline code that assumes a type, a length or a layout that even the example does not have.

    The start of the forward pass runs on copies, and shows nothing. Where the function itself
    fails too, that says nothing about other arguments.
    """
    given = [layout.private_copy(x) if isinstance(x, np.ndarray) else x for x in inputs]
    if program.effects is not None:
        given[program.effects].through = lambda *call: 0
    forward = program.code((), False, "metered").bare_forward
    try:
        with np.errstate(all="ignore"), contextlib.suppress(OutOfTime):
            forward(*[_FirstPasses()] * program.has_loops, *given)
    except (Abandoned, *_OF_BAD_ARGUMENTS) as error:
        (frame, lineno), *inner = [*traceback.walk_tb(error.__traceback__)][1:]
        if program.effects is None:
            is_ours = _succeeds(roots, inputs)
        else:  # the plain call would have its effects
            is_ours = type(error) is Abandoned and inner[0][0].f_code is not require.__code__
        if is_ours:
            place = frame.f_globals[LOCATIONS][lineno - 1]
            reason = "a type, a length or a view here is known only at run time"
            raise Declined(reason, place and Origin(place, place.lineno, "")) from None


def _succeeds(roots: entry.Roots, inputs: list[Any]) -> bool:
    """Whether the plain call does. What it writes is put back."""
    before = [(x, x.copy()) for x in inputs if isinstance(x, np.ndarray) and x.flags.writeable]
    function, args, kwargs = roots
    try:
        with np.errstate(all="ignore"):
            function(*args, **kwargs)
    except _OF_BAD_ARGUMENTS:
        return False
    finally:
        for array, contents in before:
            array[...] = contents
    return True
