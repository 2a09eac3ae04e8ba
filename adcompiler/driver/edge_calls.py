"""Each kind of derivative's call, with the slopes that an edge hid put right."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from adcompiler.driver.forward_mode import Call, hessian_product
from adcompiler.driver.probes import Examination, Place, Sample
from adcompiler.driver.split_limits import settled
from adcompiler.driver.tape_calls import record_call
from adcompiler.driver.usual_calls import unless_on_edge
from adcompiler.driver.watching import Watch
from adcompiler.errors import ADError, NonFiniteError
from adcompiler.runtime.device import is_array, is_device, to_device
from adcompiler.runtime.edges import NOTED, SEARCH, add_count
from adcompiler.runtime.repeats import Doubting, Doubts, Split, put_off, splitting, suspect
from adcompiler.structures import trees
from adcompiler.structures.arguments import Arguments
from adcompiler.structures.vectors import Layout, moved
from adcompiler.tape.core import Tape
from adcompiler.tape.recording import Pass
from adcompiler.tape.walks import Walk

T = TypeVar("T")
Leaves = list[Any]
Taken = tuple[T, Leaves, Leaves]  # a function's result, its values, and the derivative


def taken(
    call: Call, take: Callable[[Arguments], Taken[T]], seeds: Sequence[Any] | None = None
) -> tuple[T, Leaves]:
    """A result and its derivative, which is a gradient or else is along `seeds`."""
    function, arguments, kwargs, _ = call
    with Watch(function, arguments, kwargs) as watch, Doubting(doubts := Doubts()):
        result, values, derivative = take(arguments)
    watch.forget_repeats()
    if not (doubts or watch.unusual()):
        return result, derivative
    outputs, slopes = Layout(values), Layout(derivative)

    def sample(given: Arguments) -> Sample:
        return Sample(*(Layout(part).joined(part) for part in take(given)[1:]))

    tangent = None if seeds is None else Layout(arguments.leaves).joined(seeds)
    weights = np.ones(1) if seeds is None else None

    def apart(split: Split) -> Sample:
        with splitting(split), watch.unseen(0.0):
            return sample(_copied(arguments))

    with np.errstate(all="ignore"):
        if doubts:
            watch.splits = True
            try:
                limit = _limit(doubts, values, derivative, apart, arguments, seeds or [1.0])
            except NonFiniteError as refusal:
                raise _with_callers(refusal, watch, lambda: take(_copied(arguments))) from None
            derivative = derivative if limit is None else slopes.split(limit)
        look = Examination(watch, outputs.joined(values), sample, outputs.eps, weights, tangent)
        if not look.finds_edge():
            return result, derivative
        if not watch.is_typed:
            look.centre()
        ran = slopes.joined(derivative)
        if look.hides_slope(ran) and (correction := look.correction(ran, look.slope_at)):
            derivative = slopes.split(np.where(*correction, ran))
    return result, derivative


def _with_callers(refusal: NonFiniteError, watch: Watch, run: Callable[[], Any]) -> NonFiniteError:
    """Typed code knows only the line. Refused at once, it gives way to the tape."""
    try:
        with watch.unseen(0.0), Doubting(None):
            run()
    except NonFiniteError as fuller:
        return fuller if fuller.cause == refusal.cause else refusal
    return refusal


def _copied(arguments: Arguments) -> Arguments:
    found, layout = copy.copy(arguments), Layout(arguments.leaves)
    found.leaves = moved(layout, np.zeros(layout.size))
    return found


def _limit(
    doubts: Doubts,
    values: Leaves,
    derivative: Leaves,
    take: Callable[[Split], Sample],
    arguments: Arguments,
    seeds: Sequence[Any],
) -> np.ndarray | None:
    def size(parts: Sequence[Any]) -> float:
        given = [part for part in parts if part is not None]
        return float(np.max(np.abs(Layout(given).joined(given)), initial=0)) or 1.0

    outputs, reach = Layout(values), size(arguments.leaves) / size(seeds)
    eps = max(outputs.eps, Layout(arguments.leaves).eps)
    ran = Sample(outputs.joined(values), Layout(derivative).joined(derivative))
    return settled(doubts, ran, take, eps, reach)


def typed_hessian_product(call: Call, seeds: Sequence[Any]) -> tuple[Any, Leaves] | None:
    """None unless the call is typed, and meets only its usual edges."""
    return unless_on_edge(call, lambda given, is_usual: hessian_product(given, seeds, is_usual))


class Linearisation:
    """A recorded call, whose derivatives may be taken many times and at any time.

    `outputs_of` finds the floats in its result. `values_of` finds those that must be continuous, if
    they are others. `subject` is the user's function, if the one that is called only wraps that.
    """

    def __init__(
        self,
        outer: Tape | None,
        call: Call,
        outputs_of: Callable[[Any], Leaves],
        walked: bool = False,
        values_of: Callable[[Any], Leaves] | None = None,
        subject: Any = None,
    ) -> None:
        self.call, self.walked, self.outputs_of, self.values_of = (
            call,
            walked,
            outputs_of,
            values_of,
        )
        self.sides: dict[Place, tuple[Pass, list[Any]]] = {}
        self.doubts = Doubts()
        self.apart: _Apart | None = None
        watch = Watch(subject or call[0], *call[1:3])
        if outer is not None and NOTED.watch and NOTED.watch.step:
            self._record(outer)  # the probe that is running moves this call's arguments too
            return
        with watch, Doubting(self.doubts):
            self._record(outer)
        watch.forget_repeats()
        if self.doubts.decomposes:
            watch.splits, self.apart = True, _Apart(self, watch)
        for site, count in watch.counts.items() if outer else ():
            if site.kind != SEARCH:
                add_count(site, count)
        if watch.unusual():
            with np.errstate(all="ignore"):
                self._examine(watch)

    def _record(self, outer: Tape | None) -> None:
        self.run = record_call(outer, self.call, self.walked)
        self.result, self.arguments, self.hooks = (
            self.run.result,
            self.run.arguments,
            self.run.hooks,
        )
        self.outputs = self.outputs_of(self.result)
        self.nodes = self.run.nodes(self.outputs)

    def again(self, arguments: Arguments) -> tuple[Pass, list[Any]]:
        function, _, kwargs, options = self.call
        run = record_call(None, (function, arguments, kwargs, options), self.walked)
        return run, run.nodes(self.outputs_of(run.result))

    def _examine(self, watch: Watch) -> None:
        """One cotangent with no special entry shows whether any derivative hides a slope."""
        outputs, inputs = Layout(self.outputs), Layout(self.arguments.leaves)
        weights = np.random.default_rng(0).uniform(0.5, 1.5, outputs.size)
        values_of = self.values_of or self.outputs_of

        def sample(given: Arguments) -> Sample:
            run, nodes = self.again(given)
            values, shapes = values_of(run.result), map(np.shape, self.outputs_of(run.result))
            if [*shapes] != [*map(np.shape, self.outputs)]:
                raise ValueError("its results have other shapes there")
            try:
                slope = inputs.joined(run.pull_on(None, nodes, outputs.split(weights)))
            except ADError:  # which the user meets too, unless it is of an output that goes unused
                slope = np.full(inputs.size, np.nan)
            return Sample(Layout(values).joined(values), slope)

        values = Layout(values_of(self.result))
        checked = None if self.values_of else weights
        look = Examination(watch, values.joined(values.leaves), sample, outputs.eps, checked)
        if look.finds_edge() and look.hides_slope(look.centre().slope):
            for place in look.places():
                with watch.unseen(place[1]):
                    self.sides[place] = self.again(look.arguments_at(place))
            self.look, look.samples = look, {}
            watch.release()

    def pull(
        self, tape: Tape | None, seeds: Sequence[Any], at: Sequence[int] | None = None
    ) -> Leaves:
        """The cotangent of each leaf of the arguments, from those of the outputs `at` positions."""

        def by(run: Pass, nodes: list[Any], tape: Tape | None, seeds: Sequence[Any]) -> Leaves:
            return run.pull_on(tape, nodes if at is None else [nodes[i] for i in at], seeds)

        return self._mended(by, tape, seeds)

    def push(self, tape: Tape | None, seeds: Sequence[Any]) -> Leaves:
        """The tangent of each output, from those of the arguments' leaves."""

        def by(run: Pass, nodes: list[Any], tape: Tape | None, seeds: Sequence[Any]) -> Leaves:
            return list(map(Walk(tape).like, run.push_on(tape, nodes, seeds), self.outputs))

        return self._mended(by, tape, seeds)

    def _mended(self, by: Callable[..., Leaves], tape: Tape | None, seeds: Sequence[Any]) -> Leaves:
        if self.apart:
            found = self.apart.derivative(self, by, tape, seeds)
        else:
            found = by(self.run, self.nodes, tape, seeds)
        if not self.sides:
            return found
        layout, look, constants = Layout(found), self.look, trees.stop_gradient(list(seeds))
        with np.errstate(all="ignore"):
            with look.watch.unseen(0.0, is_anew=True):
                slopes = {at: by(*side, None, constants) for at, side in self.sides.items()}
            look.watch.release()
            ran = layout.joined(found)
            correction = look.correction(ran, lambda at: layout.joined(slopes[at]))
        if correction is None:
            return found
        if tape is None:
            return layout.split(np.where(*correction, ran))
        # The derivative around this one has counted the same edge, and probes for its own slopes.
        masks, limits = layout.split(correction[0] * 1.0), layout.split(np.where(*correction, ran))
        return [_chosen(tape, *parts) for parts in zip(masks, limits, found, strict=True)]


