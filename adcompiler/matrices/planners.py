"""Keeps the plans of one program's matrix, and makes another whenever its edges change."""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from adcompiler.driver import running
from adcompiler.driver.marshalling import Prepared
from adcompiler.driver.programs import Program
from adcompiler.ir.nodes import Declined
from adcompiler.ir.types import is_either
from adcompiler.matrices.plans import Plan
from adcompiler.matrices.returned import DenseForm, SparseForm
from adcompiler.matrices.traces import Trace, Tracer, tracer_for
from adcompiler.runtime import layout
from adcompiler.runtime.edges import NOTED, count_anew
from adcompiler.runtime.speculation import Abandoned, require
from adcompiler.runtime.workspace import OverBudget
from adcompiler.structures import trees
from adcompiler.structures.vectors import Layout
from adcompiler.typed.specialise.item_layouts import leaves

_MOST_KEPT = 4  # plans, for inputs of other lengths
_FEW_PASSES, _PATIENCE = 16, 4  # so few take less time than finding edges anew
_MOST_DENSE_BYTES = 1 << 28  # of edges; past it, products of matrices are better left to BLAS


class Request(NamedTuple):
    """`rows_of` finds the floats in a result. With `order` 2, the Hessian of the one is asked."""

    order: int
    is_sparse: bool
    wants_value: bool
    rows_of: Callable[[Any], list[Any]]


class Given(NamedTuple):
    """`order` has the position among the `leaves` of each of the program's active inputs."""

    program: Program
    request: Request
    inputs: list[Any]
    exports: list[Any]
    leaves: list[Any]
    order: list[int]


class Done(NamedTuple):
    """The program's `outputs` if it gave them, and its `finals` for the inputs that it wrote to."""

    outputs: list[Any]
    finals: list[Any]
    like: Any
    matrix: Any


@dataclass
class _Known:
    """What holds while the inputs keep their lengths and the edges stay. The result is `like`."""

    trace: Trace
    plan: Plan
    form: Callable[[np.ndarray], Any]
    prepared: Prepared
    like: Any


class Planner:
    def __init__(self) -> None:
        self.tracer: Tracer | None = None
        self.known: dict[Any, _Known] = {}
        self.is_given_up = False
        self.misses = 0  # by how many the calls that were in vain outnumber the rest

    def matrix(self, given: Given) -> Done:
        """Products are first taken plainly, and again with care if that leaves NaN."""
        before = NOTED.counts.copy()
        try:
            tracer = self.tracer = self.tracer or _tracer(given, careful=False)
            if not (done := self._with(tracer, given)) and not tracer.choices.careful:
                count_anew(before)
                tracer = self.tracer = _tracer(given, careful=True)
                done = self._with(tracer, given)
        except (Declined, OverBudget):
            self.is_given_up = True
            raise
        except Abandoned:
            self._miss(not self.known)
            raise
        require(done)
        assert done is not None
        return done

    def _miss(self, counts: bool) -> None:
        self.misses += counts
        self.is_given_up = self.misses > _PATIENCE

    def _with(self, tracer: Tracer, given: Given) -> Done | None:
        inputs, shapes = (
            tracer.copied(given.inputs),
            [getattr(x, "shape", ()) for x in given.leaves],
        )
        known = self.known.get(key := (tracer, *tracer.geometry(inputs), *given.order, *shapes))
        if known and tracer.fixed(known.prepared, inputs) == known.trace.fixed:
            with contextlib.suppress(Abandoned):
                done = _weighed(tracer, known, given, inputs)
                self.misses = max(self.misses - 1, 0)
                return done
        if known:
            self._miss(not given.request.is_sparse and min(known.plan.shape) < _FEW_PASSES)
        known = _found_again(tracer, known, given)
        self.known = {**dict([*self.known.items()][1 - _MOST_KEPT :]), key: known}
        return _weighed(tracer, known, given, tracer.copied(given.inputs))


