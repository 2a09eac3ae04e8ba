"""Repeats a derivative that typed code gave, for arguments of the same structure, with little else.

A shortcut is generated code that takes the arguments apart, calls the program's guard and its code,
and puts the derivative together. Where anything differs it returns None, having done nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from adcompiler.driver.cache import COUNTS
from adcompiler.driver.programs import Program
from adcompiler.driver.usual_edges import Usual, on_host, situation
from adcompiler.runtime.device import is_device
from adcompiler.runtime.edges import NOTED
from adcompiler.runtime.registry import REGISTRY
from adcompiler.runtime.support import handed_over
from adcompiler.structures import trees
from adcompiler.structures.arguments import Arguments
from adcompiler.tape.debugging import DEBUGGING

# From a call's arguments and keywords, to its result and its derivative.
Shortcut = Callable[[tuple[Any, ...], dict[str, Any]], tuple[Any, Any] | None]
_MOST_SHORTCUTS, _MOST_LEAVES = 4, 256
_NUMBERS = (float, np.float64, np.float32)
_TEMPLATE = """\
def make(function, guard, run, finish, usual, epoch, k):
    def shortcut(args, kwargs):
        if REGISTRY.epoch != epoch or len(args) != {count} or DEBUGGING.get(): return None
{body}
        found = guard((function, ({rebuilt}), kwargs), lambda v: {is_active})
        if found is None: return None
        if outer := NOTED.counts: NOTED.counts = {{}}
        try:
            done = run(found[0])
            if done is None: return None
            if NOTED.counts: check(usual, args, ({leaves}))
        finally:
            if outer: NOTED.counts = outer
        COUNTS.memory_hits += 1
{ending}
    return shortcut
"""
_OF_GRADIENT = """\
        outputs, ({cotangents}) = done
        {gradients}= {handing}
        return finish(outputs, found[1]), {gradient}"""
_OF_MATRIX = """\
        def structured(blocks):
            {gradients}= blocks
            return {gradient}
        return finish(done, ({leaves}), structured)"""


class Repeat(NamedTuple):
    """`run` takes a program's inputs, and gives None if it fails.

    For a gradient it gives the outputs and the cotangents, and `finish` makes the result. For a
    matrix `finish` takes what it gives, the leaves, and what puts a part for each in their places.
    """

    run: Callable[[list[Any]], Any]
    finish: Callable[..., Any]
    is_matrix: bool = False


class OnEdge(Exception):
    """A shortcut has run the program, and met an edge that is not a usual one."""


def _check_counts(usual: Usual, args: tuple[Any, ...], leaves: tuple[Any, ...]) -> None:
    counts, NOTED.counts = on_host(NOTED.counts), {}
    if counts and usual.unusual(situation(args, leaves), counts):
        raise OnEdge


class Shortcuts:
    """Those of one derivative. A function that is called only once makes none."""

    def __init__(self, argnums: int | tuple[int, ...]) -> None:
        self.argnums, self.calls, self.epoch = argnums, 0, REGISTRY.epoch
        self.known: tuple[Shortcut, ...] = ()
        self.made: set[tuple[Program, str]] = set()

    def __reduce__(self) -> Any:
        return Shortcuts, (self.argnums,)

    def learn(
        self,
        function: Any,
        arguments: Arguments,
        program: Program,
        order: list[int],
        usual: Usual,
        repeat: Repeat,
    ) -> None:
        """`order` has the position among the leaves of each of the program's active inputs."""
        self.calls += 1
        if self.epoch != REGISTRY.epoch:
            self.known, self.made, self.epoch = (), set(), REGISTRY.epoch
        if self.calls < 2 or len(self.known) >= _MOST_SHORTCUTS:
            return
        # Only a program with no effect, that uses each leaf, needs no check of what they share.
        if program.written or program.typed.results.changes or program.effects is not None:
            return
        if not 0 < len(program.used) == len(arguments.leaves) <= _MOST_LEAVES:
            return
        writer = _Writer()
        text = writer.text(arguments.args, self.argnums, order, repeat.is_matrix)
        if text is not None and (program, text) not in self.made:
            self.made.add((program, text))
            parts = function, program.guard, repeat.run, repeat.finish, usual
            made = _maker(text)(*parts, self.epoch, writer.constants)
            self.known = (made, *self.known)


