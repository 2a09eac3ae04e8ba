"""Takes the pair for one call of a batch, and returns one kernel that makes a stretch of the calls.

Each call runs its forward pass, stores its results in their rows, and runs its pullback at once. So
what it saves is never more than one call's, and it stays in the cache.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from adcompiler.ir.nodes import Const, Function, If, Loop, Operand, Region, Value, substitute
from adcompiler.ir.simplify import remove_dead_code
from adcompiler.ir.types import Array, Scalar, is_complex, is_either
from adcompiler.loops import instructions as ir
from adcompiler.loops.alternatives import holder
from adcompiler.loops.call_bodies import as_one_call, bounds_of_call
from adcompiler.loops.instructions import WORD, dtype_of, word
from adcompiler.loops.numbers import Numbers
from adcompiler.loops.pair import Pair
from adcompiler.loops.pieces import MOST_PIECES
from adcompiler.loops.strips import in_strips
from adcompiler.loops.wellformed import verify_loops
from adcompiler.ops.scalars import constant

_MOST_UNROLLED = 16  # elements of a row


class Batch(NamedTuple):
    """The types of a call's `inputs` and of the `results` that are wanted, and their positions.

    The input at `number` is that of the call. `seeds` has a one or a zero for each active number
    among all results. A gradient is wanted in the `active` inputs, of which the `mapped` have a row
    for each call already.
    """

    inputs: Sequence[Any]
    results: Sequence[Any]
    number: int
    seeds: Sequence[float]
    active: Sequence[int]
    mapped: Sequence[int]


class Batched(NamedTuple):
    """After the pair's own parameters, the kernel takes a table of words, and the rows of each
    result and each active number. The shadow of an active array has a row for each call.

    The words are a first call, a count, the pieces, each active array's size in one call, and the
    results' lengths that are None among `shapes`. If a call finds others, it leaves them after
    those and fails. The kernel gives the counts of edges, and then one that is not zero after NaN.

    It has pieces only if one call's `cost` is known.
    """

    kernel: Function
    shapes: list[list[int | None]]
    cost: int | None


def batched(pair: Pair, batch: Batch, sizes: Sequence[int | None]) -> Batched:
    """`sizes` are those of the active arrays in one call, where they are compiled in."""
    out = _Batcher(pair, batch, sizes)
    function = Function("forward", out.region, pair.forward.at)
    return Batched(verify_loops(in_strips(remove_dead_code(function))), out.shapes, out.cost)


def _words_of(kind: Any) -> int:
    """How many a number or an array takes, as a kernel's result."""
    if isinstance(kind, Array):
        return 3 + 2 * kind.ndim
    return 1 + is_complex(holder(kind)) + is_either(kind)


