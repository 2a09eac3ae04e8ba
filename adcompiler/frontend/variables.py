"""The state of the frontend: what each variable holds, across branches, loops and `try`.

A local variable is an SSA value, unless a nested function can see it or a `try` assigns it; then
it lives in a cell. Names that start with "$" are the frontend's own, such as the flags that stand
for `return`, `break` and `continue`.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType
from typing import Any, NamedTuple

import gast

from adcompiler.frontend import scopes
from adcompiler.frontend.source import Definition
from adcompiler.ir.builder import Builder
from adcompiler.ir.nodes import Const, Effect, If, Loop, Operand, Origin, Region, Value
from adcompiler.locations import Location
from adcompiler.runtime import intrinsics
from adcompiler.runtime.intrinsics import UNBOUND

_UNBOUND = Const(UNBOUND)
_LONGEST_COMMENT = 160
DEEPEST_ELSE = 12  # Python compiles only so much indentation, and passes recurse into regions

# One link of a chain, such as an `elif`. It is given what emits the rest, to put on one branch.
Link = Callable[[Callable[[], Any]], Any]
# Emits a condition, and returns it with what emits the value of a chain that stops there.
Step = Callable[[], tuple[Operand, Callable[[], Operand]]]


RESULT, RUNNING = "$result", "$running"


class LoopFlags(NamedTuple):
    looping: str  # cleared by `break` and `return`
    running: str  # cleared by those and by `continue`, for one iteration


def binding(name: str, value: Any) -> None:
    """Marks the place from which a variable holds `value`, or is that cell."""


class Variables(Builder):
    def __init__(self, code: CodeType, definition: Definition, marks_bindings: bool) -> None:
        """The tape needs the marks, since an object lives as long as a variable holds it."""
        super().__init__(Origin(Location.of_code(code), code.co_firstlineno, ""))
        self.code, self.definition = code, definition
        self.function = Value(name="function")
        self.values: dict[str, Operand] = {}
        self.cells: dict[str, Operand] = {}
        self.locals: set[str] = set()
        self.renamed: dict[str, str] = {}  # the targets of the comprehensions being lowered
        self.maybe_unbound: set[Value] = set()
        self.nested = list(scopes.closure_codes(code))
        self.captured = {name for _, inner in self.nested for name in inner.co_freevars}
        self.count, self.marks_bindings = 0, marks_bindings
        self.loops: tuple[LoopFlags, ...] = ()

    # Jumps

    def running(self) -> Operand:
        return self.load(self.loops[-1].running if self.loops else RUNNING)

    def flags(self) -> list[str]:
        """All that a `return` clears."""
        return [RUNNING, *(flag for flags in self.loops for flag in flags)]

    # Origins

    def start_statement(self, node: Any, last: Any = None) -> None:
        """Attribute what follows to the statement `node`, whose header ends with `last`."""
        lines = self.definition.lines[node.lineno - 1 : (last or node).end_lineno]
        text = " ".join(line.strip() for line in lines)
        if len(text) > _LONGEST_COMMENT:
            text = text[: _LONGEST_COMMENT - 3] + "..."
        self.at = Origin(self.at.location, node.lineno, text)
        self.mark(last or node)

    def mark(self, node: Any) -> None:
        span = (node.lineno, node.end_lineno, node.col_offset, node.end_col_offset)
        location = Location(self.code.co_filename, self.code.co_name, *span)
        self.at = self.at._replace(location=location)

    def run(self, callee: Any, *args: Any) -> Value:
        """Emit a call that may do anything."""
        return self.call(callee, *args, effect=Effect.WRITES)

    # Names

    def temporary(self, stem: str) -> str:
        self.count += 1
        return f"${stem}#{self.count}"

    def mangled(self, name: str) -> str:
        owner = (self.definition.class_name or "").lstrip("_")
        private = owner and name.startswith("__") and not name.endswith("__")
        return f"_{owner}{name}" if private else name

    def key(self, name: str) -> str:
        name = self.mangled(name)
        return self.renamed.get(name, name)

    def assigned_in(self, nodes: Iterable[Any]) -> list[str]:
        return [self.key(name) for name in scopes.bound_names(nodes)]

    def declare(self, key: str, value: Operand = _UNBOUND) -> None:
        self.locals.add(key)
        if _stem(key) in self.captured and not key.startswith("$"):
            self.cells[key] = self.call(intrinsics.new_cell, value, name=f"{_stem(key)}_cell")
        else:
            self.values[key] = value
        if self.marks_bindings and key in self.cells and key.isidentifier():
            self.do(binding, key, self.cells[key])

    def is_local(self, key: str) -> bool:
        return key in self.locals or key.startswith("$")

    def peek(self, key: str) -> Operand:
        """What a variable that is not global holds, which may be UNBOUND."""
        if key not in self.cells:
            return self.values.get(key, _UNBOUND)
        value = self.call(intrinsics.load_cell, self.cells[key], name=_stem(key))
        self.maybe_unbound.add(value)
        return value

    def load(self, key: str) -> Operand:
        if key not in self.cells and not self.is_local(key):
            return self.call(intrinsics.load_global, self.function, key, effect=Effect.RAISES)
        value = self.peek(key)
        if self.may_be_unbound(value) and not key.startswith("$"):
            variable = f"{'free' if self.is_free(key) else 'local'} variable {_stem(key)!r}"
            return self.call(intrinsics.bound, value, variable, effect=Effect.RAISES)
        return value

    def is_free(self, key: str) -> bool:
        """Before Python 3.12, a comprehension is a function, with only its targets as locals."""
        if self.renamed and sys.version_info < (3, 12):
            return key not in self.renamed.values()
        return not self.is_local(key)

    def store(self, key: str, value: Operand) -> None:
        if isinstance(value, Value) and value.name is None and not key.startswith("$"):
            value.name = _stem(key)
        if key in self.cells:
            self.do(intrinsics.store_cell, self.cells[key], value)
        elif self.is_local(key):
            self.values[key] = value
        else:
            self.do(intrinsics.store_global, self.function, key, value)
        is_plain = key in self.locals and key.isidentifier() and key not in self.captured
        if self.marks_bindings and is_plain:
            self.do(binding, key, value)

    def may_be_unbound(self, value: Operand) -> bool:
        return value.value is UNBOUND if isinstance(value, Const) else value in self.maybe_unbound

    def merged(self, key: str, *sources: Operand) -> Value:
        value = Value(name=_stem(key) or None)
        if any(map(self.may_be_unbound, sources)):
            self.maybe_unbound.add(value)
        return value

    # Control flow

    def branch(
        self, condition: Operand, then: Callable[[], Any], orelse: Callable[[], Any] = tuple
    ) -> None:
        """Emit an `if`, and merge the variables that its sides leave different."""
        before, sides = self.values, []
        for fill in (then, orelse):
            self.values = dict(before)
            with self.inside() as region:
                fill()
            sides.append((region, self.values))
        (then_region, left), (else_region, right) = sides
        self.values, results = dict(before), []
        for key in {**left, **right}:
            a, b = left.get(key, _UNBOUND), right.get(key, _UNBOUND)
            if a is b:
                self.values[key] = a
            else:
                then_region.yields.append(a)
                else_region.yields.append(b)
                self.values[key] = result = self.merged(key, a, b)
                results.append(result)
        self.add(If(results, condition, then_region, else_region, self.at))

    def choose(
        self, condition: Operand, then: Callable[[], Operand], orelse: Callable[[], Operand]
    ) -> Operand:
        """Emit a conditional expression."""
        key = self.temporary("")
        self.branch(condition, lambda: self.store(key, then()), lambda: self.store(key, orelse()))
        return self.values.pop(key)

    def chain(self, links: list[Link], last: Callable[[], Any]) -> None:
        """Emit each link inside the one before. A long chain is cut into consecutive runs."""

        def nested(run: list[Link], innermost: Callable[[], Any]) -> Any:
            return run[0](lambda: nested(run[1:], innermost)) if run else innermost()

        if len(links) <= DEEPEST_ELSE:
            nested(links, last)
            return
        undecided = self.temporary("undecided")

        def attempt(run: list[Link]) -> None:
            self.store(undecided, Const(False))
            nested(run, lambda: self.store(undecided, Const(True)))

        self.store(undecided, Const(True))
        for start in range(0, len(links), DEEPEST_ELSE):
            run = links[start : start + DEEPEST_ELSE]
            self.branch(self.load(undecided), functools.partial(attempt, run))
        self.branch(self.values.pop(undecided), last)

    def first_of(self, steps: list[Step], stop: bool, last: Callable[[], Operand]) -> Operand:
        """The value of the first step whose condition is `stop`, or else `last`."""
        key = self.temporary("")

        def link(step: Step, rest: Callable[[], Any]) -> None:
            condition, value = step()
            sides = [lambda: self.store(key, value()), rest]
            self.branch(condition, *(sides if stop else sides[::-1]))

        self.store(key, Const(intrinsics.UNSET))
        links: list[Link] = [functools.partial(link, step) for step in steps]
        self.chain(links, lambda: self.store(key, last()))
        return self.values.pop(key)

    def first_truth(self, tests: list[Callable[[], Operand]], stop: bool) -> Operand:
        """Whether any test holds, if `stop` is true; and otherwise whether all do."""
        if not tests:
            return Const(not stop)
        steps = [functools.partial(lambda t: (t(), lambda: Const(stop)), t) for t in tests[:-1]]
        return self.first_of([*steps], stop, tests[-1])

    def loop(
        self,
        source: Operand | None,
        guard: str | None,
        nodes: list[Any],
        fill: Callable[[Value], Any],
    ) -> None:
        """Emit a loop that carries the frontend's flags and whatever `nodes` assign."""
        flags = [key for key in self.values if key.startswith("$")]
        names = [key for key in self.assigned_in(nodes) if self.is_local(key)]
        keys = [key for key in (*flags, *names) if key not in self.cells]
        inits = [self.peek(key) for key in keys]
        doubt = [_UNBOUND] if scopes.unbinds(nodes) else []
        carried = [self.merged(key, init, *doubt) for key, init in zip(keys, inits, strict=True)]
        item, before = Value(), self.values
        self.values = {**before, **dict(zip(keys, carried, strict=True))}
        with self.inside(Region(carried if source is None else [item, *carried])) as body:
            fill(item)
            body.yields = [self.peek(key) for key in keys]
        results = [self.merged(key, value) for key, value in zip(keys, carried, strict=True)]
        self.values = {**before, **dict(zip(keys, results, strict=True))}
        position = None if guard is None else keys.index(guard)
        self.add(Loop(results, source, inits, body, position, self.at))

    @contextlib.contextmanager
    def spilled(self, node: Any) -> Iterator[None]:
        """Keep in cells what `node` assigns, since an exception may leave it at any point."""
        flags = [key for key in self.values if key.startswith("$")]
        keys = [key for key in self.assigned_in([node]) if self.is_local(key)]
        keys += flags if scopes.jumps([node]) else []
        keys = [key for key in keys if key not in self.cells]
        for key in keys:
            self.cells[key] = self.call(intrinsics.new_cell, self.peek(key), name=_stem(key))
            self.values.pop(key, None)
        yield
        for key in keys:
            self.values[key] = self.peek(key)
            del self.cells[key]

    @contextlib.contextmanager
    def comprehension_scope(self, generators: list[Any]) -> Iterator[None]:
        """Give the targets of a comprehension variables of their own."""
        outer, self.renamed = self.renamed, dict(self.renamed)
        targets = [node for generator in generators for node in gast.walk(generator.target)]
        names = {self.mangled(name) for name in scopes.bound_names(targets)}
        for name in sorted(names):
            self.renamed[name] = self.temporary(name)[1:]
            self.declare(self.renamed[name])
        yield
        for name in names:
            self.values.pop(self.renamed[name], None)
            self.cells.pop(self.renamed[name], None)
        self.renamed = outer


def _stem(key: str) -> str:
    return key.lstrip("$").partition("#")[0]
