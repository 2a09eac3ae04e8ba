"""Runs a loop over `ad.checkpointed` as about √n checkpoints, each of which may be typed code."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import FunctionType
from typing import Any, NoReturn

from adcompiler.backends.python.releases import with_releases
from adcompiler.backends.python.writer import write_module
from adcompiler.driver import modules
from adcompiler.driver.options import Options
from adcompiler.driver.typed_loops import TypedLoop
from adcompiler.ir.nodes import Call, Const, Declined, Function, Loop, Operand, Region, Value, uses
from adcompiler.runtime.checkpoints import checkpoint, checkpointed
from adcompiler.tape import windows
from adcompiler.tape.checkpointing import can_replay, run_checkpointed
from adcompiler.tape.core import Tape
from adcompiler.tape.instrument import record_part, resumable
from adcompiler.tape.windows import Source
from adcompiler.typed.specialise.calls import handles

Read = Callable[[Operand], Any]
_FIRST_CHUNK = 8


@handles(checkpoint, checkpoint.__call__, checkpointed, checkpointed.__iter__)
def _give_way(*args: Any, **kwargs: Any) -> NoReturn:
    """Typed code would inline these, and so save every intermediate."""
    raise Declined("a checkpoint is followed only at run time")


class CheckpointedLoop:
    """`offered` is a loop of `function`, after the calls in its header."""

    def __init__(self, function: Function, offered: Function) -> None:
        *header, loop = offered.body.ops
        assert isinstance(loop, Loop)
        self.function, self.offered, self.loop = function, offered, loop
        self.header = {op.result: op for op in header if isinstance(op, Call)}
        named = {loop.source, *uses(header)}
        self.in_header = [i for i, param in enumerate(offered.body.params) if param in named]
        self.compiled: Callable[..., Any] | None = None

    def is_marked(self, args: tuple[Any, ...]) -> bool:
        for position in self.in_header:
            if args[position] is checkpointed or type(args[position]) is checkpointed:
                return True
        return False

    @functools.cached_property
    def part(self) -> Function:
        return resumable(self.offered)

    @functools.cached_property
    def typed(self) -> TypedLoop:
        """The part as a function of a source, in place of its iterator."""
        body, source = self.part.body, Value(name="source")
        opening = Call([body.params[0]], Const(windows.opened), (source,), {}, self.loop.at)
        region = Region([source, *body.params[1:]], [opening, *body.ops], body.yields)
        return TypedLoop(replace(self.part, body=region))

    def general(self, tape: Tape, owner: FunctionType, *args: Any) -> Any:
        if self.compiled is None:
            with modules.LOCK:
                part = record_part(self.function, self.part)
                title = f"Some iterations of a checkpointed loop of {self.function.name}"
                key = modules.key_of(part, "part")
                module = modules.cached_module(
                    key, lambda: with_releases(write_module(title, [part]))
                )
            home = owner.__globals__.get("__name__", "")
            self.compiled = modules.execute_in_place(module, self.loop.at.location, home)
        results = self.compiled(tape, owner, *args)
        return (results,) if len(self.loop.results) == 1 else results or ()

    def run(self, tape: Tape, owner: FunctionType, args: tuple[Any, ...], options: Options) -> Any:
        given = dict(zip(self.offered.body.params, args, strict=True))

        def read(operand: Any) -> Any:
            return operand.value if isinstance(operand, Const) else given[operand]

        loop, carried = self.loop, list(map(read, self.loop.inits))
        others = tuple(map(read, self.part.body.params[1 + len(carried) :]))
        assert loop.source is not None
        source = self._source(loop.source, read)
        if source is not None:
            chunks = self._chunks(source, can_replay(tape))
        else:
            # An iterator may do anything, so it is advanced between checkpoints of one item each.
            items = self._iterator(tape, loop.source, read)
            chunks = (((iter, (item,)), 0, 1) for item in items)
        for chunk in chunks:
            state = (*carried, *others)
            body = functools.partial(self._iterations, owner, options, *chunk, state)
            roots = owner, *windows.sequences(chunk[0]), *state
            carried = run_checkpointed(tape, body, roots, self)
            if loop.guard is not None and not carried[loop.guard]:
                break
        return carried

    def _iterations(
        self,
        owner: FunctionType,
        options: Options,
        source: Source,
        start: int,
        stop: int,
        state: tuple[Any, ...],
        tape: Tape,
    ) -> Any:
        window, done = windows.window(tape, source, start, stop), None
        if windows.is_sliced(source):
            done = self.typed.run_counted(tape, (window, *state), options, windows.length(window))
        if done is not None:
            return done
        return self.general(tape, owner, windows.opened_on(tape, window), *state)

    def _chunks(self, source: Source, is_split: bool) -> Iterator[tuple[Source, int, int]]:
        """A loop that may stop early starts with short chunks, so its own length sets theirs."""
        start = 0
        while start < (count := windows.length(source)):
            horizon = count if self.loop.guard is None else min(count, 4 * start + _FIRST_CHUNK**2)
            size = math.isqrt(horizon - 1) + 1 if is_split else count
            # A short rest would be too short for typed code.
            size += (count - start - size) * (0 < count - start - size < size // 2)
            yield source, start, start + size
            start += size

    def _source(self, operand: Operand, read: Read) -> Source | None:
        op = self.header.get(operand) if isinstance(operand, Value) else None
        if op is None:
            return windows.source_of(read(operand))
        maker, args, named = read(op.callee), list(op.args), dict(op.kwargs)
        if maker is enumerate and len(args) == 2 and not named:
            args, named = args[:1], {"start": args[1]}
        parts = [part for arg in args if (part := self._source(arg, read))]
        if len(parts) < len(args) or any(arg in self.header for arg in named.values()):
            return None
        return windows.applied(maker, parts, {name: read(arg) for name, arg in named.items()})

    def _iterator(self, tape: Tape, operand: Operand, read: Read) -> Any:
        op = self.header.get(operand) if isinstance(operand, Value) else None
        if op is None:
            return read(operand)
        args = [self._iterator(tape, arg, read) for arg in op.args]
        named = {name: read(arg) for name, arg in op.kwargs.items()}
        return tape.call(read(op.callee), *args, **named)
