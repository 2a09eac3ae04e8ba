"""One differentiated call on the general path, from its arguments to their cotangents."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adcompiler.errors import Location, MutationError, UnsupportedError
from adcompiler.runtime import layout, trees
from adcompiler.runtime.arguments import Arguments
from adcompiler.runtime.general import arrays
from adcompiler.runtime.general.frames import HEADROOM
from adcompiler.runtime.general.memory import Node, Twin, shared_write
from adcompiler.runtime.general.routes import other_route
from adcompiler.runtime.general.tape import Compiler, Tape
from adcompiler.runtime.support import cotangent_like


class Recording:
    """Runs the forward pass. `result` is what the function returned."""

    def __init__(
        self,
        compiler: Compiler,
        function: Any,
        arguments: Arguments,
        kwargs: dict[str, Any],
        private: bool,
        where: Callable[[], Location],
    ) -> None:
        self.tape = tape = Tape(compiler, private)
        self.arguments, self.where = arguments, where
        self.twins: dict[int, Twin] = {}
        self.leaves = [self._enter(*numbered) for numbered in enumerate(arguments.leaves)]
        self.inputs = [tape.activate(leaf) for leaf in self.leaves]
        try:
            with HEADROOM:
                self.result = tape.call(function, *arguments.with_leaves(self.leaves), **kwargs)
        finally:
            self._leave()
        self.everything: list[Node] = []
        if private:
            self.everything += [*tape.slots.values(), *tape.allocations.values()]

    def _enter(self, position: int, leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray) and type(copy := trees.fresh(leaf)) is type(leaf):
            return copy
        if type(leaf) not in arrays.PLAIN_ARRAYS:
            cause = f"a differentiated argument holds a {type(leaf).__name__}"
            raise UnsupportedError(cause, "Convert it with np.asarray or float.", [self.where()])
        self.twins[position] = twin = Twin(leaf, layout.private_copy(leaf))
        allocation = self.tape.allocation(leaf)
        allocation.twins = [*(allocation.twins or ()), twin]
        return twin.copy

    def _leave(self) -> None:
        """Leave the arguments as the plain call would."""
        self.arguments.restore_structures(self.leaves, self.where)
        converted = dict(self.arguments.converted)
        for position, twin in self.twins.items():
            if not self.tape.allocation(twin.copy).written:
                continue
            others = [other for other in self.twins.values() if other is not twin]
            if twin.reached or any(layout.overlap(twin.original, o.original) for o in others):
                raise shared_write([self.where()])
            if position in converted:
                cause = "an integer array is differentiated as float64, and then written to"
                raise MutationError(cause, "Pass an array of floats.", [self.where()])
            twin.original[...] = twin.copy

    def nodes(self, outputs: Sequence[Any]) -> list[Node | None]:
        """End the forward pass, and say where the cotangents of `outputs` go."""
        nodes = [self.tape.node(output) for output in outputs]
        for twin in self.twins.values():
            if twin.reached and not self.tape.allocation(twin.copy).used:
                raise other_route(self.where())
        self.tape.close()
        return nodes

    def pull(self, nodes: Sequence[Node | None], cotangents: Sequence[Any]) -> list[Any]:
        """The cotangent of each leaf of the arguments."""
        for node in self.everything:
            node.take()
        for target, d in zip(nodes, cotangents, strict=True):
            if target and d is not None:
                arrays.send(target, d)
        self.tape.run_backward()
        taken = [node.take() for node in self.inputs]
        for position, twin in self.twins.items():
            if twin.reached and taken[position] is None and not self.tape.private:
                raise other_route(self.where())
        pairs = zip(taken, self.arguments.leaves, strict=True)
        return [cotangent_like(0 if d is None else d, leaf) for d, leaf in pairs]
