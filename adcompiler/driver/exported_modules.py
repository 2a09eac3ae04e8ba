"""Takes a call, and returns a module that differentiates such calls without adcompiler."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from adcompiler import errors
from adcompiler.backends.export.bundle import Bundle
from adcompiler.backends.export.guard_reading import never
from adcompiler.backends.export.module_text import docstring, module_text
from adcompiler.backends.export.prologue import Prologue
from adcompiler.backends.export.public_signature import Signature
from adcompiler.backends.python.writer import write_functions
from adcompiler.driver import entry, modules, usual_edges
from adcompiler.driver import exported_calls as shipped
from adcompiler.driver.detaching import counts_edges, detached
from adcompiler.driver.exported_programs import ExportedProgram, Output
from adcompiler.driver.fallback import compiled
from adcompiler.ir.nodes import Function, Value
from adcompiler.ir.types import type_of
from adcompiler.runtime import frames, layout, speculation
from adcompiler.runtime.by_class import by_class
from adcompiler.structures import stand_ins, trees
from adcompiler.structures.arguments import Arguments
from adcompiler.tape.routes import check_parameters
from adcompiler.tape.text import spells_fraction
from adcompiler.typed.specialise.outside import is_plain_named_tuple
from adcompiler.version import VERSION

# For each kind, what takes it; and what does so for a function that has edges.
_TAKERS: dict[str, tuple[Any, Any]] = {
    "grad": (shipped.take_gradient, shipped.gradient_on_edges),
    "jacobian": (shipped.take_jacobian, shipped.jacobian_on_edges),
    "hessian": (shipped.take_hessian, shipped.hessian_on_edges),
}
_WORDS = {"grad": "gradient", "value_and_grad": "value and the gradient"}
_MOST_LISTED = 30
# The guard asks these only of the items of long lists, for kinds of item that are not exported.
_NEVER = (trees.is_record, is_plain_named_tuple)


def _substitutes() -> Iterator[tuple[Any, Any]]:
    """What a helper may refer to, and what stands for that in an exported module."""
    for kind in (errors.ADError, *errors.ADError.__subclasses__()):
        yield kind, shipped.DerivativeError
    yield speculation.Abandoned, shipped.NotCovered
    yield frames.warn, warnings.warn
    yield frames.call_site, shipped.call_site
    yield layout.address, shipped.address
    yield trees.stop_gradient, trees.fresh  # typed code gives it only numbers and arrays
    yield usual_edges.on_host, dict
    yield stand_ins.STAND_INS, ()
    yield spells_fraction, never
    yield by_class, functools.cache


def exported_module(
    function: Any, args: Any, kwargs: Any, argnums: int | tuple[int, ...], kind: str
) -> str:
    """`argnums` are distinct positions. Raises Declined for what cannot stand alone."""
    with modules.compiling():
        return _Exporter(function, args, kwargs, argnums, kind).text()


class _Exporter:
    def __init__(self, function: Any, args: Any, kwargs: Any, argnums: Any, kind: str) -> None:
        self.argnums, self.kind, self.place = argnums, kind, entry.location_of(function)
        body = entry.python_function(function)
        package = str(body and body.__globals__.get("__name__")).partition(".")[0]
        is_needed = package in ("numpy", "scipy")
        self.bundle = Bundle("" if is_needed else package, _substitutes(), _NEVER)
        names = ("grad", "value_and_grad") if kind == "grad" else (kind,)
        self.signature = Signature(self.bundle, function, args, kwargs, names)
        positions = argnums if isinstance(argnums, tuple) else (argnums,)
        self.arguments = arguments = Arguments(self.signature.args, positions)
        check_parameters(function, arguments)
        if not arguments.leaves:
            raise TypeError(
                "the differentiated arguments hold no float. Choose others with argnums=."
            )
        if kind != "grad" and any(map(np.iscomplexobj, arguments.leaves)):
            raise TypeError(
                f"{kind} needs real arguments. Pass the real and imaginary parts apart."
            )
        self.out = Prologue(self.bundle)
        self.source = ExportedProgram(function, self.signature, arguments, self.out, kind)

    def text(self) -> str:
        functions = compiled(self.source.steps)
        has_edges = any(map(counts_edges, functions))
        names, steps = self._steps(functions, has_edges)
        bodies = {self.signature.names[-1]: [*self.out.lines, *self._body(names, has_edges)]}
        if self.kind == "grad":
            bodies = {"grad": [f"return {self.signature.call('value_and_grad')}[1]"], **bodies}
        public = {
            name: "\n    ".join(
                [self.signature.header(name), docstring([self._summary(name)], "    ")[4:], *body]
            )
            for name, body in bodies.items()
        }
        return module_text(self._about(), public, steps, self.bundle)

    def _steps(self, functions: list[Function], has_edges: bool) -> tuple[list[str], list[str]]:
        """A name for each function, and the texts. A careful one may be the same as the plain."""
        count = len(self.out.variables) + len(self.source.given)
        steps = []
        for function in functions:
            edges = Value(name="edges") if has_edges else None
            is_forward = not function.name.endswith("_pullback")
            pairs = zip(
                self.source.program.function.body.params, function.body.params, strict=False
            )
            known = self.source.constants if is_forward else {}
            constants = {own: known[param] for param, own in pairs if param in known}
            steps.append(step := detached(function, constants, edges))
            step.name = self.bundle.defined(step.name)
            if edges and is_forward:
                step.body.params.insert(count, edges)
        texts = ["\n".join(x for x, _ in lines) for lines in write_functions(steps, self.bundle)]
        first: dict[str, str] = {}
        names = [
            first.setdefault(text.partition("(")[2], step.name)
            for step, text in zip(steps, texts, strict=True)
        ]
        return names, [f"def {name}({rest}" for rest, name in first.items()]

    def _body(self, steps: list[str], has_edges: bool) -> Iterator[str]:
        """What follows the checks of the arguments."""
        source, spelled, kind = self.source, self.out.spelled, self.kind
        run, variables, edges, d = map(self.bundle.local, ("run", "variables", "edges", "d"))
        value = self.bundle.local({"grad": "value", "jacobian": "outputs", "hessian": "_"}[kind])
        params = [x for x in source.program.function.body.params if x not in source.constants]
        written = [n for n, param in enumerate(params) if source.program.facts.is_written(param)]
        given = ", ".join([*(part.text for part in source.given), *[edges] * has_edges])
        pairs = [
            *dict.fromkeys(f"({a}, {b})" for a, b in zip(steps[::2], steps[1::2], strict=False))
        ]
        operands = [run, variables, f"[{', '.join(pairs)}]" if kind == "grad" else pairs[0]]
        operands += [edges] * has_edges + steps[2:] * (kind == "jacobian")

        yield f"{variables} = [{', '.join(part.text for part in self.out.variables)}]"
        if has_edges:
            yield f"{edges} = {spelled(shipped.Edges)}()"
        if written:
            yield f"{run} = {spelled(shipped.WritingRun)}([{given}], written={written})"
        else:
            yield f"{run} = {spelled(shipped.Run)}([{given}])"
        yield f"{value}, {d} = {spelled(_TAKERS[kind][has_edges])}({', '.join(operands)})"
        yield from [f"{run}.finish()"] * bool(written)
        if kind == "grad":
            yield f"return {value}, {self._like_arguments(lambda n: f'{d}[{n}]')}"
            return

        def row(n: int) -> str:
            return self._like_arguments(lambda column: f"{d}[{n}][{column}]")

        rows = variables if kind == "hessian" else value
        yield f"{d} = {spelled(shipped.blocks_of)}({d}, {rows}, {variables})"
        whole = self._like_arguments(row) if kind == "hessian" else self._like(source.result, row)
        yield f"return {whole}"

    def _like_arguments(self, leaf: Callable[[int], str]) -> str:
        parts, shapes = self.signature.given[0], self.arguments.shapes
        built = {at: self.out.built(parts[at], shape, leaf) for at, shape in shapes.items()}
        is_one = isinstance(self.argnums, int)
        return built[self.argnums] if is_one else self.out.display(tuple, built)

    def _like(self, result: Any, leaf: Callable[[int], str]) -> str:
        if result is None or type(result) is Output:
            return leaf(result.position) if result else "None"
        parts = {key: self._like(x, leaf) for key, x in (trees.children(result) or {}).items()}
        return self.out.display(type(result), parts)

    def _summary(self, name: str) -> str:
        labels = " and ".join(self.signature.given[0][at].label for at in self.arguments.shapes)
        return f"The {_WORDS.get(name, name.capitalize())} of `{self.place.function}` in {labels}."

    def _about(self) -> list[str]:
        parts = [*self.out.variables, *self.source.given]
        types = [f"{part.label}: {kind}" for part in parts if (kind := type_of(part.actual))]
        more = [f"and {len(types) - _MOST_LISTED} more"] * (len(types) > _MOST_LISTED)
        origin = f"{os.path.basename(self.place.filename)}:{self.place.lineno}"
        paragraphs = [
            self._summary(self.kind),
            f"adcompiler {VERSION} made this from {origin}, and does not have to be installed. If"
            " that function or a constant that it reads changes, export it again.",
            "\n    ".join(["It is for these types and ranks:", *types[:_MOST_LISTED], *more]),
        ]
        if fixed := [*dict.fromkeys(self.out.fixed)]:
            paragraphs.append("\n    ".join(["It holds only where:", *fixed]))
        return paragraphs
