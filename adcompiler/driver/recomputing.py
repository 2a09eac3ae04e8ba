"""Runs a kernel's loop in parts, and each part again in the pullback, to bound what it saves.

It keeps the state at the start of each part. Where those states are too many, neighbouring parts
are joined, and the pullback divides them again in the same way.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from adcompiler.driver.kernels import Kernel
from adcompiler.ir.nodes import Const, Function, Loop, Pack, Region, Value, calls, free_values
from adcompiler.ir.types import INT, Scalar
from adcompiler.ops import effects
from adcompiler.runtime import layout
from adcompiler.runtime.buffer import Buffer
from adcompiler.runtime.edges import NOTED, count_anew
from adcompiler.runtime.workspace import OverBudget
from adcompiler.tape.once import rewinder

_STATES_SHARE = 0.7  # of the room, at most. A part may save what the states before it leave
_CHEAP_BYTES = 80 << 20  # a part that saves no more uses the memory of the one before
_FEWEST_STATES, _GROWTH = 4, 8
_ENDLESS = range(1 << 52)

Pull = Callable[..., Sequence[Any]]


class _State:
    """What some arrays hold now, and the generators and effects among `objects`."""

    def __init__(self, changing: list[Any], objects: Any) -> None:
        self.arrays = {id(array): array for array in map(_data, changing)}
        self.copies = {key: array.copy() for key, array in self.arrays.items()}
        self.rewind = rewinder(objects)

    @property
    def size(self) -> int:
        return sum(copy.nbytes for copy in self.copies.values())

    def keep_changed(self) -> None:
        """From now on it is restored only from the present state, so it needs no other copies."""
        pairs = self.copies.items()
        self.copies = {k: copy for k, copy in pairs if copy.tobytes() != self.arrays[k].tobytes()}

    def reach_over(self, later: _State) -> None:
        """The same from the state that the next one is restored from."""
        self.copies = {k: x for k, x in later.copies.items() if k in self.arrays} | self.copies

    def restore(self) -> None:
        for key, copy in self.copies.items():
            self.arrays[key][...] = copy
        self.rewind()


@dataclass
class _Part:
    """`made` is the size of the new arrays that it ends with. `run` is kept only if it must be.

    The `bare` Buffers among its starts are in no later state, and get shadows when it is pulled.
    """

    passes: range
    starts: list[Any]
    before: _State
    made: int
    ends: list[Any]
    bare: set[Buffer]
    run: Pull | None = None
    is_joined: bool = False

    @property
    def size(self) -> int:
        return self.before.size + self.made


class Recomputing:
    """It is called as `whole` is, a kernel that ends with its one loop."""

    def __init__(self, whole: Kernel) -> None:
        self.whole, self.name, self.key = whole, whole.name, whole.key
        facts, body = whole.facts.copy(), whole.loop.body
        *before, loop = body.ops
        assert isinstance(loop, Loop)
        self.loop, self.params, self.yields = loop, body.params, body.yields
        bounds = Value(INT, "start"), Value(INT, "stop")
        inits = [facts.inherit(Value(v.type, v.name), v) for v in loop.carried]
        step = loop.source.items[2] if isinstance(loop.source, Pack) else Const(1)
        inner = replace(loop.body, params=[Value(INT)] * (loop.source is None) + loop.body.params)
        part = replace(loop, source=Pack(range, (*bounds, step)), inits=[*inits], body=inner)
        self.others = [v for v in free_values([*before, part]) if v not in (*bounds, *inits)]
        region = Region([*bounds, *inits, *self.others], [*before, part], [*loop.results])
        function = Function(whole.name, region, whole.loop.at)
        self.kernel = Kernel(function, facts, whole.choices, whole.differentiate, whole.memory)
        written = {facts.storage[v] for op in calls([loop]) for v in effects.written(op)}
        self.changing = [
            *map(facts.is_written, inits),
            *(facts.storage.get(v) in written for v in self.others),
        ]
        self.is_moving = lambda v: isinstance(v.type, Scalar) and facts.is_active(v)
        self.moving = [v for v in (*loop.carried, *self.others) if self.is_moving(v)]

    @property
    def is_on_disk(self) -> bool:
        return self.kernel.is_on_disk

    def __call__(self, *args: Any, logged: tuple[int, ...]) -> tuple[Any, ...]:
        given = dict(zip(self.params, args, strict=True))

        def read(operand: Any) -> Any:
            return operand.value if isinstance(operand, Const) else given[operand]

        source = self.loop.source
        passes = range(*map(read, source.items)) if isinstance(source, Pack) else _ENDLESS
        others, is_written = list(map(read, self.others)), self.whole.facts.is_written
        starts = list(map(read, self.loop.inits))
        parts = self._forward(passes, starts, others, self.whole.memory)
        found = dict(zip(self.loop.results, parts[-1].ends, strict=True))
        written = [arg for param, arg in given.items() if is_written(param)]
        after = _State([*written, *itertools.compress(parts[-1].ends, self.changing)], ())
        pull = functools.partial(self._pull_whole, parts, others, after)
        return pull, *(found[result] for result in self.yields)  # type: ignore[index]

    def _forward(
        self, passes: range, state: list[Any], others: list[Any], room: float
    ) -> list[_Part]:
        parts: list[_Part] = []
        count, guard = 1, self.loop.guard
        own: set[Buffer] = set()  # those of the state whose shadows no run holds
        while not parts or (passes and (guard is None or state[guard])):
            given = [*state, *others]
            changing = [x for x, changes in zip(given, self.changing, strict=True) if changes]
            before, counts = _State(changing, given), NOTED.counts.copy()
            try:
                run, *results = self._run(passes[:count], given)
            except OverBudget:
                if count == 1:
                    raise OverBudget(self.loop.at.location) from None
                before.restore()
                count_anew(counts)
                count = -(-count // _GROWTH)
                continue
            saved, ends = run.saved_bytes, _detached(results, given)
            handed_on = {x for x in ends or () if type(x) is Buffer}
            made = handed_on - {x for x in given if type(x) is Buffer}
            size, kept = sum(x.data.nbytes for x in made), run if ends is None else None
            bare = set[Buffer]() if kept else own - handed_on
            own = (own & handed_on) | {x for x in made if x.shadow is not None}
            before.keep_changed()
            for buffer in bare:
                buffer.shadow = None
            parts.append(_Part(passes[:count], state, before, size, ends or results, bare, kept))
            state, passes = parts[-1].ends, passes[count:]
            del run, results
            held = _thinned(parts, _STATES_SHARE * room)
            wanted = min(max(held, _CHEAP_BYTES), _left(room, parts))
            count = max(1, min(int(count * wanted / max(saved, 1)), count * _GROWTH))
        return parts

    def _run(self, passes: range, given: list[Any]) -> tuple[Any, ...]:
        return self.kernel(passes.start, passes.stop, *given, logged=())

    def _pull_whole(
        self, parts: list[_Part], others: list[Any], after: _State, *seeds: Any
    ) -> list[Any]:
        """Effects are not repeated, edges not counted again, and generators end where they did."""
        wanted = zip(filter(self.is_moving, self.yields), seeds, strict=True)
        carried = dict(zip(self.loop.results, self.loop.carried, strict=True))
        totals = dict.fromkeys(self.moving, 0.0) | {carried[r]: d for r, d in wanted}  # type: ignore[index]
        counts, put_back = NOTED.counts.copy(), rewinder([*parts[-1].ends, *others])
        after.restore()
        try:
            self._pull(parts, others, totals, self.whole.memory)
        finally:
            put_back()
            count_anew(counts)
        found = {param: totals.get(param, 0.0) for param in self.params if self.is_moving(param)}
        for init, value in zip(self.loop.inits, self.loop.carried, strict=True):
            if init in found and value in totals:
                found[init] += totals[value] if init.type.dtype.kind == "c" else totals[value].real  # type: ignore[union-attr]
        return [*found.values()]

    def _pull(
        self, parts: list[_Part], others: list[Any], totals: dict[Value, Any], room: float
    ) -> None:
        """`totals` has the cotangents of the carried numbers, and the sums of those of the rest."""
        carried = [value for value in self.moving if value in self.loop.carried]
        while parts:
            part = parts.pop()
            for buffer in part.bare:
                buffer.shadow = Buffer.adopt(buffer.data).shadow
            if (run := part.run) is None:
                part.before.restore()
                if part.is_joined:
                    inner = self._forward(part.passes, part.starts, others, _left(room, parts))
                    _pass_on(part.ends, inner[-1].ends)
                    self._pull(inner, others, totals, _left(room, parts))
                    continue
                run, *ends = self._run(part.passes, [*part.starts, *others])
                _pass_on(part.ends, ends)
                del ends
            for value, d in zip(self.moving, run(*map(totals.get, carried)), strict=True):
                totals[value] = d if value in carried else totals[value] + d
            del run
            part.before.restore()


def _data(value: Any) -> Any:
    return value.data if type(value) is Buffer else value


def _left(room: float, parts: list[_Part]) -> float:
    return max(room - sum(part.size for part in parts), (1 - _STATES_SHARE) * room)


def _place(array: np.ndarray) -> tuple[Any, ...]:
    return layout.address(array), array.shape, array.strides, array.dtype


def _detached(results: list[Any], given: list[Any]) -> list[Any] | None:
    """The results, with copies of those in the kernel's own memory. None if that would show."""
    known = {_place(_data(x)): x for x in given if isinstance(_data(x), np.ndarray)}
    arrays, ends = [*map(_data, known.values())], []
    for result in results:
        if type(result) is Buffer:
            data, place = result.data, _place(result.data)
            adopt = Buffer.constant if result.shadow is None else Buffer.adopt
            if place not in known:
                if layout.overlaps_itself(data) or any(layout.overlap(data, x) for x in arrays):
                    return None
                known[place] = adopt(layout.private_copy(data))
                arrays.append(data)
            elif getattr(known[place], "shadow", None) is None:
                known[place] = adopt(_data(known[place]))
            result = known[place]
        ends.append(result)
    return ends


def _thinned(parts: list[_Part], room: float) -> int:
    """Join the shortest neighbours until the states fit. Gives their size."""
    while (held := sum(part.size for part in parts)) > room and len(parts) > _FEWEST_STATES:
        pairs = itertools.pairwise(parts)
        lengths = [
            (len(a.passes) + len(b.passes), i)
            for i, (a, b) in enumerate(pairs)
            if not (a.run or b.run)
        ]
        if not lengths:
            break
        i = min(lengths)[1]
        first, second = parts[i : i + 2]
        passes = range(first.passes.start, second.passes.stop, first.passes.step)
        first.before.reach_over(second.before)
        first.bare |= second.bare & {x for x in first.starts if type(x) is Buffer}
        parts[i : i + 2] = [replace(first, passes=passes, ends=second.ends, is_joined=True)]
    return held


def _pass_on(ends: list[Any], again: list[Any]) -> None:
    """Give the arrays that have been computed again the cotangents of the first ones."""
    pairs = {
        id(end): (end, new) for end, new in zip(ends, again, strict=True) if type(end) is Buffer
    }
    for end, new in pairs.values():
        if end.shadow is not None and layout.address(end.data) != layout.address(new.data):
            new.shadow += end.shadow