class _Apart:
    """A call that decomposes a matrix, recorded again with repeated values apart when needed."""

    def __init__(self, call: Linearisation, watch: Watch) -> None:
        # Both the call and the program after it may write to what this starts from.
        is_restored = watch.before is not None and watch.before.is_outdated()
        self.arguments = watch.arguments if is_restored else _copied(watch.arguments)
        self.values = trees.stop_gradient(call.outputs)
        self.watch, self.runs = copy.copy(watch), dict[Split, tuple[Pass, list[Any], np.ndarray]]()

    def derivative(
        self,
        call: Linearisation,
        by: Callable[..., Leaves],
        tape: Tape | None,
        seeds: Sequence[Any],
    ) -> Leaves:
        with Doubting(doubts := copy.copy(call.doubts)):
            found = by(call.run, call.nodes, tape, seeds)
        if not doubts:
            return found
        layout, constants = Layout(found), trees.stop_gradient(list(seeds))
        take = functools.partial(self._sample, call, lambda *run: by(*run, None, constants), layout)
        try:
            with np.errstate(all="ignore"):
                limit = _limit(doubts, self.values, found, take, self.arguments, constants)
        finally:
            self.watch.after = None
        if tape is None:
            return found if limit is None else layout.split(limit)
        # The derivative around this one needs a limit of its own.
        doubt = doubts.refusal or doubts.suspicion
        assert doubt
        if limit is None:
            suspect(*doubt)
            return found
        put_off(*doubt)
        parts = zip(layout.split(np.ones(layout.size)), layout.split(limit), found, strict=True)
        return [_chosen(tape, *part) for part in parts]

    def _sample(
        self, call: Linearisation, by: Callable[..., Leaves], layout: Layout, split: Split
    ) -> Sample:
        with splitting(split), self.watch.unseen(0.0):
            if split not in self.runs:
                run, nodes = call.again(_copied(self.arguments))
                values = call.outputs_of(run.result)
                self.runs[split] = run, nodes, Layout(values).joined(values)
            run, nodes, value = self.runs[split]
            return Sample(value, layout.joined(by(run, nodes)))


def _chosen(tape: Tape, mask: Any, limit: Any, found: Any) -> Any:
    if not is_array(found):
        return limit if mask else found
    return tape.call(np.where, mask != 0, to_device(limit) if is_device(found) else limit, found)
