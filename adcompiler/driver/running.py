"""Runs a typed program: its forward pass, and its pullback.

A program writes only to private copies of its inputs, and nothing is copied back until it has
finished. So it may be abandoned at any point, and the user's arrays are never left half restored.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from adcompiler.driver import tiers
from adcompiler.driver.fallback import Stopped, attempted
from adcompiler.driver.float_warnings import are_raised, may_ignore_errors
from adcompiler.driver.programs import NATIVE, Code, Program
from adcompiler.ir.nodes import Declined
from adcompiler.ir.types import Scalar
from adcompiler.runtime import layout
from adcompiler.runtime.device import is_array, is_writeable, to_device
from adcompiler.runtime.edges import NOTED, count_anew, will_write
from adcompiler.runtime.speculation import Abandoned, Refused, require
from adcompiler.runtime.workspace import OverBudget
from adcompiler.tape.owners import may_share


def _in_mode(mode: Any) -> contextvars.Context:
    """Running in a copy of this is like entering `np.errstate`, and takes a tenth of the time."""
    context = contextvars.Context()
    context.run(np.seterr, all=mode)
    return context


_QUIET, _STRICT = _in_mode("ignore"), _in_mode("raise")
Found = tuple[list[Any], Sequence[Any]]  # a program's outputs, and its active inputs' cotangents


def can_write(program: Program, inputs: list[Any], others: Sequence[Any] = ()) -> bool:
    """Whether each written input is memory of its own, as the program assumes."""
    for position in program.written:
        target = inputs[position]
        rest = [inputs[i] for i in program.arrays if i != position]
        rest += [other for other in others if other is not target]
        if not is_writeable(target) or layout.overlaps_itself(target):
            return False
        if any(may_share(target, other) for other in rest):
            return False
    return True


def _sizes(program: Program, inputs: list[Any]) -> list[int]:
    return [inputs[i].size for i in program.arrays] + [abs(inputs[i]) for i in program.counts]


def _tier(program: Program, inputs: list[Any], backend: str) -> str:
    if program.on_device:
        return "numpy" if backend == "numpy" else "cuda"
    if backend == "numpy" or not (program.has_loops or program.may_fuse):
        return "numpy"
    if backend == "auto" and program.meter.remaining() > 0:
        return "metered"
    if not may_ignore_errors():  # machine code does not see `np.errstate`
        return "numpy"
    if program.typed.catches and are_raised():
        return "numpy"
    if (sizes := _sizes(program, inputs)) == program.over_budget:
        return "bounded"
    if not program.may_fuse:
        return "native"
    if sum(sizes) >= tiers.FEWEST_ELEMENTS:
        return "fused"
    return "native" if program.has_loops else "numpy" if backend == "native" else "fused"


class Run:
    """One forward pass. `copied` are the positions of the inputs that it gets copies of."""

    def __init__(
        self,
        program: Program,
        inputs: list[Any],
        copied: list[int],
        seeded: tuple[int, ...],
        careful: bool,
        backend: str,
    ) -> None:
        self.program, self.inputs, self.copied = program, inputs, copied
        self.seeded, self.careful = seeded, careful
        self.report: Callable[[float], None] | None = None  # takes the time of the whole run
        self.started = self.seconds = 0.0
        tier, before = _tier(program, inputs, backend), NOTED.counts.copy()
        while True:
            if tier == "metered" or (backend == "auto" and tier in NATIVE):
                self._time(tier)
            try:
                self._forward(tier)
                break
            except tiers.OutOfTime:
                tier = _tier(program, inputs, backend)
            except MemoryError:
                require(not program.typed.catches)
                raise
            except OverBudget as excess:
                tier, self.report = "bounded", None
                program.meter.settle()
                program.over_budget = _sizes(program, inputs)
                if excess.args:
                    program.open(*excess.args)
            except Refused as refusal:
                program.refuse(*refusal.args)
            except (Abandoned, Declined) as error:
                if tier not in NATIVE or (isinstance(error, Abandoned) and not self.code.kernels):
                    raise
                tier = "native" if tier == "fused" and program.has_loops else "numpy"
            count_anew(before)
        if self.report:
            self.seconds = perf_counter() - self.started
            if not seeded:
                self.report(self.seconds)

    def _time(self, tier: str) -> None:
        """Whatever is run after machine code was abandoned counts towards its time."""
        meter = self.program.meter
        report = meter.ran_on_numpy if tier == "metered" else meter.ran_natively
        if report != self.report:
            self.report, self.started = None if meter.is_settled else report, perf_counter()

    def _forward(self, tier: str) -> None:
        program, is_new = self.program, (self.seeded, self.careful, tier) not in self.program.codes
        self.code: Code = program.code(self.seeded, self.careful, tier)
        if is_new:
            self.started = perf_counter()
        self.given = given = list(self.inputs)
        for position in self.copied:
            given[position] = layout.private_copy(given[position])
        clock = [tiers.Clock(program.meter)] if tier == "metered" and program.has_loops else []
        result, self.saved = self.code.forward(*clock, *given)
        if not program.meter.is_noted and any(kernel.is_on_disk for kernel in self.code.kernels):
            program.meter.note_compiled()
        program.has_finished = True
        self.outputs = [result] if len(program.function.body.yields) == 1 else list(result)

    def exported(self, copy: bool = True) -> tuple[list[Any], list[bool]]:
        """The program's own outputs, safe from its pullback, and which are views of inputs."""
        outputs = self.outputs[: self.program.count]
        return exported(outputs, self.program, self.inputs, self.given, self.copied, copy)

    def pull(self, *seeds: Any) -> Sequence[Any]:
        """The cotangent of each active input. This uses up the forward pass."""
        saved, self.saved, self.outputs = self.saved, None, []
        if self.program.on_device:
            kinds = (self.program.function.body.yields[position].type for position in self.seeded)
            seeds = tuple(map(_seed_on_device, seeds, kinds))
        started = perf_counter()
        result = _QUIET.copy().run(self.code.pullback, saved, *seeds)
        if self.report and self.seeded:
            self.report(self.seconds + perf_counter() - started)
        return (result,) if len(self.program.active) == 1 else result or ()


