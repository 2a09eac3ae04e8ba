"""A function specialised for one signature, and the derivative code made from it on demand."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

from adcompiler.backends.cuda import c_source
from adcompiler.backends.cuda.chains import fuse
from adcompiler.backends.cuda.retarget import on_cupy
from adcompiler.backends.python.idioms import as_people_write
from adcompiler.backends.python.writer import Module, write_module
from adcompiler.driver import modules
from adcompiler.driver.cache import COUNTS
from adcompiler.driver.fallback import OutOfMemory, compiled, remembered
from adcompiler.driver.options import Options, default_memory
from adcompiler.driver.tiers import Meter, metered
from adcompiler.ir.nodes import Call, Declined, Function, Loop, Value, calls, uses, values_in, walk
from adcompiler.ir.types import INT, Array, Handle
from adcompiler.ir.verifier import verify
from adcompiler.locations import Location
from adcompiler.loops.outline import FEWEST_FUSED, array_passes
from adcompiler.runtime.buffer import Buffer
from adcompiler.runtime.registry import REGISTRY
from adcompiler.runtime.support import may_have_nan
from adcompiler.structures.trees import stop_gradient
from adcompiler.tape.once import Effects
from adcompiler.typed.buffers import introduce_buffers
from adcompiler.typed.edge_counts import with_edges_counted, without_idle_ties
from adcompiler.typed.facts import Facts, analyse
from adcompiler.typed.first_writes import mark_first_writes
from adcompiler.typed.hoisting import with_views_hoisted
from adcompiler.typed.placement import check_placement, uses_device
from adcompiler.typed.reverse import as_python, reverse
from adcompiler.typed.searches import with_comparisons_followed
from adcompiler.typed.specialise import Typed
from adcompiler.typed.specialise.outside import Guard, World

if TYPE_CHECKING:
    from adcompiler.driver.kernels import Kernel

Refusals = dict[Location, str]
NATIVE = ("native", "fused", "bounded")
_RECOMPUTED_IN_PYTHON = 3
_MOST_VARIANTS, _PATIENCE = 32, 8


@dataclass
class Code:
    """`bare_forward` lacks what gives floating-point warnings the user's lines."""

    module: Module
    forward: Callable[..., Any]
    pullback: Callable[..., Any]
    kernels: list[Kernel]
    bare_forward: Callable[..., Any]
    may_have_nan: Callable[[Any], bool]


