"""The entries of a tape. Each is a linear map from the nodes that it reads to those that it sets.

`push` applies the map to tangents, and `pull` its transpose to cotangents. Both compute through
their walk, so the same code serves a derivative that is itself being differentiated.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from adcompiler.errors import ADError
from adcompiler.locations import Location
from adcompiler.runtime.device import IS_DEVICE, to_host
from adcompiler.tape.memory import Node, Window
from adcompiler.tape.walks import OUTERMOST, Outermost, Walk
from adcompiler.tracebacks import entry_at

Ends = tuple[Iterable[Node | None], Iterable[Node | None]]


class Entry:
    __slots__ = ()

    def __call__(self) -> None:
        self.pull(OUTERMOST)

    def ends(self) -> Ends:
        """The nodes that it reads, and those that it sets."""
        raise NotImplementedError

    def pull(self, walk: Outermost) -> None:
        raise NotImplementedError

    def push(self, walk: Walk) -> None:
        raise NotImplementedError


def show_at(error: BaseException, site: Callable[[], list[Location]]) -> None:
    """Put the lines of a call into the traceback of what its pullback raised."""
    for place in site():
        error.__traceback__ = entry_at(place, error.__traceback__)


def total(walk: Outermost, terms: Iterable[Any]) -> Any:
    """The sum of tangents, where None is zero."""
    found = None
    for term in terms:
        if term is not None:
            found = term if found is None else walk.call(operator.add, found, term)
    return found


@dataclass(eq=False, slots=True)
class Sum(Entry):
    """`target` has the derivative of the sum of `sources`, which may be just one."""

    target: Node
    sources: list[Node]

    def ends(self) -> Ends:
        return self.sources, [self.target]

    def pull(self, walk: Outermost) -> None:
        if (d := walk.take(self.target)) is not None:
            for source in self.sources:
                walk.send(source, d)

    def push(self, walk: Walk) -> None:
        walk.put(self.target, total(walk, map(walk.peek, self.sources)))


@dataclass(eq=False, slots=True)
class Read(Entry):
    """`target = source[index]`, where that is an element or a copy."""

    target: Node
    source: Window
    index: Any

    def ends(self) -> Ends:
        return [self.source], [self.target]

    def pull(self, walk: Outermost) -> None:
        if (d := walk.take(self.target)) is not None:
            walk.send_at(self.source, self.index, d)

    def push(self, walk: Walk) -> None:
        if (t := walk.peek(self.source)) is not None:
            walk.put(self.target, walk.call(operator.getitem, t, self.index))


class ElementRead(Read):
    __slots__ = ()

    def __call__(self) -> None:
        if (d := self.target.take()) is not None:
            shadow = self.source.allocation.shadow(self.source.primal)
            shadow[self.index] += to_host(d) if IS_DEVICE[type(d)] else d


@dataclass(eq=False, slots=True)
class Assignment(Entry):
    """`target[index] = source`, which is None for a constant."""

    target: Window
    index: Any
    source: Node | None

    def ends(self) -> Ends:
        return [self.source, self.target], [self.target]

    def pull(self, walk: Outermost) -> None:
        d = walk.take_at(self.target, self.index)
        if d is not None and self.source:
            walk.send(self.source, d)

    def push(self, walk: Walk) -> None:
        walk.put_at(self.target, self.index, walk.peek(self.source))


@dataclass(eq=False, slots=True)
class Distrusted(Entry):
    """A value whose derivative is not known, and which no result may therefore depend on."""

    node: Node
    refusal: Callable[[], ADError]

    def ends(self) -> Ends:
        return [], [self.node]

    def pull(self, walk: Outermost) -> None:
        # A zero may still have a derivative, if this walk is differentiated.
        if (d := walk.take(self.node)) is not None and (walk.tape or np.any(d)):
            raise self.refusal()

    def push(self, walk: Walk) -> None:
        walk.is_in_doubt = True