def exported(
    outputs: list[Any],
    program: Program,
    inputs: list[Any],
    given: list[Any],
    copied: list[int],
    copy: bool = True,
) -> tuple[list[Any], list[bool]]:
    """The program ran on `given`, which has copies of the `inputs` at the positions `copied`."""
    views, fresh = [False] * len(outputs), []
    for position, output in enumerate(outputs):
        if not is_array(output):
            continue
        for i in program.arrays:
            if output is given[i] or layout.overlap(output, given[i]):
                views[position] = True
                if i in copied:
                    outputs[position] = layout.moved(output, given[i], inputs[i])
                break
        else:
            fresh.append(position)
    if fresh and copy:
        distinct = {id(outputs[position]): outputs[position] for position in fresh}
        copies = dict(zip(distinct, layout.copies_alike([*distinct.values()]), strict=True))
        for position in fresh:
            outputs[position] = copies[id(outputs[position])]
    return outputs, views


def _seed_on_device(seed: Any, kind: Any) -> Any:
    return to_device(seed if is_array(seed) else kind.dtype.type(seed))


def gradient(
    program: Program, inputs: list[Any], exports: list[Any], backend: str
) -> tuple[Any, Sequence[Any]]:
    """The program's result, and the cotangent of each active input."""
    outputs, cotangents = _differentiate(program, inputs, backend)
    return program.typed.results.finish(outputs, exports), cotangents


def _differentiate(program: Program, inputs: list[Any], backend: str) -> Found:
    """Products are first taken plainly. Where zero had to cancel an infinity, that leaves NaN in
    the gradient, and the program runs again with careful products.
    """
    seeded = program.seeded
    # Nothing sees the outputs before the pullback has run, so only its undoing can spoil them.
    copy = not program.on_device or program.writes_output

    def attempt(careful: bool) -> tuple[list[Any], list[Any], Sequence[Any] | None]:
        run = Run(program, inputs, program.written, seeded, careful, backend)
        outputs, finals = run.exported(copy)[0], [run.given[i].copy() for i in program.written]
        try:
            cotangents = run.pull(*[1.0] * len(seeded))
        except ArithmeticError:
            if careful:
                raise
            return outputs, finals, None
        return (
            outputs,
            finals,
            cotangents if careful or not any(map(run.code.may_have_nan, cotangents)) else None,
        )

    before = NOTED.counts.copy()
    outputs, finals, cotangents = attempt(program.careful)
    if cotangents is None:
        count_anew(before)
        program.careful = True
        with np.errstate(all="ignore"):
            outputs, finals, cotangents = attempt(True)
    commit(program, inputs, finals)
    assert cotangents is not None
    return outputs, cotangents


def commit(program: Program, inputs: list[Any], finals: list[Any]) -> None:
    """Begin to change what the call changes, with the inputs that it wrote to."""
    if NOTED.counts and (watch := NOTED.watch):
        changes = program.written or program.typed.results.changes
        watch.will_commit(bool(changes) or program.effects is not None)
    for position, final in zip(program.written, finals, strict=True):
        will_write(inputs[position])
        inputs[position][...] = final


def repeater(program: Program, backend: str) -> Callable[[list[Any]], Found | None]:
    """Differentiates a program that writes to no input, or gives None if the typed code fails."""

    def in_full(inputs: list[Any]) -> Found | None:
        found = attempted(_differentiate, program, inputs, backend)
        return None if isinstance(found, Stopped) else found

    outputs = program.function.body.yields
    are_numbers = all(isinstance(output.type, Scalar) for output in outputs)
    if program.on_device or not (program.seeded and are_numbers):
        return in_full
    one_output, one_input, is_plain = len(outputs) == 1, len(program.active) == 1, True

    def both(code: Code, inputs: list[Any]) -> Found | None:
        result, saved = code.bare_forward(*inputs)
        found = code.pullback(saved, 1.0)
        for d in (cotangents := (found,) if one_input else found):
            if d != d if isinstance(d, float) else code.may_have_nan(d):
                return None
        return [result] if one_output else list(result), cotangents

    def directly(inputs: list[Any]) -> Found | None:
        """Code that meets no floating-point error need not know what the caller does about one."""
        nonlocal is_plain
        tier = _tier(program, inputs, backend)
        code = program.codes.get((program.seeded, program.careful, tier))
        is_timed = backend == "auto" and tier != "numpy" and not program.meter.is_settled
        if not is_plain or type(code) is not Code or (is_timed and program.has_loops):
            return in_full(inputs)
        started = perf_counter()
        done = attempted(_STRICT.copy().run, both, code, inputs)
        found = None if isinstance(done, Stopped) else done
        if is_timed:
            report = program.meter.ran_on_numpy if tier == "metered" else program.meter.ran_natively
            report(perf_counter() - started)
        is_plain = found is not None
        if not is_plain:
            count_anew({})
        return found or in_full(inputs)

    return directly