class Program:
    """`active` and `written` are positions among the inputs, and `varying` among the outputs.

    After its own outputs, the function may return its written inputs, for a caller that has their
    cotangents. A gradient is taken of the output that is `seeded`, if that varies. One that is only
    to be read need not count its edges. A kernel may save `memory` bytes.
    """

    def __init__(
        self,
        typed: Typed,
        returns_written: bool,
        counts_edges: bool = True,
        memory: float = math.inf,
    ) -> None:
        self.counts_edges, self.memory = counts_edges, memory
        self.typed, function = typed, verify(typed.function)
        params, self.count = function.body.params, len(function.body.yields)
        self.facts = analyse(function, typed.active, moving=typed.moving)
        self.on_device = uses_device(function)
        if self.on_device:
            check_placement(function, self.facts)
        self.active = [i for i, param in enumerate(params) if param in typed.active]
        self.written = [i for i, param in enumerate(params) if self.facts.is_written(param)]
        self.arrays = [i for i, param in enumerate(params) if isinstance(param.type, Array)]
        self.counts = [i for i, param in enumerate(params) if param.type == INT]
        used = {*uses(function.body.ops), *values_in(function.body.yields)}
        self.used = [i for i in self.active if params[i] in used]
        yields = [*function.body.yields, *(params[i] for i in self.written if returns_written)]
        self.function = replace(function, body=replace(function.body, yields=yields))
        self.varying = tuple(i for i, item in enumerate(yields) if self.facts.is_active(item))
        self.writes_output = any(map(self.facts.is_written, values_in(function.body.yields)))
        # A value whose type is complex may be real on the path that ran.
        value = typed.value
        scalar = value and value.type and not value.type.ndim and self.facts.is_active(value)
        self.seeded = (yields.index(value),) if value and scalar and value in yields else ()
        self.has_loops = any(isinstance(op, Loop) for op in walk(function.body.ops))
        self.stops = any(op.function is stop_gradient for op in calls(function.body.ops))
        passes = len(array_passes(function.body.ops))
        self.may_fuse = passes >= (1 if self.has_loops else FEWEST_FUSED)
        self.codes: dict[tuple[Any, ...], Code | Declined] = {}
        # Whether plain products have been seen to give NaN. On the device, nobody looks.
        self.careful = self.on_device
        self.has_finished = self.is_given_up = False
        self.meter = Meter(function, memory)
        self.refused: Refusals = {}  # what a kernel could not be compiled for, and why
        self.over_budget: list[int] | None = None  # the last sizes at which a loop saved too much
        self.opened: frozenset[Location] = frozenset()  # loops of which one pass saves too much
        if self.on_device:  # it is fused from its first run, and a checkpoint's replay must be too
            self.meter.spent = math.inf
        self.guard: Guard | None = None
        # The position of the input through which it has effects, if it has any.
        self.effects = next((i for i, p in enumerate(params) if p.type == Handle(Effects)), None)

    def note_abandoned(self) -> None:
        """On the device, a program that has never finished would repeat its transfers in vain."""
        self.is_given_up = self.on_device and not self.has_finished

    def refuse(self, places: Iterable[Location], reason: str) -> None:
        """Leave the operations at these places out of kernels from now on."""
        with modules.LOCK:
            self.refused = self.refused | dict.fromkeys(places, reason)
            self.codes = {key: code for key, code in self.codes.items() if key[2] not in NATIVE}

    def open(self, loop: Location) -> None:
        """Where memory is bounded, make kernels of the loops inside this one from now on."""
        with modules.LOCK:
            self.opened |= {loop}
            self.codes = {key: code for key, code in self.codes.items() if key[2] != "bounded"}

    def rejected_write(self) -> Call | None:
        """The first write that `mutation="reject"` would refuse if it ran."""
        writes = {op for storage in self.facts.storage.values() for op in storage.writes}
        for op in walk(self.function.body.ops):
            if not isinstance(op, Call) or op not in writes:
                continue
            if self.facts.is_active(op.args[0]) and not getattr(op.args[0].type, "declared", False):
                return op
        return None

    def code(self, seeded: tuple[int, ...], careful: bool, tier: str) -> Code:
        """`tier` is "numpy"; "metered", which also reports to the meter; "native", in which loops
        are machine code; "fused", in which the array operations around them are too; or "bounded",
        in which loops are run again in parts. On the device it is "numpy", or "cuda", in which
        elementwise chains are kernels.
        """
        if type(found := self.codes.get(key := (seeded, careful, tier))) is Code:
            return found
        with modules.compiling():
            return remembered(self.codes, key, lambda: self._compile(*key))

    def pair(self, seeded: tuple[int, ...], careful: bool) -> list[Function]:
        """The forward function and the pullback that NumPy runs, as IR."""
        return self._paired(*self.prepared(), seeded, careful)

    def prepared(self, is_whole: bool = False) -> tuple[Function, Facts]:
        """With `is_whole`, for one kernel."""
        function, facts = self.function, self.facts
        if not self.on_device:
            if self.counts_edges:
                function = with_comparisons_followed(function, facts, is_whole)
            if function is not self.function:
                facts = analyse(function, self.typed.active, moving=self.typed.moving)
            function = mark_first_writes(function, facts)
        return with_views_hoisted(without_idle_ties(function, facts), facts), facts.copy()

    def _compile(self, seeded: tuple[int, ...], careful: bool, tier: str) -> Code:
        function, facts = self.prepared()
        kernels: list[Kernel] = []
        if tier == "metered" and not self.has_loops:
            return self.code(seeded, careful, "numpy")
        if tier in NATIVE:
            opened = self.opened if tier == "bounded" else ()
            function, kernels = self.outlined(
                function, facts, careful, tier == "fused", self.refused, opened
            )
            if not kernels:
                return self.code(seeded, careful, "numpy")
        outlined = [kernel.key for kernel in kernels]
        counted = self.counts_edges and [p in self.typed.moving for p in function.body.params]
        key = modules.key_of(function, self.active, seeded, careful, tier, outlined, counted)
        module = modules.cached_module(
            key, lambda: self._generate(function, facts, seeded, careful, tier)
        )
        if tier == "bounded":
            from adcompiler.driver.recomputing import Recomputing  # slow to import

            kernels = [cast("Kernel", Recomputing(kernel)) for kernel in kernels]
        given = {kernel.name: kernel for kernel in kernels}
        namespace = modules.execute(module, key, given)
        forward, pullback = (f"{function.name}_{part}" for part in ("forward", "pullback"))
        own, search = namespace[pullback].__globals__, may_have_nan
        if kernels:
            from adcompiler.driver import large_arrays  # slow to import

            own.update({name: large_arrays.Buffers for name in own if own[name] is Buffer})
            search = large_arrays.may_have_nan
        return Code(module, namespace[forward], namespace[pullback], kernels, own[forward], search)

    def outlined(
        self,
        function: Function,
        facts: Facts,
        careful: bool,
        fusing: bool,
        refused: Refusals,
        opened: Collection[Location] = (),
    ) -> tuple[Function, list[Kernel]]:
        from adcompiler.driver.kernels import outline_kernels  # slow to import

        differentiate = functools.partial(_on_numpy, careful)
        return outline_kernels(
            function, facts, careful, fusing, refused, differentiate, self.memory, opened
        )

    def _paired(
        self, function: Function, facts: Facts, seeded: tuple[int, ...], careful: bool
    ) -> list[Function]:
        wanted = [function.body.params[i] for i in self.active]
        buffered = verify(introduce_buffers(function, facts))
        paired = reverse(
            buffered, facts, list(seeded), wanted, careful=careful, budget=_RECOMPUTED_IN_PYTHON
        )
        if self.counts_edges:
            paired = replace(paired, forward=with_edges_counted(paired.forward, facts))
        return as_people_write(as_python(paired), paired.primals)

    def _generate(
        self, function: Function, facts: Facts, seeded: tuple[int, ...], careful: bool, tier: str
    ) -> Module:
        pair = self._paired(function, facts, seeded, careful)
        if tier == "cuda":
            pair = [fuse(part, c_source.covers, c_source.kernel_call) for part in pair]
        forward, pullback = map(verify, map(on_cupy, pair) if self.on_device else pair)
        signature = ", ".join(
            f"{param.name or 'input'}: {param.type}" for param in function.body.params
        )
        title = f"The derivative of {function.name}({signature})"
        return write_module(
            title, [metered(forward) if tier == "metered" else forward, pullback], is_typed=True
        )


