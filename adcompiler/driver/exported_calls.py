"""What an exported derivative runs on, in place of the driver. Export copies in what it uses.

A forward function takes the variables, which are the differentiated leaves, and then the other
inputs. It returns its outputs and what it saved for its pullback.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from adcompiler.driver.probes import Examination, Place, Sample
from adcompiler.driver.usual_edges import Usual, situation
from adcompiler.runtime import layout
from adcompiler.runtime.edges import SEARCH
from adcompiler.runtime.support import handed_over, may_have_nan
from adcompiler.structures.vectors import Layout

Leaves = list[Any]
Pair = tuple[Callable[..., Any], Callable[..., Any]]
Matrix = tuple[Leaves, np.ndarray]  # some outputs, and their Jacobian with a row for each element
_USUAL = Usual()


class DerivativeError(ValueError):
    """There is no derivative to give for these arguments."""

    def __init__(self, cause: str, remedy: str = "", where: Sequence[Any] | None = None) -> None:
        super().__init__("\n".join([cause, *(f"  {place}" for place in where or ()), remedy]))


class NotCovered(ValueError):
    """The function raises for these arguments, or does what the exported code assumed it not to."""

    def __str__(self) -> str:
        return (
            "the function fails for these arguments, or takes a course that was not exported. Its"
            " line is in the comment above the failing step of the forward function."
        )


def address(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


def call_site() -> Callable[[], list[Any]]:
    """The traceback of an error shows the step, which has the user's line above it."""
    return list


class Run:
    """Calls forward functions. Only the first call stands for the function's own."""

    def __init__(self, constants: Leaves) -> None:
        self.constants, self.is_first = constants, True

    def __call__(self, forward: Callable[..., Any], variables: Leaves, *tangents: Any) -> Any:
        is_first, self.is_first = self.is_first, False
        with np.errstate(all=None if is_first else "ignore"):
            return forward(*variables, *self.constants, *tangents)


class WritingRun(Run):
    """The inputs at the positions `written` are copied for each call, and changed at the end."""

    def __init__(self, constants: Leaves, written: list[int]) -> None:
        super().__init__(constants)
        self.written, self.changes = written, list[tuple[np.ndarray, np.ndarray]]()

    def __call__(self, forward: Callable[..., Any], variables: Leaves, *tangents: Any) -> Any:
        inputs, is_first = [*variables, *self.constants], self.is_first
        given = [*inputs, *tangents]
        for position in self.written:
            target = inputs[position]
            others = [x for x in inputs[:position] + inputs[position + 1 :] if np.ndim(x)]
            if layout.overlaps_itself(target) or any(layout.overlap(target, x) for x in others):
                raise DerivativeError("an argument that is written shares memory", "Pass a copy.")
            given[position] = layout.private_copy(target)
            if position < len(tangents):
                given[len(inputs) + position] = tangent = layout.zeros_alike(target)
                tangent[...] = tangents[position]
        found = super().__call__(lambda *_: forward(*given), variables)
        if is_first:
            self.changes = [(inputs[i], given[i].copy()) for i in self.written]
        return found

    def finish(self) -> None:
        for array, contents in self.changes:
            array[...] = contents


