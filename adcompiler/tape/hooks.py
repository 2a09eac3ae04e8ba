"""`ad.hook` on the general path."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from adcompiler.errors import MissingRuleError
from adcompiler.runtime.frames import call_site
from adcompiler.structures import trees
from adcompiler.tape.core import Tape, handles
from adcompiler.tape.entries import Ends, Entry, show_at
from adcompiler.tape.memory import Node
from adcompiler.tape.structure_nodes import Outputs, Where, nodes_of
from adcompiler.tape.walks import Outermost, Walk


@handles(trees.hook)
def _hook(tape: Tape, x: Any, fn: Callable[[Any], Any]) -> Any:
    plain = trees.hook(x, fn)
    if not nodes_of(tape, x, "ad.hook"):
        return plain
    outputs = Outputs(tape, x, copy=True, inputs=[])
    sources = [tape.node(own) for own, _ in outputs.made]
    tape.entries.append(_Hooked(outputs, sources, fn, call_site()))
    tape.hooks.append(tape.depth)
    return outputs.value


@dataclass(eq=False, slots=True)
class _Hooked(Entry):
    outputs: Outputs
    sources: list[Node | None]
    fn: Callable[[Any], Any]
    where: Where

    def ends(self) -> Ends:
        return self.sources, self.outputs.nodes

    def pull(self, walk: Outermost) -> None:
        if (d := self.outputs.take(walk)) is None:
            return
        try:
            changed = walk.call(self.fn, walk.copied(d))
        except BaseException as error:
            show_at(error, self.where)
            raise
        if changed is None:
            cause = "the function given to ad.hook returned None"
            raise MissingRuleError(cause, "Return the cotangent, changed or not.", self.where())
        parts = self.outputs.paired(walk.call, changed, self.where)
        for source, part in zip(self.sources, parts, strict=True):
            if source and part is not None:
                walk.send(source, walk.copied(part))

    def push(self, walk: Walk) -> None:
        for source, target in zip(self.sources, self.outputs.nodes, strict=True):
            walk.put(target, walk.peek(source))
