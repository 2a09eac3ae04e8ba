"""One differentiated call on the general path, from its arguments to their derivatives."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from adcompiler.errors import MutationError, UnsupportedError
from adcompiler.locations import Location
from adcompiler.runtime import layout
from adcompiler.runtime.device import is_array
from adcompiler.runtime.edges import NOTED, will_write
from adcompiler.runtime.frames import HEADROOM
from adcompiler.runtime.support import cotangent_like
from adcompiler.structures import foreign, stand_ins, trees
from adcompiler.structures.arguments import Arguments
from adcompiler.structures.changes import restore_structures
from adcompiler.structures.vectors import Layout, moved, neighbourhood
from adcompiler.tape import arrays, sweeps
from adcompiler.tape.core import Compiler, Tape
from adcompiler.tape.entries import Sum
from adcompiler.tape.memory import Node, Twin, shared_write
from adcompiler.tape.reach import reaches_active
from adcompiler.tape.routes import other_route
from adcompiler.tape.streaming import StreamingTape
from adcompiler.tape.sweeps import Nodes
from adcompiler.tape.walks import OUTERMOST, Walk

_INNER_SEEDS = 100


class Pass:
    """A function's run on copies of the differentiated leaves, whose nodes are `inputs`.

    `result` is what the function returned. `hooks` has 0 if it called `ad.hook`, and more if a
    derivative inside it did.
    """

    entries: list[Any]

    def __init__(self, tape: Tape, arguments: Arguments, where: Callable[[], Location]) -> None:
        self.tape, self.arguments, self.where = tape, arguments, where
        self.twins: dict[int, Twin] = {}
        if NOTED.watch:
            NOTED.watch.will_record()
        self.leaves = self._copies()
        self.inputs = [tape.activate(leaf) for leaf in self.leaves]

    def _copies(self) -> list[Any]:
        return [self._copy(*numbered) for numbered in enumerate(self.arguments.leaves)]

    def _copy(self, position: int, leaf: Any) -> Any:
        if not is_array(leaf) and type(copy := trees.fresh(leaf)) is type(leaf):
            return copy
        if not arrays.is_plain_array(leaf):
            cause = f"a differentiated argument holds a {type(leaf).__name__}"
            raise UnsupportedError(cause, "Convert it with np.asarray or float.", [self.where()])
        self.twins[position] = twin = Twin(leaf, layout.private_copy(leaf))
        return twin.copy

    def _run(self, function: Any, kwargs: dict[str, Any]) -> None:
        for twin in self.twins.values():
            allocation = self.tape.allocation(twin.original)
            allocation.twins = [*(allocation.twins or ()), twin]
        spans = self.arguments.spans.items()
        self.tape.variables += (own := [(function, at, self.inputs[span]) for at, span in spans])
        earlier = len(self.tape.hooks)
        try:
            with HEADROOM:
                args = self.arguments.with_leaves(self.leaves)
                self.tape.doubles.add(self.arguments.copies())
                self.result = self._opened(self.tape.call(function, *args, **kwargs))
            if self.tape.dropped:
                raise self.tape.dropped
            self.hooks = {depth - self.tape.depth for depth in self.tape.hooks[earlier:]}
        except MemoryError:
            if not self.tape.depth:  # its cycles would hold it until the collector runs
                self.tape.entries.clear()
                self.tape.slots.clear()
            raise
        finally:
            del self.tape.variables[len(self.tape.variables) - len(own) :]
            is_written = any(self.tape.allocation(t.copy).written for t in self.twins.values())
            restore_structures(self.arguments, self.leaves, is_written, self.where)

    def _opened(self, result: Any) -> Any:
        """The result with a stand-in for each table, so that its floats are a leaf like others."""
        if trees.is_float_leaf(result) or not any(
            map(self._is_active_table, trees.leaves(result, whole=stand_ins.STAND_INS))
        ):
            return result
        self.arguments.has_stand_ins = True

        def opened(leaf: Any) -> Any:
            if not self._is_active_table(leaf):
                return leaf
            return stand_ins.stand_in(leaf, self.tape.call(foreign.numbers, leaf))

        return trees.rebuild(result, opened, whole=stand_ins.STAND_INS)

    def _is_active_table(self, leaf: Any) -> bool:
        return bool(trees.table_kind(type(leaf))) and reaches_active(self.tape, [leaf])

    def _write_back(self, write: Callable[..., None]) -> None:
        """Leave the arguments as the plain call would."""
        converted = self.arguments.converted
        for position, twin in self.twins.items():
            if not self.tape.allocation(twin.copy).written:
                continue
            others = [other for other in self.twins.values() if other is not twin]
            if twin.reached or any(layout.overlap(twin.original, o.original) for o in others):
                raise shared_write([self.where()])
            if position in converted:
                cause = f"{converted[position]} is differentiated as a copy, and then written to"
                raise MutationError(cause, "Pass a NumPy array of floats.", [self.where()])
            will_write(twin.original)
            write(twin.original, ..., twin.copy)

    def nodes(self, outputs: Sequence[Any]) -> list[Node | None]:
        """End the forward pass, and say where the cotangents of `outputs` go."""
        nodes = [self.tape.node(output) for output in outputs]
        for twin in self.twins.values():
            if twin.reached and not self.tape.allocation(twin.copy).used:
                raise other_route(self.where())
        return nodes

    def pull_on(self, tape: Tape | None, nodes: Nodes, seeds: Sequence[Any]) -> list[Any]:
        """The cotangent of each leaf of the arguments, computed through `tape`."""
        found = sweeps.pulled(tape, self.entries, self.inputs, nodes, seeds)
        return list(map(Walk(tape).like, found, self.arguments.leaves))

    def push_on(self, tape: Tape | None, nodes: Nodes, seeds: Sequence[Any]) -> list[Any]:
        """The tangent of each of `nodes`, or None where it is zero, computed through `tape`."""
        return sweeps.pushed(tape, self.entries, self.inputs, nodes, seeds)


class Recording(Pass):
    """The outermost call, for a pullback. With `walked`, it may be walked forward too."""

    def __init__(
        self,
        compiler: Compiler,
        function: Any,
        arguments: Arguments,
        kwargs: dict[str, Any],
        private: bool,
        where: Callable[[], Location],
        walked: bool = False,
    ) -> None:
        super().__init__(tape := Tape(compiler, private), arguments, where)
        tape.is_walked |= walked
        self.entries = tape.entries
        try:
            self._run(function, kwargs)
        finally:
            self._write_back(operator.setitem)
        self.everything: list[Node] = []
        if private:
            self.everything += [*tape.slots.values(), *tape.allocations.values()]

    def nodes(self, outputs: Sequence[Any]) -> list[Node | None]:
        nodes = super().nodes(outputs)
        self.tape.close()
        return nodes

    def pull(self, nodes: Nodes, cotangents: Sequence[Any]) -> list[Any]:
        """The cotangent of each leaf of the arguments."""
        for node in self.everything:
            node.take()
        for target, d in zip(nodes, cotangents, strict=True):
            if target and d is not None:
                OUTERMOST.send(target, d)
        self.tape.run_backward()
        taken = [node.take() for node in self.inputs]
        for position, twin in self.twins.items():
            if twin.reached and taken[position] is None and not self.tape.private:
                raise other_route(self.where())
        pairs = zip(taken, self.arguments.leaves, strict=True)
        return [cotangent_like(0 if d is None else d, leaf) for d, leaf in pairs]

    def pull_on(self, tape: Tape | None, nodes: Nodes, seeds: Sequence[Any]) -> list[Any]:
        return self.pull(nodes, seeds) if tape is None else super().pull_on(tape, nodes, seeds)


class Inner(Pass):
    """A call inside a differentiated function, which records on that function's tape."""

    def __init__(
        self,
        tape: Tape,
        function: Any,
        arguments: Arguments,
        kwargs: dict[str, Any],
        where: Callable[[], Location],
    ) -> None:
        super().__init__(tape, arguments, where)
        for node, leaf in zip(self.inputs, arguments.leaves, strict=True):
            if source := tape.node(leaf):
                tape.entries.append(Sum(node, [source]))
        try:
            with tape.level() as self.entries:
                self._run(function, kwargs)
        finally:
            tape.doubles.remove(arguments.copies())
            for twin in self.twins.values():
                allocation = tape.allocation(twin.original)
                allocation.twins = [t for t in allocation.twins or () if t is not twin] or None
            self._write_back(lambda *write: arrays.write(tape, *write))

    def _copies(self) -> list[Any]:
        """In a probe they move too, since an edge of theirs may not move with the outer ones."""
        copies = super()._copies()
        if not (NOTED.watch and (step := NOTED.watch.step) and copies):
            return copies
        own = Layout(copies)
        found = moved(own, step * neighbourhood(own, seed=_INNER_SEEDS + self.tape.depth)[1])
        for position, twin in self.twins.items():
            twin.copy = found[position]
        return found


class Streamed(Pass):
    """The outermost call in forward mode, which starts from a tangent for each leaf."""

    def __init__(
        self,
        compiler: Compiler,
        function: Any,
        arguments: Arguments,
        kwargs: dict[str, Any],
        where: Callable[[], Location],
        seeds: Sequence[Any],
    ) -> None:
        super().__init__(tape := StreamingTape(compiler), arguments, where)
        assert tape.tangents is not None
        self.walk = tape.tangents
        for node, t in zip(self.inputs, seeds, strict=True):
            self.walk.put(node, self.walk.copied(t))
        try:
            self._run(function, kwargs)
        finally:
            self._write_back(operator.setitem)

    def tangents(self, outputs: Sequence[Any]) -> list[Any]:
        """End the pass, and give the tangent of each of `outputs`, or None where it is zero."""
        nodes = self.nodes(outputs)
        if self.walk.is_in_doubt:
            sweeps.confirm(self.tape.entries, nodes)
        self.tape.close()
        return list(map(self.walk.peek, nodes))
