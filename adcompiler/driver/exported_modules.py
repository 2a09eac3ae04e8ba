"""Takes a call, and returns a module that differentiates such calls without adcompiler."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from adcompiler import errors
from adcompiler.backends.export.bundle import Bundle, Datum
from adcompiler.backends.export.guard_reading import GuardReader
from adcompiler.backends.export.module_text import docstring, module_text
from adcompiler.backends.export.prologue import Part, Prologue, name_for
from adcompiler.backends.export.public_signature import Signature
from adcompiler.backends.python.writer import write_functions
from adcompiler.driver import entry, modules, tangent_programs, usual_edges
from adcompiler.driver import exported_calls as shipped
from adcompiler.driver.detaching import counts_edges, detached
from adcompiler.driver.fallback import compiled
from adcompiler.driver.programs import Program
from adcompiler.ir.nodes import Const, Declined, Function, Operand, Value, substitute
from adcompiler.ir.types import Array, Scalar, is_complex, is_inexact, type_of
from adcompiler.runtime import frames, layout, speculation
from adcompiler.structures import stand_ins, trees
from adcompiler.structures.arguments import Arguments
from adcompiler.tape import text
from adcompiler.tape.once import Effects
from adcompiler.tape.routes import check_parameters
from adcompiler.typed.specialise import Typed
from adcompiler.typed.specialise.outside import World, is_plain_named_tuple
from adcompiler.version import VERSION

DERIVATIVES = ("grad", "jacobian", "hessian")


def _address(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


def _call_site() -> Callable[[], list[Any]]:
    return list


def _as_given(counts: Any) -> Any:
    return counts


def _substitutes() -> Iterator[tuple[Any, Any]]:
    for kind in (errors.ADError, *errors.ADError.__subclasses__()):
        yield kind, shipped.DerivativeError
    yield speculation.Abandoned, shipped.NotCovered
    yield frames.warn, warnings.warn
    yield frames.call_site, _call_site
    yield layout.address, _address
    yield trees.stop_gradient, trees.fresh  # typed code gives it only numbers and arrays
    yield usual_edges.on_host, _as_given
    yield stand_ins.STAND_INS, ()


_NEVER = (trees.is_record, is_plain_named_tuple, text.spells_fraction)


class _Output(NamedTuple):
    position: int


class Exporter:
    """`argnums` is one position among the arguments, or a tuple of distinct ones."""

    def __init__(self, function: Any, args: Any, kwargs: Any, argnums: Any, derivative: str):
        self.function, self.argnums, self.derivative = function, argnums, derivative
        body = entry.python_function(function)
        package = str(body and body.__globals__.get("__name__")).partition(".")[0]
        is_needed = package in ("numpy", "scipy")
        self.bundle = Bundle("" if is_needed else package, _substitutes(), _NEVER)
        names = ("grad", "value_and_grad") if derivative == "grad" else (derivative,)
        self.signature = Signature(self.bundle, function, args, kwargs, names)
        self.positions = argnums if isinstance(argnums, tuple) else (argnums,)
        self.arguments = Arguments(self.signature.args, self.positions)
        self.out = Prologue(self.bundle)
        self.constants: dict[Value, Operand] = {}
        self.given: list[Part] = []  # the inputs that are no variables

    def text(self) -> str:
        """Raises Declined for what cannot stand alone."""
        check_parameters(self.function, self.arguments)
        if self.derivative != "grad" and any(map(np.iscomplexobj, self.arguments.leaves)):
            raise TypeError(
                f"{self.derivative} needs real arguments. Pass the real and imaginary parts apart."
            )
        with modules.compiling():
            typed = self._typed()
            self.result, outputs = self._outputs(typed)
            self.program = compiled(lambda: Program(_with_body(typed, yields=outputs), False))
            steps = self._steps(compiled(getattr(self, f"_for_{self.derivative}")))
            return module_text(self._about(), self._public(), steps, self.bundle)

    # The program

    def _typed(self) -> Typed:
        """It takes the variables, and then the other inputs."""
        arguments, leaves = self.arguments, entry.distinct_leaves(self.arguments)
        roots = self.function, arguments.with_leaves(leaves), self.signature.kwargs
        identities = set(map(id, leaves))
        world = World(lambda value: id(value) in identities)
        whole = compiled(lambda: Program(entry.specialise(roots, world), False))
        typed, inputs = whole.typed, [actual for _, actual in world.inputs.values()]
        for failure in typed.left_to_tape:
            raise failure
        if whole.on_device:
            raise Declined("it computes with CuPy")
        if typed.catches:
            raise Declined("it has a `try` or a `with`, whose handlers only the tape runs")
        if typed.results.changes:
            raise Declined("it changes an object, a list or a variable that outlasts the call")
        if not entry.is_separate(whole, inputs, leaves, arguments):
            raise Declined("its arguments share memory, or one that is written is no float array")

        written = {id(inputs[position]) for position in whole.written}
        fixed = {n for n, leaf in enumerate(leaves) if id(leaf) in written}
        self.out.lines += self.signature.checks(self.out)
        for at in self.positions:
            self.out.take_apart(self.signature.given[0][at], arguments.shapes[at], arguments, fixed)
        guard = GuardReader(self.out, world, roots, self.signature.given, leaves)
        variables = [Value(type_of(x.actual), name_for(x.label)) for x in self.out.variables]
        merged: dict[Value, Operand] = {}
        others: list[Value] = []
        for param, (name, actual) in world.inputs.items():
            if param in typed.active:
                merged[param] = variable = variables[guard.leaves[id(actual)]]
                variable.name = param.name if param.name and variable.name[:1] else variable.name
                continue
            if part := guard.parts.get(name):
                self.given.append(part)
                param.name = param.name or name_for(part.label)
            elif type(actual) is Effects:
                self.given.append(Part(f"{self.out.spelled(shipped.Effects)}()", "", None))
            elif id(actual) in written:
                raise Declined(f"it writes to {param.name or 'an array'}, which is no argument")
            else:
                self.constants[param] = Const(Datum(actual, (param.name or "constant").upper()))
            others.append(param)
        self.exports = [owner.actual for owner in world.exported]
        body = replace(substitute(typed.function.body, merged), params=[*variables, *others])
        return replace(typed, function=replace(typed.function, body=body), active=variables)

    def _outputs(self, typed: Typed) -> tuple[Any, list[Operand]]:
        """The result around the positions of its floats, and those."""
        if typed.results.columns:
            raise Declined("it returns a list that it grew; return an array")
        yields, outputs = typed.function.body.yields, list[Operand]()

        def placed(item: Any) -> Any:
            if type(item) in (tuple, list, dict) and id(item) not in map(id, self.exports):
                parts = trees.children(item) or {}
                return trees.assemble(item, {key: placed(x) for key, x in parts.items()})
            if trees.children(item) and type(item) is not _Output:
                raise Declined(f"it returns a {type(item).__name__}, which is a class of its own")
            if any(item is owner for owner in self.exports):
                raise Declined("it returns an object that was made before the call")
            operand = yields[item.position] if type(item) is _Output else Const(item)
            if self.derivative == "jacobian" and not is_inexact(operand.type):
                return None
            outputs.append(operand)
            return _Output(len(outputs) - 1)

        found = typed.results.result([*map(_Output, range(len(yields)))], self.exports, {})
        result = placed(found)
        kind = outputs[0].type if type(result) is _Output else None
        if self.derivative == "jacobian" and not outputs:
            raise TypeError("a Jacobian needs a result that holds floats. Is a `return` missing?")
        if self.derivative != "jacobian" and (
            not isinstance(kind, (Scalar, Array)) or kind.ndim or is_complex(kind)
        ):
            raise TypeError(
                f"{self.derivative} needs a real scalar result, not {kind or type(found).__name__}."
                ' Reduce it to one number, or export derivative="jacobian".'
            )
        return result, outputs

    def _for_grad(self) -> list[Function]:
        name, plain = self.program.function.name, self.program.pair((0,), False)
        careful = self.program.pair((0,), True)
        return [*plain, *(replace(f, name=f.name.replace(name, f"{name}_careful", 1)) for f in careful)]

    def _for_jacobian(self) -> list[Function]:
        pair = self.program.pair(tuple(range(self.program.count)), True)
        try:
            along = self._with_tangents()
        except Declined:
            return pair
        tangents = along.function.body.yields[self.program.count :]
        typed = replace(_with_body(along, yields=tangents), active=[])
        forward = Program(typed, False, False).pair((), True)[0]
        return [*pair, replace(forward, name=f"{self.program.function.name}_tangents")]

    def _for_hessian(self) -> list[Function]:
        return Program(self._with_tangents(), False).pair((1,), True)

    def _with_tangents(self) -> Typed:
        """It gives the outputs, and then a tangent for each."""
        program = self.program
        checked = tangent_programs.for_order(program, 1, 1) or program
        beside = tangent_programs.tangent_program(checked, program.active)
        places, found = tangent_programs.tangent_positions(checked, program.active), beside.function
        yields = found.body.yields
        tangents = [yields[places[n]] if n in places else Const(0.0) for n in range(program.count)]
        typed = _with_body(beside.typed, yields=[*yields[: program.count], *tangents])
        return replace(typed, active=program.typed.active, moving=())

    def _steps(self, functions: list[Function]) -> list[str]:
        """The text of each function. The careful pair is left out if it is the plain one."""
        self.has_edges = any(map(counts_edges, functions))
        count = len(self.program.function.body.params) - len(self.constants)
        made = []
        for function in functions:
            edges = Value(name="edges") if self.has_edges else None
            made.append(step := detached(function, self.constants, edges))
            step.name = self.bundle.defined(step.name)
            if edges and not function.name.endswith("_pullback"):
                step.body.params.insert(count, edges)
        written = write_functions(made, self.bundle)
        bodies = ["\n".join(line for line, _ in lines[1:]) for lines in written]
        kept = 2 if bodies[:2] == bodies[2:] else None
        self.steps = [function.name for function in made][:kept]
        return ["\n".join(line for line, _ in lines) for lines in written][:kept]

    # The functions that it offers

    def _public(self) -> dict[str, str]:
        out, local, spelled, kind = self.out, self.bundle.local, self.out.spelled, self.derivative
        run, variables, lines = local("run"), local("variables"), [*out.lines]
        given, edges = [part.text for part in self.given], local("edges")
        lines.append(f"{variables} = [{', '.join(part.text for part in out.variables)}]")
        if self.has_edges:
            lines.append(f"{edges} = {spelled(shipped.Edges)}()")
            given.append(edges)
        params = [x for x in self.program.function.body.params if x not in self.constants]
        written = [n for n, param in enumerate(params) if self.program.facts.is_written(param)]
        runner = spelled(shipped.WritingRun if written else shipped.Run)
        lines.append(f"{run} = {runner}([{', '.join(given)}]{f', written={written}' * bool(written)})")
        pairs = [f"({a}, {b})" for a, b in zip(self.steps[::2], self.steps[1::2], strict=False)]
        operands = [run, variables, f"[{', '.join(pairs)}]" if kind == "grad" else pairs[0]]
        operands += [edges] * self.has_edges + self.steps[2:] * (kind == "jacobian")
        word = "gradient" if kind == "grad" else kind
        take = getattr(shipped, f"{word}_on_edges" if self.has_edges else f"take_{word}")
        value, d = local("value" if kind == "grad" else "outputs"), local("d")
        lines.append(f"{value}, {d} = {spelled(take)}({', '.join(operands)})")
        lines += [f"{run}.finish()"] * bool(written)
        if kind == "grad":
            lines.append(f"return {value}, {self._like_arguments(lambda n: f'{d}[{n}]')}")
            name = self.signature.names[1]
            found = {"grad": [f"return {self.signature.call(name)}[1]"], name: lines}
        else:
            rows = value if kind == "jacobian" else variables
            lines[-1 - bool(written)] = lines[-1 - bool(written)].replace(
                f"{value}, ", "_, " if kind == "hessian" else f"{value}, ", 1
            )
            lines.append(f"{d} = {spelled(shipped.blocks_of)}({d}, {rows}, {variables})")

            def row(n: int) -> str:
                return self._like_arguments(lambda column: f"{d}[{n}][{column}]")

            whole = self._like_arguments(row) if kind == "hessian" else self._like(self.result, row)
            found = {kind: [*lines, f"return {whole}"]}
        return {
            name: "\n".join(
                [
                    self.signature.header(name),
                    docstring([self._summary(name)], "    "),
                    *(f"    {line}" for line in body),
                ]
            )
            for name, body in found.items()
        }

    def _like_arguments(self, leaf: Callable[[int], str]) -> str:
        parts, shapes = self.signature.given[0], self.arguments.shapes
        built = {at: self.out.built(parts[at], shapes[at], leaf) for at in self.positions}
        is_one = isinstance(self.argnums, int)
        return built[self.argnums] if is_one else self.out.display(tuple, built)

    def _like(self, result: Any, leaf: Callable[[int], str]) -> str:
        if result is None or type(result) is _Output:
            return leaf(result.position) if result else "None"
        parts = {key: self._like(x, leaf) for key, x in (trees.children(result) or {}).items()}
        return self.out.display(type(result), parts)

    def _summary(self, name: str) -> str:
        what = {"grad": "gradient", "value_and_grad": "value and the gradient"}
        labels = (self.signature.given[0][at].label for at in self.positions)
        subject = entry.location_of(self.function).function
        return f"The {what.get(name, name.capitalize())} of {subject} in {' and '.join(labels)}."

    def _about(self) -> list[str]:
        place = entry.location_of(self.function)
        parts = (*self.out.variables, *(part for part in self.given if type_of(part.actual)))
        types = [f"    {part.label}: {type_of(part.actual)}" for part in parts if part.label]
        shown = types if len(types) < 40 else [*types[:30], f"    and {len(types) - 30} more"]
        paragraphs = [
            self._summary(self.derivative),
            f"adcompiler {VERSION} made this from {os.path.basename(place.filename)}:{place.lineno},"
            " and does not have to be installed. It does not follow later changes to that function"
            " or to the constants that it reads: export it again.",
            "\n".join(["It takes arrays of any lengths, with these types and ranks:", *shown]),
        ]
        if fixed := [*dict.fromkeys(self.out.fixed)]:
            paragraphs.append("\n    ".join(["It holds only where:", *fixed]))
        return paragraphs


def _with_body(holder: Any, **parts: Any) -> Typed:
    typed: Typed = holder
    function = replace(typed.function, body=replace(typed.function.body, **parts))
    return replace(typed, function=function)
