"""Takes functions in the loop IR, and returns their machine code, by way of the disk cache."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple
from typing import Any, NamedTuple

from adcompiler.backends.llvm import machine, pool
from adcompiler.backends.llvm.emission import module_text
from adcompiler.driver import cache
from adcompiler.driver.marshalling import Machine
from adcompiler.ir.nodes import Function
from adcompiler.locations import Location
from adcompiler.loops.instructions import Symbol
from adcompiler.runtime.edges import Site
from adcompiler.runtime.speculation import Refused


class Lowered(NamedTuple):
    """`shadowed` and `edges` are as a `Pair` has them. `notes` are kept with the code, as JSON.

    `rare` names the functions that seldom run.
    """

    functions: Sequence[Function]
    shadowed: Sequence[int] = ()
    edges: Sequence[tuple[Location, str]] = ()
    notes: Any = None
    rare: Sequence[str] = ()


def machine_for(
    key: str,
    lower: Callable[[], Lowered | Refused],
    memory: float,
    steps: Callable[[int], Mapping[str, Any]] | None = None,
) -> Machine | Refused:
    """`steps` gives the callbacks of each step."""
    entry, is_on_disk = cache.fetch(
        cache.digest(key, machine.fingerprint()), ".o", lambda: _compiled(lower())
    )
    line, _, code = entry.partition(b"\n")
    description = json.loads(line)
    if "refused" in description:
        places, reason = description["refused"]
        return Refused([Location(*place) for place in places], reason)
    symbols = [Symbol(a, b, c, tuple(types)) for a, b, c, types in description["symbols"]]
    served = {s: steps(int(s.module))[s.name] for s in symbols if steps and s.kind == "step"}
    if any(symbol.kind == "pool" for symbol in symbols):
        machine.thread_pool(_pool_code)
    edges = [Site(Location(*place), kind, key) for place, kind in description["edges"]]
    loaded, (sites, words) = machine.Loaded(code, symbols, served), description["needs"]
    made = Machine(loaded, (sites, words, memory), description["shadowed"], edges, bool(served))
    made.notes, made.is_on_disk = description["notes"], is_on_disk
    return made


def _compiled(lowered: Lowered | Refused) -> bytes:
    """A line that describes the code, or says why there is none, and then the object file."""
    if isinstance(lowered, Refused):
        return json.dumps({"refused": lowered.args}).encode()
    text, imports = module_text(lowered.functions, lowered.rare)
    description = {
        "symbols": [*map(astuple, imports.symbols)],
        "needs": [imports.sites, imports.words],
        "shadowed": lowered.shadowed,
        "edges": lowered.edges,
        "notes": lowered.notes,
    }
    return json.dumps(description).encode() + b"\n" + machine.object_file(text)


def _pool_code() -> bytes:
    key = cache.digest(pool.TEXT, machine.fingerprint())
    return cache.fetch(key, ".o", lambda: machine.object_file(pool.TEXT))[0]
