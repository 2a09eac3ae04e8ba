"""The native tier: typed code, compiled for the layouts of the arrays that it meets."""

from __future__ import annotations

import bisect
import collections
import functools
import math
import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adcompiler.backends.llvm import machine
from adcompiler.driver import cache, modules
from adcompiler.driver.fallback import OutOfMemory, compiled
from adcompiler.driver.machines import Lowered, machine_for
from adcompiler.driver.marshalling import Machine, Prepared, Signature
from adcompiler.driver.step_calls import Differentiate, step_callbacks
from adcompiler.ir.nodes import Call, Declined, Function, Loop, calls, definitions, walk
from adcompiler.ir.types import Array
from adcompiler.locations import Location
from adcompiler.loops import pieces
from adcompiler.loops.array_calls import why_not_lowered
from adcompiler.loops.listing import listing
from adcompiler.loops.orders import order_of, shows_order
from adcompiler.loops.outline import outline
from adcompiler.loops.pair import Choices, kernel_pair
from adcompiler.loops.scalarise import Layout
from adcompiler.loops.steps import why_no_step
from adcompiler.ops.record import operation_of
from adcompiler.ops.scalars import UNROLLED
from adcompiler.runtime import layout
from adcompiler.runtime.buffer import Buffer
from adcompiler.runtime.speculation import Abandoned, Refused, require
from adcompiler.typed.facts import Facts

# The longest axis whose length is compiled in, while a kernel has fewer than so many layouts.
_COMPILED_IN = ((32, 1), (UNROLLED, 4), (1, math.inf))
_MOST_GEOMETRIES = 64
GEOMETRY = operator.attrgetter("shape", "strides", "flags.aligned", "__class__")

Layouts = tuple[Layout, ...]


@dataclass
class Counts:
    runs: int = 0


COUNTS = Counts()


def outline_kernels(
    function: Function,
    facts: Facts,
    careful: bool,
    fusing: bool,
    refused: Mapping[Location, str],
    differentiate: Differentiate,
    memory: float,
    opened: Collection[Location],
) -> tuple[Function, list[Kernel]]:
    """The function with a call of a kernel in place of each loop that may be one.

    With `fusing`, kernels take in the array operations outside loops too. Whether one can really be
    compiled shows when it is first called. The `opened` loops stay around their kernels.
    """
    frozen = facts.copy()
    refuses = functools.partial(why_left_out, frozen, refused)
    outlined, parts = outline(function, facts, refuses, fusing, opened)
    inside = [op for part in parts for op in calls(part.body.ops)]
    on_arrays = [op for op in inside if op.results and isinstance(op.result.type, Array)]
    # One argument must give one result, so NumPy's function is used wherever NumPy has a share.
    stepped = [op for op in inside if why_not_lowered(op, frozen)]
    ours = elementary(on_arrays) - elementary([*calls(outlined.body.ops), *stepped])
    if any(operation_of(op.function).form for op in on_arrays):  # what only loop forms can call
        ours |= {"exp", "log", "log1p"} - elementary([*calls(outlined.body.ops), *inside])
    choices = Choices(
        careful,
        may_decline=sum(isinstance(op, Loop) for op in walk(function.body.ops)) <= 1,
        keeps_order=shows_order(function, frozen),
        vectorised=tuple(sorted(ours)),
    )
    return outlined, [Kernel(part, frozen, choices, differentiate, memory) for part in parts]


def why_left_out(
    facts: Facts, refused: Mapping[Location, str], op: Call, is_in_loop: bool
) -> str | None:
    reason = why_not_lowered(op, facts)
    return refused.get(op.at.location) or (
        why_no_step(op, facts) if reason and is_in_loop else reason
    )


def elementary(ops: list[Call]) -> set[str]:
    records = (operation_of(op.function).pointwise for op in ops)
    return {record.vectorised for record in records if record and record.vectorised}


def _no_derivative(*_: Any) -> Any:
    """A step that a derivative flows through abandons the kernel, if it is ever reached."""
    return lambda *_: require(False), None, ()


