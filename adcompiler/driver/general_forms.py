"""Compiles functions for the general path, and serves the tape as its compiler."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

from adcompiler.backends.python.releases import with_releases
from adcompiler.backends.python.writer import Module, write_module
from adcompiler.driver import modules
from adcompiler.driver.cache import COUNTS
from adcompiler.driver.checkpointed_loops import CheckpointedLoop
from adcompiler.driver.options import Options
from adcompiler.driver.typed_loops import OfferedLoop
from adcompiler.frontend.lowered import lowered_with_bindings
from adcompiler.runtime.by_code import ByCode
from adcompiler.tape import dispatch, one_call, unseen
from adcompiler.tape.core import Tape
from adcompiler.tape.instrument import record


@dataclass
class General:
    """The general form of one code object, which serves all types and all closures."""

    module: Module
    run: Callable[..., Any]
    loops: list[OfferedLoop]
    checkpointed: list[CheckpointedLoop]


GENERAL: ByCode[General] = ByCode()


def general_form(function: FunctionType) -> General:
    if known := GENERAL.get(function.__code__):
        return known
    untyped = lowered_with_bindings(function)
    recorded, loops = record(untyped)
    title = (
        f"{untyped.name} on the general path: the tape resolves each call, and keeps its pullback"
    )
    forward = replace(recorded, name=f"{untyped.name}_forward")
    key = modules.key_of(untyped, "general")
    module = modules.cached_module(key, lambda: with_releases(write_module(title, [forward])))
    home = function.__globals__.get("__name__", "")
    run = modules.execute_in_place(module, untyped.at.location, home)
    checkpointed = [CheckpointedLoop(untyped, loop) for loop in loops]
    general = General(module, run, list(map(OfferedLoop, loops)), checkpointed)
    return GENERAL.put(function.__code__, general)


class TapeCompiler:
    resolve, watch_threads = staticmethod(dispatch.resolve), staticmethod(unseen.Threads)

    def __init__(self, options: Options) -> None:
        self.options = options
        self.rejects_writes = options.mutation == "reject"

    def transformed(self, function: FunctionType) -> Callable[..., Any]:
        known = GENERAL.get(function.__code__)
        COUNTS.memory_hits += known is not None
        return (known or general_form(function)).run

    def typed_loop(self, tape: Tape, function: FunctionType, number: int, args: Any) -> Any:
        general = general_form(function)
        if (loop := general.checkpointed[number]).is_marked(args):
            return loop.run(tape, function, args, self.options)
        return general.loops[number].run(tape, args, self.options)


one_call.COMPILERS.append(TapeCompiler(Options("numpy", "rewrite")))