class Effects:
    """Has each effect in the first run. A later one shows nothing, and draws the same numbers."""

    def __init__(self) -> None:
        self.runs = 0
        self.outcomes: dict[int, list[Any]] = {}
        self.starts: dict[int, Any] = {}

    def start(self) -> None:
        self.runs += 1
        self.pending = {site: iter(made) for site, made in self.outcomes.items()}
        self.copies: dict[int, Any] = {}

    def show(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        if self.runs == 1:
            function(*(x.copy() if isinstance(x, np.ndarray) else x for x in args), **kwargs)

    def once(self, site: int, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        for outcome in self.pending.get(site, ()):
            return outcome
        outcome = function(*args, **kwargs)
        if self.runs == 1:
            self.outcomes.setdefault(site, []).append(outcome)
        return outcome

    def copy_of(self, generator: Any) -> Any:
        if (key := id(generator)) not in self.starts:
            self.starts[key] = copy.deepcopy(generator)
        if key not in self.copies:
            self.copies[key] = generator if self.runs == 1 else copy.deepcopy(self.starts[key])
        return self.copies[key]


def listed(result: Any) -> Leaves:
    return list(result) if type(result) is tuple else [result]


def take_gradient(run: Run, variables: Leaves, pairs: list[Pair]) -> tuple[Any, Leaves]:
    """A gradient that holds NaN is taken again by the next pair, in which zero cancels infinity."""
    for forward, pullback in pairs:
        value, saved = run(forward, variables)
        value = value.copy() if isinstance(value, np.ndarray) else value
        try:
            with np.errstate(all="ignore"):
                found = listed(pullback(saved, 1.0))
                if not any(map(may_have_nan, found)):
                    break
        except ArithmeticError:
            if pullback is pairs[-1][1]:
                raise
    return value, handed_over(found, variables)


def units(leaves: Leaves) -> Iterator[Leaves]:
    """For each real element of the leaves, NumPy's values like them that are zero but there."""
    places = Layout([x if isinstance(x, np.ndarray) else np.array(x)[()] for x in leaves])
    for position in range(places.size):
        yield places.split(np.eye(1, places.size, position)[0])


def take_jacobian(
    run: Run, variables: Leaves, pair: Pair, tangents: Callable[..., Any] | None = None
) -> Matrix:
    """By columns if they are fewer and the tangents' formulas hold here, and else by rows."""
    forward, pullback = pair
    outputs = [copy.copy(output) for output in listed(run(forward, variables)[0])]
    rows, columns = Layout(outputs), Layout(variables)
    matrix = np.zeros((rows.size, columns.size))
    if tangents and columns.size <= rows.size:
        with contextlib.suppress(NotCovered, np.linalg.LinAlgError):
            for column, seeds in enumerate(units(variables)):
                matrix[:, column] = rows.joined(listed(run(tangents, variables, *seeds)[0]))
            return outputs, matrix
    with np.errstate(all="ignore"):
        for row, seeds in enumerate(units(outputs)):
            found = listed(pullback(run(forward, variables)[1], *seeds))
            matrix[row] = columns.joined(handed_over(found, variables))
    return outputs, matrix


def take_hessian(run: Run, variables: Leaves, pair: Pair) -> Matrix:
    """The forward function gives a value and a tangent. The outputs are that and the gradient."""
    forward, pullback = pair
    places = Layout(variables)
    value, gradient, matrix = 0.0, np.zeros(places.size), np.zeros((places.size, places.size))
    for column, seeds in enumerate(units(variables)):
        (value, gradient[column]), saved = run(forward, variables, *seeds)
        with np.errstate(all="ignore"):
            found = listed(pullback(saved, np.float64(1)))
        matrix[:, column] = places.joined(handed_over(found, variables))
    return [value, gradient], matrix


def blocks_of(matrix: np.ndarray, outputs: Leaves, variables: Leaves) -> list[Leaves]:
    """For each output `y` and variable `x`, a block of the shape `y.shape + x.shape`."""
    found: list[Leaves] = [[] for _ in outputs]
    for blocks, y, rows in zip(found, outputs, Layout(outputs).spans, strict=True):
        for x, columns in zip(variables, Layout(variables).spans, strict=True):
            block, dtype = matrix[rows, columns], np.result_type(x)
            if np.iscomplexobj(y):
                block, dtype = block.T.copy().view(complex).T, np.result_type(x, 1j)
            block = np.array(block.reshape(np.shape(y) + np.shape(x)), dtype)
            if block.ndim or isinstance(x, np.ndarray):
                blocks.append(block)
            else:
                blocks.append(block[()] if dtype.kind == "c" else type(x)(block))
    return found


# Edges


class Site(NamedTuple):
    where: str
    kind: str


class Edges:
    """Counts the times that a run finds a variable on a tie or a zero.

    There the steps that ran may hide a slope, so an Examination then runs them to either side.
    """

    def start(self) -> None:
        self.counts: dict[Any, int] = {}

    def count(self, kind: str, hits: Any, where: str) -> None:
        if hits is False or hits is np.False_:
            return
        if count := hits if type(hits) is int else int(np.count_nonzero(hits)):
            site = Site(where, kind)
            self.counts[site] = self.counts.get(site, 0) + count

    def are_unusual(self, run: Run, variables: Leaves) -> bool:
        """Whether the last run met any but those that stay when the variables move."""
        if not self.counts:
            return False
        self.arguments, self.usual = types.SimpleNamespace(leaves=variables), _USUAL
        self.situation = situation([*variables, *run.constants], variables)
        self.found = _USUAL.unusual(self.situation, self.counts)
        return bool(self.found)

    def unusual(self) -> dict[Any, int]:
        return self.found

    def unseen(self, step: float) -> contextlib.AbstractContextManager[Edges]:
        return contextlib.nullcontext(self)

    def mended(self, take: Callable[[Leaves], Matrix], found: Matrix, is_slope: bool) -> np.ndarray:
        """The matrix with the sides' limit for each hidden slope. Unless it `is_slope` of the
        outputs, these only have to be continuous.
        """
        outputs, matrix = found
        weights = np.random.default_rng(0).uniform(0.5, 1.5, len(matrix)) ** (len(matrix) > 1)
        matrices = {}

        def sample(moved: Any) -> Sample:
            values, slopes = take(moved.leaves)
            made = Sample(Layout(values).joined(values), weights @ slopes)
            matrices[id(made)] = made, slopes
            return made

        def row_at(row: int, place: Place) -> Any:
            return matrices[id(look.samples[place])][1][row]

        places, watch = Layout(outputs), self
        with np.errstate(all="ignore"):
            checked = weights if is_slope else None
            look = Examination(watch, places.joined(outputs), sample, places.eps, checked)  # type: ignore[arg-type]
            if look.finds_edge() and look.hides_slope(weights @ matrix):
                for row, ran in enumerate(matrix):
                    if correction := look.correction(ran, functools.partial(row_at, row)):
                        matrix[row] = np.where(*correction, ran)
        return matrix


def gradient_on_edges(
    run: Run, variables: Leaves, pairs: list[Pair], edges: Edges
) -> tuple[Any, Leaves]:
    def take(moved: Leaves) -> Matrix:
        value, gradient = take_gradient(run, moved, pairs)
        return [value], Layout(moved).joined(gradient)[None]

    value, gradient = take_gradient(run, variables, pairs)
    if edges.are_unusual(run, variables):
        places = Layout(variables)
        gradient = places.split(
            edges.mended(take, ([value], places.joined(gradient)[None]), True)[0]
        )
    return value, gradient


def jacobian_on_edges(
    run: Run, variables: Leaves, pair: Pair, edges: Edges, tangents: Any = None
) -> Matrix:
    take = functools.partial(take_jacobian, run, pair=pair, tangents=tangents)
    found = take(variables)
    return (
        (found[0], edges.mended(take, found, True)) if edges.are_unusual(run, variables) else found
    )


def hessian_on_edges(run: Run, variables: Leaves, pair: Pair, edges: Edges) -> Matrix:
    def first(moved: Leaves) -> Matrix:
        (value, gradient), _ = take_hessian(run, moved, pair)
        return [value], gradient[None]

    def second(moved: Leaves) -> Matrix:
        outputs, matrix = take_hessian(run, moved, pair)
        return outputs[:1], matrix

    outputs, matrix = take_hessian(run, variables, pair)
    if matrix.size and edges.are_unusual(run, variables):
        if any(site.kind == SEARCH for site in edges.found):
            edges.mended(first, (outputs[:1], outputs[1][None]), True)  # which may refuse it
        matrix = edges.mended(second, (outputs[:1], matrix), False)
    return outputs, matrix
