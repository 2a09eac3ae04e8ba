"""The matrix of a call that is typed as a whole, from one run of machine code.

Whatever it cannot do is left undone, and the caller takes the general path.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from adcompiler.driver import running
from adcompiler.driver.entry import distinct_leaves, is_separate, python_function, select_for_tape
from adcompiler.driver.fallback import Stopped, attempted
from adcompiler.driver.float_warnings import are_raised, may_ignore_errors
from adcompiler.driver.forward_mode import Call
from adcompiler.driver.marshalling import Prepared
from adcompiler.driver.options import Options
from adcompiler.driver.programs import Program
from adcompiler.driver.tangent_programs import derived
from adcompiler.driver.usual_calls import unless_on_edge
from adcompiler.ir.nodes import Declined
from adcompiler.matrices.forms import DenseForm, SparseForm
from adcompiler.matrices.plans import Plan
from adcompiler.matrices.traces import Trace, Tracer, tracer_for
from adcompiler.runtime import layout
from adcompiler.runtime.by_code import ByCode
from adcompiler.runtime.edges import NOTED, count_anew
from adcompiler.runtime.speculation import Abandoned, Refused, require
from adcompiler.runtime.workspace import OverBudget
from adcompiler.structures.vectors import Layout
from adcompiler.tape.routes import check_parameters

_MOST_KEPT = 4  # plans of one program
_FEW_UNKNOWNS = 32  # with fewer, no one call on the general path takes as long as compiling
_LEAST_SECONDS, _COMPILING = 0.3, 3  # the latter in times that of a gradient's kernels
_PASS_SECONDS, _PASS_RUNS = 1e-4, 3  # what a row or a column takes on the general path
_FEW_PASSES, _PATIENCE = 16, 4  # so few take less time than finding edges anew
_MOST_DENSE_BYTES = 1 << 28  # of edges; past it, products of matrices are better left to BLAS
_SPENT: ByCode[list[float]] = ByCode()


class Request(NamedTuple):
    """`rows_of` finds the floats in a result. With `order` 2 that is one, whose Hessian is asked."""

    order: int
    is_sparse: bool
    wants_value: bool
    rows_of: Callable[[Any], list[Any]]


class Found(NamedTuple):
    result: Any
    matrix: Any


@dataclass
class _Known:
    """What holds for one program while its inputs keep their lengths and its edges stay."""

    trace: Trace
    plan: Plan
    form: Callable[[np.ndarray], Any]
    prepared: Prepared


class _State:
    """That of one program, for one kind of request."""

    def __init__(self, program: Program, request: Request) -> None:
        self.wants_value = request.wants_value or bool(program.typed.results.columns)
        memory = math.inf if request.is_sparse else _MOST_DENSE_BYTES
        self.tracer_for = functools.partial(
            tracer_for, order=request.order, wants_value=self.wants_value, memory=memory
        )
        self.tracer = self.tracer_for(program)
        self.known: dict[Any, _Known] = {}
        self.is_native = self.careful = self.is_given_up = False
        self.misses = 0  # by how many the calls that found other edges outnumber the rest


@contextlib.contextmanager
def on_general_path(function: Any) -> Iterator[None]:
    """The time that it takes counts towards compiling."""
    started = perf_counter()
    yield
    _spent(function)[0] += perf_counter() - started


def _spent(function: Any) -> list[float]:
    if (found := python_function(function)) is None:
        return [0.0]
    return _SPENT.get(found.__code__) or _SPENT.put(found.__code__, [0.0])


def typed_matrix(call: Call, request: Request) -> Found | None:
    function, arguments, _, options = call
    if options.backend == "numpy" or not may_ignore_errors():
        return None
    is_early = _may_wait(options, request) and _spent(function)[0] < _LEAST_SECONDS
    if is_early and sum(map(np.size, arguments.leaves)) < _FEW_UNKNOWNS:
        return None
    check_parameters(function, arguments)
    return unless_on_edge(call, lambda given, may_stand: _attempt(given, request, may_stand))


def _may_wait(options: Options, request: Request) -> bool:
    """A pattern needs the same kernels on the general path, and must not change with the tier."""
    return options.backend == "auto" and not request.is_sparse


def _attempt(call: Call, request: Request, may_stand: Callable[[], bool]) -> Found | None:
    function, arguments, kwargs, options = call
    leaves = distinct_leaves(arguments)
    positions = {id(leaf): position for position, leaf in enumerate(leaves)}
    roots = function, arguments.with_leaves(leaves), kwargs
    selected = select_for_tape(roots, lambda value: id(value) in positions, options)
    if not selected or selected[2] or not is_separate(*selected[:2], leaves, arguments):
        return None
    program, inputs, _ = selected
    try:
        state: _State = derived(program, (_State, *request[:3]), lambda: _State(program, request))
    except Declined:
        return None
    if state.is_given_up or (program.typed.catches and are_raised()):
        return None
    if _may_wait(options, request) and not state.is_native:
        if not _repays(program, inputs, request, _spent(function)[0]):
            return None
        state.is_native = True
    order = [positions[id(inputs[position])] for position in program.active]
    done = attempted(_Run(program, state, request, inputs, leaves, order).matrix)
    if isinstance(done, Stopped) or not may_stand():
        return None
    outputs, finals, matrix = done
    running.commit(program, inputs, finals)
    return Found(program.typed.results.finish(outputs, []) if state.wants_value else None, matrix)


def _repays(program: Program, inputs: list[Any], request: Request, spent: float) -> bool:
    """Whether earlier calls and this one, on the general path, take as long as compiling."""
    if spent >= (wanted := _LEAST_SECONDS + _COMPILING * program.meter.compiling):
        return True
    before, started = NOTED.counts.copy(), perf_counter()
    with np.errstate(all="ignore"):
        run = attempted(running.Run, program, inputs, program.written, (), False, "auto")
    count_anew(before)
    if isinstance(run, Stopped):
        return False
    width = sum(np.size(inputs[position]) for position in program.active)
    height = sum(map(np.size, run.outputs[: program.count])) if request.order == 1 else width
    passes = min(height, width)
    seconds = perf_counter() - max(started, run.started)
    return spent + request.order * passes * (_PASS_SECONDS + _PASS_RUNS * seconds) >= wanted


@dataclass
class _Run:
    """`order` has the position among the leaves of each of the program's active inputs."""

    program: Program
    state: _State
    request: Request
    inputs: list[Any]
    leaves: list[Any]
    order: list[int]

    def matrix(self) -> tuple[list[Any], list[Any], Any]:
        """The program's results, the inputs that it wrote to, and the matrix."""
        state, before = self.state, NOTED.counts.copy()
        try:
            if found := self._with(state.tracer):
                return found
            require(not state.careful)
            count_anew(before)
            tracer = state.tracer_for(self.program, careful=True)
            state.tracer, state.known, state.careful = tracer, {}, True
            require(found := self._with(tracer))
        except (Refused, OverBudget):
            state.is_given_up = True
            raise
        assert found is not None
        return found

    def _with(self, tracer: Tracer) -> tuple[list[Any], list[Any], Any] | None:
        """None if the matrix holds NaN."""
        state, given = self.state, tracer.copied(self.inputs)
        shapes = [getattr(leaf, "shape", ()) for leaf in self.leaves]
        key = tracer, *tracer.geometry(given), *self.order, *shapes
        if (known := state.known.get(key)) and tracer.fixed(
            known.prepared, given
        ) == known.trace.fixed:
            with contextlib.suppress(Abandoned):
                found = self._weighed(tracer, known, given)
                state.misses = max(state.misses - 1, 0)
                return found
        known = self._found_again(tracer, known)
        state.known = {**dict([*state.known.items()][1 - _MOST_KEPT :]), key: known}
        return self._weighed(tracer, known, tracer.copied(self.inputs))

    def _weighed(
        self, tracer: Tracer, known: _Known, given: list[Any]
    ) -> tuple[list[Any], list[Any], Any] | None:
        program, plan, numbers = self.program, known.plan, known.plan.sums.numbers()
        outputs = tracer.weigh(known.prepared, given, known.trace, numbers)[: program.count]
        entries = plan.entries(numbers, tracer.choices.careful)
        plan.sums.keep(numbers)
        if entries is None:
            return None
        finals = [given[position] for position in program.written]
        if outputs:
            outputs = self._own(outputs, known.trace, given)
        dtype = np.result_type(*self.leaves)
        return outputs, finals, known.form(entries.astype(dtype, copy=False))

    def _own(self, outputs: list[Any], trace: Trace, given: list[Any]) -> list[Any]:
        """The results as a plain call has them, out of the kernel's memory."""
        if self.program.typed.results.columns:  # whose integers may say which items are floats
            pairs = zip(outputs, trace.results, strict=False)
            require(
                all(np.array_equal(*pair) for pair in pairs if np.result_type(pair[0]).kind == "i")
            )
        copied = [i for i in self.program.arrays if given[i] is not self.inputs[i]]
        require(not any(layout.overlaps_itself(self.inputs[i]) for i in copied))
        return running.exported(outputs, self.program, self.inputs, given, copied)[0]

    def _found_again(self, tracer: Tracer, old: _Known | None) -> _Known:
        program, request, state = self.program, self.request, self.state
        starts = [0, *itertools.accumulate(map(np.size, self.leaves))]
        firsts = {i: starts[n] for i, n in zip(program.active, self.order, strict=True)}
        trace = tracer.trace(self.inputs, firsts, starts[-1])
        if old and not request.is_sparse and min(old.plan.shape) < _FEW_PASSES:
            state.misses += 1
            state.is_given_up = state.misses > _PATIENCE
        if old and trace.has_edges_of(old.trace):
            return _Known(trace, old.plan, old.form, old.prepared)
        plan = Plan(trace, self._rows(trace), request.order, request.is_sparse, program.memory)
        form = (SparseForm if request.is_sparse else DenseForm)(plan.pattern, plan.shape)  # type: ignore[arg-type]
        return _Known(trace, plan, form, tracer.prepared_for(tracer.copied(self.inputs)))

    def _rows(self, trace: Trace) -> np.ndarray:
        """The result is put together of nodes, and again of zeros, which leaves its constants."""

        def vector(scale: int) -> np.ndarray:
            outputs = trace.results[: self.program.count]
            for position in {*self.program.varying} & {*range(len(outputs))}:
                if isinstance(x := outputs[position], (float, np.ndarray)):
                    outputs[position] = np.multiply(x, float(scale), out=np.empty(np.shape(x)))
            result = self.program.typed.results.finish(outputs, [], _in_double)
            try:
                rows = self.request.rows_of(result)
            except TypeError:
                raise Abandoned from None  # the general path says so of the real result
            require(not any(map(np.iscomplexobj, rows)))
            return Layout(rows).joined(rows)

        with np.errstate(all="ignore"):
            return np.nan_to_num(vector(1) - vector(0)).astype(np.int32) - 1


def _in_double(function: Any, *args: Any) -> Any:
    return operator.call(np.float64 if function is np.float32 else function, *args)