class _Batcher(Numbers):
    def __init__(self, pair: Pair, batch: Batch, sizes: Sequence[int | None]) -> None:
        super().__init__(pair.forward.at, ())
        self.batch, params = batch, pair.forward.body.params
        before = [kind for kind in batch.inputs[: batch.number] if not isinstance(kind, Array)]
        self.index = params[sum(map(_words_of, before))]
        self.forward, self.pullback = as_one_call(pair, self.index, batch.seeds)
        self.counts = self.forward.yields[len(self.forward.yields) - len(pair.edges) :]
        self.shadows = dict(zip(pair.shadowed[::-1], params[::-1], strict=False))
        numbers = [batch.inputs[i] for i in batch.active if not isinstance(batch.inputs[i], Array)]
        self.table = ir.new_pointer(WORD.dtype, "table", "table")
        self.rows, self.slopes = (
            [ir.new_pointer(holder(kind).dtype, "rows", "rows") for kind in kinds]
            for kinds in ([Scalar(k.dtype) if k.ndim else k for k in batch.results], numbers)
        )
        self.region.params = [*params, self.table, *self.rows, *self.slopes]
        self.taken = itertools.count()
        first, count, pieces = (self._next() for _ in range(3))
        arrays = [i for i in batch.active if isinstance(batch.inputs[i], Array)]
        self.sizes = {
            i: (self._next(), word(size or 0))[size is not None]
            for i, size in zip(arrays, sizes, strict=True)
        }
        yields = iter(self.forward.yields)
        self.results = [[*itertools.islice(yields, _words_of(kind))] for kind in batch.results]
        lengths = [
            words[3 : 3 + kind.ndim] * isinstance(kind, Array)
            for kind, words in zip(batch.results, self.results, strict=True)
        ]
        self.shapes = [[n if n is None else int(n) for n in map(constant, own)] for own in lengths]
        self.open = [(n, self._next()) for own in lengths for n in own if constant(n) is None]
        self.cost, self.tape = bounds_of_call([*self.forward.ops, *self.pullback.ops])
        if self.cost is None:
            self.region.yields = [*self._calls(first, count)]
        else:
            self.cost += sum(math.prod(n or 1 for n in shape) for shape in self.shapes)
            self.cost += sum(size or 0 for size in sizes)
            self.region.yields = [*self._in_pieces(first, count, pieces)]

    def _next(self) -> Value:
        return self.load(self.table, word(next(self.taken)))

    def _in_pieces(self, first: Value, count: Value, pieces: Value) -> list[Value]:
        def piece(number: Value) -> None:
            start, stop = self.stretch(count, number, pieces)
            totals = self._calls(self.words("add", first, start), self.words("sub", stop, start))
            for partial, total in zip(partials, totals, strict=True):
                self.emit(ir.Store(), partial, number, total)

        def add(number: Value, *totals: Value) -> Iterator[Value]:
            for partial, total in zip(partials, totals, strict=True):
                yield self.words("add", total, self.load(partial, number))

        partials = [ir.new_pointer(WORD.dtype, "partial") for _ in range(len(self.counts) + 1)]
        for partial in partials:
            self.emit(ir.Allocate(), word(MOST_PIECES), into=[partial])
        self.shared(pieces, piece)
        return self.over(word(0), pieces, add, [word(0)] * len(partials))

    def _calls(self, first: Value, count: Value) -> list[Value]:
        def call(k: Value, *totals: Value) -> Iterator[Value]:
            counts = self._call(self.words("add", first, k))
            return map(functools.partial(self.words, "add"), totals, counts)

        totals = self.over(word(0), count, call, [word(0)] * (len(self.counts) + 1))
        cast(Loop, self.region.ops[-1]).unordered = True
        return totals

    def _call(self, number: Value) -> list[Operand]:
        own: dict[Value, Operand] = {self.index: number}
        if self.cost is None:
            self.emit(ir.Poll())
            self.emit(ir.Forget())
        elif self.tape:
            self.emit(ir.OwnTape(self.tape))
        gradients = []
        for position in self.sizes.keys() & self.shadows.keys():
            shadow, size = self.shadows[position], self.sizes[position]
            gradients.append((row := self.moved(shadow, self.words("mul", number, size)), size))
            self._along(size, functools.partial(self._cleared, row))
            own.update({} if position in self.batch.mapped else {shadow: row})
        with self.inside() as body:
            body.ops += self.forward.ops
            self._check_lengths()
            for kind, words, rows in zip(self.batch.results, self.results, self.rows, strict=True):
                (self._store_array if isinstance(kind, Array) else self._store)(rows, number, words)
            body.ops += self.pullback.ops
            spoilt, slopes = word(0), iter(self.pullback.yields)
            for rows in self.slopes:
                parts = [*itertools.islice(slopes, _words_of(Scalar(dtype_of(rows))))]
                spoilt = self._with_nan(self._store(rows, number, parts), spoilt)
            body.yields = [*self.counts, spoilt]
        body = substitute(body, own)
        self.region.ops += body.ops
        *counts, found = body.yields
        for row, size in gradients:
            (found,) = self._along(size, functools.partial(self._searched, row), [found])
        return [*counts, found]

    # Rows

    def _along(
        self, count: Operand, body: Callable[..., Any], inits: Sequence[Operand] = ()
    ) -> Any:
        if not isinstance(count, Const) or count.value > _MOST_UNROLLED:
            return self.over(word(0), count, body, inits)
        for k in range(count.value):
            inits = body(word(k), *inits) or ()
        return inits

    def _cleared(self, row: Value, k: Operand) -> None:
        self.emit(ir.Store(), row, k, Const(dtype_of(row).type(0)))

    def _searched(self, row: Value, k: Operand, found: Operand) -> list[Operand]:
        return [self._with_nan(self.load(row, k), found)]

    def _with_nan(self, number: Operand, found: Operand) -> Any:
        return self.words("or", found, self.cast(self.op(np.isnan, ir.TRUTH, number), WORD.dtype))

    def _check_lengths(self) -> None:
        if not self.open:
            return
        with self.inside() as otherwise:
            for length, _ in self.open:
                self.emit(ir.Store(), self.table, word(next(self.taken)), length)
            self.emit(ir.Check(), Const(np.False_))
        differences = [self.words("xor", *pair) for pair in self.open]
        any_of = functools.reduce(functools.partial(self.words, "or"), differences)
        self.add(If([], self.words("ne", any_of, 0), otherwise, Region(), self.at))

    def _store(self, rows: Value, number: Value, words: list[Operand]) -> Operand:
        value = words[0]
        if is_complex(rows.type):
            value = self.value(ir.Arithmetic("complex"), Scalar(np.dtype(complex)), *words[:2])
        self.emit(ir.Store(), rows, number, value := self.cast(value, dtype_of(rows)))
        return value

    def _store_array(self, rows: Value, number: Value, words: list[Operand]) -> None:
        data, _, offset, *rest = words
        axes = list(zip(rest[: len(rest) // 2], rest[len(rest) // 2 :], strict=True))

        def copy(axis: int, source: Operand, target: Operand) -> None:
            def step(k: Operand) -> None:
                moved = self.words("add", source, self.words("mul", k, stride))
                copy(axis + 1, moved, self.words("add", self.words("mul", target, length), k))

            if axis == len(axes):
                self.emit(ir.Store(), rows, target, self.load(data, source))
                return
            length, stride = axes[axis]
            if axis + 2 < len(axes):  # only the last two are unrolled
                self.over(word(0), length, step)
            else:
                self._along(length, step)

        copy(0, offset, number)