def _tracer(given: Given, careful: bool) -> Tracer:
    """Its results are needed too where they change objects, or say which items are floats."""
    program, request = given[:2]
    columns = program.typed.results.columns
    is_mixed = any(is_either(kind) for layout in columns for kind, _ in leaves(layout))
    wants_value = request.wants_value or is_mixed or bool(given.exports)
    memory = math.inf if request.is_sparse else _MOST_DENSE_BYTES
    return tracer_for(program, given.inputs, request.order, wants_value, careful, memory)


def _weighed(tracer: Tracer, known: _Known, given: Given, inputs: list[Any]) -> Done | None:
    """None if the matrix holds NaN."""
    program, plan, numbers = given.program, known.plan, known.plan.sums.numbers()
    outputs = tracer.weigh(known.prepared, inputs, known.trace, numbers)[: program.count]
    entries = plan.entries(numbers, tracer.choices.careful)
    plan.sums.keep(numbers)
    if entries is None:
        return None
    if outputs:
        _check_rows(known, given, outputs)
        copied = [i for i in tracer.changing if inputs[i] is not given.inputs[i]]
        require(not any(layout.overlaps_itself(given.inputs[i]) for i in copied))
        outputs = running.exported(outputs, program, given.inputs, inputs, copied)[0]
    matrix = known.form(entries.astype(np.result_type(*given.leaves), copy=False))
    return Done(outputs, [inputs[position] for position in program.written], known.like, matrix)


def _check_rows(known: _Known, given: Given, outputs: list[Any]) -> None:
    """A list's integers may say which items are floats, and an older object may hold any."""
    results = given.program.typed.results
    for output, traced in (
        zip(outputs, known.trace.results, strict=False) if results.columns else ()
    ):
        is_code = isinstance(output, np.ndarray) and output.dtype.kind == "i"
        require(not is_code or np.array_equal(output, traced))
    if given.exports:
        rows = (_rows_in(given, x) for x in (results.built(outputs, given.exports), known.like))
        require(operator.eq(*([*map(np.shape, own)] for own in rows)))


def _found_again(tracer: Tracer, old: _Known | None, given: Given) -> _Known:
    program, request = given[:2]
    starts = [0, *itertools.accumulate(map(np.size, given.leaves))]
    firsts = {i: starts[n] for i, n in zip(program.active, given.order, strict=True)}
    trace = tracer.trace(given.inputs, firsts, starts[-1])
    # The result is put together of nodes, and again of zeros, which leaves its constants.
    like, empty = (_of_nodes(given, trace, scale) for scale in (1.0, 0.0))
    numbers, constants = (Layout(own := _rows_in(given, x)).joined(own) for x in (like, empty))
    with np.errstate(all="ignore"):
        rows = np.nan_to_num(numbers - constants).astype(np.int32) - 1
    if old and trace.has_edges_of(old.trace) and np.array_equal(rows, old.plan.rows):
        return replace(old, trace=trace, like=like)
    plan = Plan(trace, rows, request.order, request.is_sparse, program.memory)
    form = (SparseForm if request.is_sparse else DenseForm)(plan.pattern, plan.shape)  # type: ignore[arg-type]
    return _Known(trace, plan, form, tracer.prepared_for(tracer.copied(given.inputs)), like)


def _of_nodes(given: Given, trace: Trace, scale: float) -> Any:
    outputs = trace.results[: given.program.count]
    for position in {*given.program.varying} & {*range(len(outputs))}:
        if isinstance(x := outputs[position], (float, np.ndarray)):
            outputs[position] = np.multiply(x, scale, out=np.empty(np.shape(x)))
    result = given.program.typed.results.built(outputs, given.exports, _in_double)
    return trees.rebuild(result, lambda leaf: leaf)  # an older object in it may change


def _in_double(function: Any, *args: Any) -> Any:
    return operator.call(np.float64 if function is np.float32 else function, *args)


def _rows_in(given: Given, result: Any) -> list[Any]:
    try:
        rows = given.request.rows_of(result)
    except TypeError:
        raise Abandoned from None  # the general path says so of the real result
    require(not any(map(np.iscomplexobj, rows)))
    return rows