@functools.lru_cache(maxsize=256)
def _maker(text: str) -> Any:
    namespace = dict[str, Any](REGISTRY=REGISTRY, COUNTS=COUNTS, DEBUGGING=DEBUGGING, NOTED=NOTED)
    namespace |= {"handed_over": handed_over, "check": _check_counts}
    exec(compile(text, "<adcompiler shortcut>", "exec"), namespace)
    return namespace["make"]


class _Unusual(Exception):
    """An argument is more than floats and arrays in tuples, lists and dicts."""


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: list[Any] = []
        self.leaves: list[tuple[str, type]] = []
        self.mutable: dict[
            str, int
        ] = {}  # the lists and dicts of one argument, and their identities

    def text(
        self, args: tuple[Any, ...], argnums: Any, order: list[int], is_matrix: bool
    ) -> str | None:
        numbers = argnums if isinstance(argnums, tuple) else (argnums,)
        positions = [number % len(args) for number in numbers]
        if len(set(positions)) < len(positions):
            return None
        names = [f"a{position}" for position in range(len(args))]
        self.lines.append(f"{_listed(names)} = args")
        try:
            forms = {at: self._argument(names[at], args[at]) for at in positions}
        except (_Unusual, RecursionError):
            return None
        leaves = [name for name, _ in self.leaves]
        cotangents, fresh = [f"d_{name}" for name in leaves], [f"new_{name}" for name in leaves]
        if all(kind in _NUMBERS for _, kind in self.leaves):
            handing = _listed([f"type({name})(d_{name})" for name in leaves])
        else:
            handing = f"handed_over([{_listed(cotangents)}], [{_listed(leaves)}])"
        if len(leaves) > 1:
            self.lines.append(f"leaves = {{{_listed([f'id({name})' for name in fresh])}}}")
        gradient = [forms[position].replace("@", "d_") for position in positions]
        rebuilt = [forms.get(i, name).replace("@", "new_") for i, name in enumerate(names)]
        ending = (_OF_MATRIX if is_matrix else _OF_GRADIENT).format(
            leaves=_listed(leaves),
            cotangents=_listed([cotangents[position] for position in order]),
            gradients=_listed(cotangents),
            handing=handing,
            gradient=f"({_listed(gradient)})" if isinstance(argnums, tuple) else gradient[0],
        )
        return _TEMPLATE.format(
            count=len(args),
            body="\n".join(f"        {line}" for line in self.lines),
            rebuilt=_listed(rebuilt),
            leaves=_listed(leaves),
            is_active="id(v) in leaves" if len(leaves) > 1 else f"v is {fresh[0]}",
            ending=ending,
        )

    def _constant(self, value: Any) -> str:
        self.constants.append(value)
        return f"k[{len(self.constants) - 1}]"

    def _argument(self, name: str, value: Any) -> str:
        """The form of an argument in which no list or dict is twice."""
        self.mutable = {}
        form, count = self._form(name, value), len(self.mutable)
        if count > 1:
            identities = _listed([f"id({part})" for part in self.mutable])
            self.lines.append(f"if len({{{identities}}}) != {count}: return None")
        return form

    def _form(self, name: str, value: Any) -> str:
        """An expression for a structure like `value`, with "@" before the name of each leaf."""
        kind = type(value)
        self.lines.append(f"if type({name}) is not {self._constant(kind)}: return None")
        if kind in _NUMBERS or (
            (kind is np.ndarray or is_device(value)) and trees.is_float_leaf(value)
        ):
            self.leaves.append((name, kind))
            self.lines.append(
                f"new_{name} = " + (f"--{name}" if kind in _NUMBERS else f"{name}.view()")
            )
            return f"@{name}"
        if kind not in (tuple, list, dict) or not value:
            raise _Unusual
        if kind is not tuple:
            if id(value) in self.mutable.values():
                raise _Unusual
            self.mutable[name] = id(value)
        if kind is not dict:
            self.lines.append(f"if len({name}) != {len(value)}: return None")
        elif all(type(key) is str for key in value):
            self.lines.append(f"if [*{name}] != {self._constant([*value])}: return None")
        else:
            raise _Unusual
        names = [f"{name}_{position}" for position in range(len(value))]
        self.lines.append(f"{_listed(names)} = {name}{'.values()' * (kind is dict)}")
        parts = list(map(self._form, names, value.values() if kind is dict else value))
        if kind is dict:
            return f"dict(zip({name}, ({_listed(parts)})))"
        return f"[{_listed(parts)}]" if kind is list else f"({_listed(parts)})"


def _listed(items: list[str]) -> str:
    return "".join(f"{item}, " for item in items)