def _on_numpy(careful: bool, step: Function, active: list[Value]) -> tuple[Any, Any, Any]:
    program = Program(Typed(step, cast(Any, None), active, None), False)
    code = program.code(program.varying, careful, "numpy")
    return code.bare_forward, code.pullback, program.varying


class Variants:
    """The programs made from one function or loop, each behind its guard.

    None stands for a signature that takes the general path.
    """

    def __init__(self, returns_written: bool) -> None:
        self.returns_written = returns_written
        self.entries: list[tuple[Guard, Program | None, bool]] = []
        self.epoch, self.misses = REGISTRY.epoch, 0

    def select(
        self,
        roots: tuple[Any, ...],
        is_active: Callable[[Any], Any],
        options: Options,
        specialise: Callable[[World], Typed],
    ) -> tuple[Program, list[Any], list[Any]] | None:
        """A program for these arguments, with its inputs and the objects that it refers to."""
        if self.epoch != REGISTRY.epoch:
            self.entries, self.epoch = [], REGISTRY.epoch
        memory = options.memory or default_memory()
        for entry in self.entries:
            guard, program, writes_plain = entry
            if program is not None and program.memory != memory:
                continue
            if (found := guard(roots, is_active)) is not None:
                self.misses = 0
                COUNTS.memory_hits += program is not None
                break
        else:
            # Arguments that keep changing their structure are not worth compiling for each time.
            self.misses += 1
            if self.misses > _PATIENCE and self.misses & (self.misses - 1):
                return None
            if (made := self._specialise(is_active, specialise, memory)) is None:
                return None
            guard, program, writes_plain = entry = made
            self.entries = [entry, *self.entries[: _MOST_VARIANTS - 1]]
            found = guard(roots, is_active)
        if program is None or found is None or program.is_given_up:
            return None
        return None if writes_plain and options.mutation == "reject" else (program, *found)

    def _specialise(
        self, is_active: Callable[[Any], Any], specialise: Callable[[World], Typed], memory: float
    ) -> tuple[Guard, Program | None, bool] | None:
        world = World(is_active)
        with modules.compiling():
            try:
                program = compiled(
                    lambda: Program(specialise(world), self.returns_written, memory=memory)
                )
            except Declined as reason:
                return None if type(reason) is OutOfMemory else (world.guard(), None, False)
        program.guard = world.guard()
        return program.guard, program, program.rejected_write() is not None