class Kernel:
    """Called by the forward function, it returns its own pullback and then the loop's results.

    If it has a loop, and would save more than `memory` bytes, it raises OverBudget.
    """

    def __init__(
        self,
        loop: Function,
        facts: Facts,
        choices: Choices,
        differentiate: Differentiate | None,
        memory: float,
    ) -> None:
        differentiate = differentiate or _no_derivative
        has_loop = any(isinstance(op, Loop) for op in walk(loop.body.ops))
        self.differentiate, self.memory = differentiate, memory if has_loop else math.inf
        self.steps = functools.cache(lambda n: step_callbacks(loop, facts, n, differentiate))
        self.loop, self.facts, self.choices, self.name = loop, facts, choices, loop.name
        self.signature = Signature(loop, facts)
        self.is_on_disk = False
        self.machines: dict[Any, Machine] = {}
        self.prepared: dict[Any, Prepared] = {}
        # All that the generated code takes from the facts about the function around the loop.
        params, results = loop.body.params, loop.body.yields
        arrays = [v for v in (*params, *definitions(loop.body.ops)) if v in facts.storage]
        classes: dict[Any, int] = collections.defaultdict(lambda: len(classes))
        flags = [
            [classes[facts.storage[value]] for value in arrays],
            list(map(facts.is_active, (*params, *results, *arrays))),
            [param in facts.moving for param in params],
            list(map(facts.is_written, arrays)),
            list(map(facts.is_pinned, arrays)),
        ]
        self.key = modules.key_of(loop, flags, choices)

    def source(self) -> str:
        """The loop IR for arrays of any lengths and strides. Raises Refused if there is none."""
        ranks = (self.signature.inputs[i].ndim for i in self.signature.arrays)
        layouts = tuple(Layout((None,) * ndim, False) for ndim in ranks)
        try:
            pair = compiled(lambda: kernel_pair(self.loop, self.facts, self.choices, layouts, ()))
        except Declined as reason:
            raise self._refusal(reason) from None
        return f"{listing(pair.forward)}\n{listing(pair.pullback)}"

    def _refusal(self, failure: Declined) -> Refused:
        places = list(dict.fromkeys(op.at.location for op in calls(self.loop.body.ops)))
        culprit = failure.at and failure.at.location
        return Refused([culprit] if culprit in places else places, failure.reason)

    def lowered(self, layouts: Layouts, logged: Sequence[int]) -> Lowered:
        pair = kernel_pair(self.loop, self.facts, self.choices, layouts, logged)
        return Lowered([pair.forward, pair.pullback], pair.shadowed, pair.edges)

    def _load(self, layouts: Layouts, logged: Sequence[int]) -> Machine | Refused:
        def lower() -> Lowered | Refused:
            try:
                return self.lowered(layouts, logged)
            except Declined as reason:
                return self._refusal(reason)

        key = cache.digest(self.key, repr((layouts, logged)))
        made = machine_for(key, lower, self.memory, self.steps)
        self.is_on_disk = isinstance(made, Machine) and made.is_on_disk
        return made

    def prepare(self, arrays: list[np.ndarray], logged: tuple[int, ...]) -> Prepared:
        require(all(isinstance(array, np.ndarray) for array in arrays))
        for longest, most in self.compiled_in():
            layouts = self.layouts(arrays, longest)
            if (layouts, logged) in self.machines or len(self.machines) < most:
                break
        if (layouts, logged) not in self.machines:
            try:
                with modules.compiling():
                    loaded = compiled(lambda: self._load(layouts, logged))
            except (machine.Unavailable, OutOfMemory):
                raise Abandoned from None  # the next call tries again
            except Declined as reason:
                loaded = self._refusal(reason)
            if isinstance(loaded, Refused):
                raise loaded
            self.machines[layouts, logged] = loaded
        return self.signature.prepared(self.machines[layouts, logged], arrays, layouts)

    def compiled_in(self) -> Sequence[tuple[float, float]]:
        return _COMPILED_IN

    def layouts(self, arrays: list[np.ndarray], longest: float) -> Layouts:
        return tuple(self._layout(array, longest) for array in arrays)

    def _layout(self, array: np.ndarray, longest: float) -> Layout:
        lengths = tuple(n if 0 < n <= longest else None for n in array.shape)
        order = order_of(array) if self.choices.keeps_order else ()
        scales = tuple(bisect.bisect(pieces.SCALES, n) for n in array.shape)
        return Layout(lengths, array.flags.c_contiguous, order, scales)

    def __call__(self, *args: Any, logged: tuple[int, ...]) -> tuple[Any, ...]:
        arrays = [
            arg.data if type(arg := args[i]) is Buffer else arg for i in self.signature.arrays
        ]
        geometry = logged, *map(GEOMETRY, arrays)
        if (prepared := self.prepared.get(geometry)) is None:
            if len(self.prepared) >= _MOST_GEOMETRIES:
                self.prepared.clear()
            prepared = self.prepared[geometry] = self.prepare(arrays, logged)
        # A variable of a loop may start as a constant, whose cotangent is then dropped.
        shadows = [
            layout.zeros_alike(arg.data if type(arg) is Buffer else arg)
            if (shadow := getattr(arg := args[i], "shadow", None)) is None
            else shadow
            for i in prepared.code.shadowed
        ]
        run = self.signature.run
        # Like the machine code around them, steps give no floating-point warnings.
        run = np.errstate(all="ignore")(run) if prepared.code.has_steps else run
        results = run(prepared, args, arrays, shadows)
        COUNTS.runs += 1
        return results
