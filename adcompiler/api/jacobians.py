"""`jacobian`, `value_and_jacobian`, `hessian`, `sparsity`, `hvp` and `elementwise_grad`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adcompiler.api.conventions import (
    Argnums,
    options_for,
    positions_in,
    real_scalar,
    split_aux,
    undecorated,
)
from adcompiler.api.derivative import Derivative
from adcompiler.api.gradient import Gradient
from adcompiler.api.jacobian_blocks import Blocks, cut_up
from adcompiler.api.nesting import computes_nothing, inner_form_of, outermost
from adcompiler.api.seeds import float_leaves, moves, tangents_of, with_floats
from adcompiler.driver.edge_calls import Linearisation, typed_hessian_product
from adcompiler.driver.entry import usual_for
from adcompiler.driver.forward_mode import Call
from adcompiler.driver.options import Options
from adcompiler.driver.programs import Program
from adcompiler.driver.repaying import on_general_path
from adcompiler.driver.shortcuts import OnEdge, Repeat, Shortcuts
from adcompiler.errors import MissingRuleError
from adcompiler.matrices.returned import scipy_sparse
from adcompiler.runtime.device import is_device
from adcompiler.structures.arguments import Arguments, Guides
from adcompiler.tape.core import Tape
from adcompiler.tape.walks import Walk

MODES = ("auto", "forward", "reverse")
_SPARSE = ("sparse", "pattern")


class Nestable(Derivative):
    """A derivative that computes through the tape of the function that calls it, if any."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return outermost(_take, self, *args, **kwargs)

    def take(self, tape: Tape | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


@inner_form_of(Nestable.__call__)
def _take(tape: Tape | None, derivative: Nestable, /, *args: Any, **kwargs: Any) -> Any:
    return derivative.take(tape, args, kwargs)


class Jacobian(Nestable):
    """`form` is "blocks", "flat", "sparse" or "pattern"."""

    form = "blocks"

    def __init__(
        self,
        kind: str,
        f: Any,
        argnums: Argnums,
        options: Options,
        mode: str,
        has_aux: bool,
        form: str,
    ) -> None:
        if mode not in MODES:
            raise ValueError(f"mode is {mode!r}; use one of {', '.join(map(repr, MODES))}")
        if form in _SPARSE:
            scipy_sparse()
        super().__init__(kind, f, argnums, options)
        self.kind, self.mode, self.has_aux, self.form = kind, mode, has_aux, form

    @functools.cached_property
    def _shortcuts(self) -> Shortcuts:
        return Shortcuts(self.argnums)

    def take(self, tape: Tape | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            for shortcut in () if tape else self._shortcuts.known:
                if repeated := shortcut(args, kwargs):
                    return self._packed(*repeated)
        except OnEdge:
            pass
        from adcompiler.matrices.planners import Request  # slow to import
        from adcompiler.matrices.typed_matrices import Found, typed_matrix

        arguments, function = self._arguments(args), undecorated(self.function)
        call = function, arguments, kwargs, self.options
        is_hessian, wants_value = self.kind == "hessian", self.kind == "value_and_jacobian"
        rows_of = functools.partial(_rows, is_hessian, self.has_aux)
        request = Request(
            1 + is_hessian, self.form in _SPARSE, wants_value or self.has_aux, rows_of
        )
        finish = functools.partial(_of_matrix, is_hessian, self.has_aux, self.form)

        def learn(program: Program, order: list[int], run: Any) -> None:
            repeat = Repeat(run, finish, is_matrix=True)
            self._shortcuts.learn(function, arguments, program, order, usual_for(function), repeat)

        typed = function if tape else typed_matrix(call, request, learn)
        if isinstance(typed, Found):
            structured = functools.partial(self.structured, None, arguments)
            results, found = finish(typed, arguments.leaves, structured)
        else:
            with on_general_path(function):
                results, found = self._recorded(tape, (typed, *call[1:]), rows_of)
        return self._packed(results if tape else [*map(arguments.outside, results)], found)

    def _packed(self, results: Sequence[Any], found: Any) -> Any:
        """`results` are the value and any `aux`."""
        if self.form == "pattern":
            found.data = np.ones(found.nnz, bool)
        if self.kind == "value_and_jacobian":
            return (tuple(results) if self.has_aux else results[0]), found
        return (found, results[1]) if self.has_aux else found

    def _arguments(self, args: tuple[Any, ...]) -> Arguments:
        arguments = Arguments(args, positions := positions_in(args, self.argnums))
        for leaf in arguments.leaves:
            if np.iscomplexobj(leaf):
                raise TypeError(
                    f"{self.kind} needs real arguments. Pass the real and imaginary parts apart, or"
                    " use ad.jvp or ad.pullback."
                )
            if self.form in _SPARSE and is_device(leaf):
                raise TypeError(
                    "a sparse matrix is made on the host. Pass NumPy's arrays, or ask for a dense"
                    " one with flat=True."
                )
        if self.form != "blocks" and len(arguments.shapes) < len(positions):
            raise ValueError(f"argnums is {self.argnums}; for one matrix, name each argument once")
        return arguments

    def _recorded(self, tape: Tape | None, call: Call, rows_of: Any) -> tuple[list[Any], Any]:
        """The value and any `aux`, and the derivative, on the general path."""
        from adcompiler.matrices.compressed import pattern_for, sparse_matrix  # slow to import

        if self.kind == "hessian":
            run = _of_gradient(tape, call, self.argnums, self.has_aux)
            y, aux = run.result[1], [run.result[0][1]] if self.has_aux else []
        else:
            run = Linearisation(tape, call, rows_of, self.mode != "reverse")
            y, *aux = split_aux(run.result) if self.has_aux else (run.result,)
        mode = self.mode
        if mode == "auto" and run.hooks:
            # Only a pullback applies a hook, and that of an inner derivative has done so already.
            mode = "reverse" if 0 in run.hooks else "forward"
        if self.form in _SPARSE:
            pattern = pattern_for(run, call[0], 1 + (self.kind == "hessian"))
            if self.form == "pattern":
                return [y, *aux], pattern.form(pattern.entries.columns)
            return [y, *aux], sparse_matrix(tape, run, pattern, mode)
        blocks = (dense := Blocks(tape, run)).by_mode(mode)
        if self.form == "flat":
            return [y, *aux], dense.joined(blocks)
        return [y, *aux], with_floats(
            tape, y, [self.structured(tape, call[1], row) for row in blocks]
        )


def _rows(is_hessian: bool, has_aux: bool, result: Any) -> list[Any]:
    """The floats whose Jacobian is taken, or the number whose Hessian is."""
    y = split_aux(result)[0] if has_aux else result
    if is_hessian:
        return float_leaves(real_scalar(y))
    if y is None:
        raise TypeError("a Jacobian needs a result, not None. Is a `return` missing?")
    return float_leaves(y)


def _of_matrix(
    is_hessian: bool,
    has_aux: bool,
    form: str,
    found: tuple[Any, Any],
    leaves: Sequence[Any],
    structured: Callable[[Any], Any],
) -> tuple[Sequence[Any], Any]:
    """The value and any `aux`, and the derivative, from the result and matrix of typed code."""
    result, matrix = found
    results = split_aux(result) if has_aux else (result,)
    if form != "blocks":
        return results, matrix
    y = structured(leaves) if is_hessian else results[0]
    if type(y) is np.ndarray and y.dtype.kind == "f":
        return results, structured(cut_up(matrix, [y], leaves)[0])
    blocks = cut_up(matrix, float_leaves(y), leaves)
    return results, with_floats(None, y, [*map(structured, blocks)])


def _of_gradient(tape: Tape | None, call: Call, argnums: Argnums, has_aux: bool) -> Linearisation:
    """Its result is that of `value_and_grad`. The gradient may jump where the value does not."""
    function, arguments, kwargs, options = call
    gradient = Gradient(function, argnums, has_aux, True, options)
    return Linearisation(
        tape,
        (gradient, arguments, kwargs, options),
        lambda result: float_leaves(result[1]),
        walked=True,
        values_of=lambda result: [gradient.scalar_of(result[0])],
        subject=function,
    )


class HessianProduct(Nestable):
    def take(self, tape: Tape | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(args) < 2:
            raise TypeError("the function that hvp gives takes (x, v, *rest), by position")
        x, v, *rest = args
        guides = Guides({0: [v]}, lambda _, n, is_taken, t: is_taken or moves(n, is_taken, t[0]))
        arguments, function = Arguments((x, *rest), [0], guides), undecorated(self.function)
        seeds, walk = tangents_of(tape, arguments, [v]), Walk(tape)
        call = function, arguments, kwargs, self.options
        typed = seeds and not tape and typed_hessian_product(call, seeds)
        if typed:
            real_scalar(typed[0])
            return arguments.gradient(0, list(map(walk.like, typed[1], arguments.leaves)))
        seeds, run = walk.copied(seeds), _of_gradient(tape, call, 0, False)
        try:
            found = run.push(tape, seeds)
        except MissingRuleError:
            if run.hooks:
                raise  # a second pullback would apply them again
            found = run.pull(tape, seeds)
        return arguments.gradient(0, found, bool(tape))


class ElementwiseGradient(Nestable):
    def take(self, tape: Tape | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = Arguments(args, positions_in(args, self.argnums))
        call = undecorated(self.function), arguments, kwargs, self.options
        ys = (run := Linearisation(tape, call, _summands)).outputs
        if run.result is None or any(map(np.iscomplexobj, ys)):
            found = "complex. Take its real part, or use ad.pullback." if ys else "None."
            raise TypeError(f"elementwise_grad needs a real result, and this is {found}")
        cotangents = run.pull(tape, list(map(np.ones_like, ys)))
        return self.structured(tape, arguments, cotangents)


def _summands(y: Any) -> list[Any]:
    """The float leaves. A row that is in a list twice counts twice, as in `np.sum`."""
    is_rows = isinstance(y, (list, tuple))
    return [leaf for row in y for leaf in _summands(row)] if is_rows else float_leaves(y)


def jacobian(
    f: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    mode: str = "auto",
    has_aux: bool = False,
    flat: bool = False,
    sparse: bool = False,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> Callable[..., Any]:
    """A function that gives blocks of shape `y.shape + x.shape`, for the result `y` of `f`.

    They are in the structure of `y`, with that of `x` at each leaf. `f` runs once. `mode` may be
    "forward" or "reverse"; by default it is whichever needs fewer passes.

    With `flat`, it gives one matrix whose rows and columns are in the order of `ad.flatten`. With
    `sparse`, that is a `scipy.sparse.csr_array` of the entries that can be other than zero.
    """
    options = options_for(f, backend, mutation, memory)
    return Jacobian("jacobian", f, argnums, options, mode, has_aux, _form(flat, sparse))


def value_and_jacobian(
    f: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    mode: str = "auto",
    has_aux: bool = False,
    flat: bool = False,
    sparse: bool = False,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> Callable[..., Any]:
    """Like `jacobian`, but the function gives `(y, jacobian)`, or `((y, aux), jacobian)`."""
    options = options_for(f, backend, mutation, memory)
    return Jacobian("value_and_jacobian", f, argnums, options, mode, has_aux, _form(flat, sparse))


def hessian(
    f: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    flat: bool = False,
    sparse: bool = False,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> Callable[..., Any]:
    """The Jacobian of the gradient of `f`. A tuple `argnums` gives every block `H[i][j]`.

    `flat` and `sparse` give one matrix, as for `jacobian`.
    """
    options = options_for(f, backend, mutation, memory)
    return Jacobian("hessian", f, argnums, options, "auto", has_aux, _form(flat, sparse))


def _form(flat: bool, sparse: bool) -> str:
    for name, value in (("flat", flat), ("sparse", sparse)):
        if not isinstance(value, (bool, np.bool_)):
            raise TypeError(f"{name} is True or False, not a {type(value).__name__}")
    return "sparse" if sparse else "flat" if flat else "blocks"


def sparsity(
    f: Callable[..., Any],
    *args: Any,
    argnums: Argnums = 0,
    order: int = 1,
    kwargs: dict[str, Any] | None = None,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> Any:
    """The pattern of the sparse Jacobian of `f` at `args`, or with `order=2` of its Hessian.

    It is a boolean `scipy.sparse.csr_array`. `f` runs once.
    """
    if order not in (1, 2):
        raise ValueError(f"order is {order!r}; use 1 for the Jacobian, or 2 for the Hessian")
    kind, options = ("jacobian", "hessian")[order == 2], options_for(f, backend, mutation, memory)
    return Jacobian(kind, f, argnums, options, "auto", False, "pattern")(*args, **(kwargs or {}))


def hvp(
    f: Callable[..., Any],
    *,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> Callable[..., Any]:
    """A function of `(x, v, *rest)` that gives the Hessian of `f(x, *rest)` times `v`."""
    return HessianProduct("hvp", f, 0, options_for(f, backend, mutation, memory))


def elementwise_grad(
    f: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> Callable[..., Any]:
    """A function that gives the gradient of `sum(f(...))`: each slope of a pointwise function."""
    return ElementwiseGradient(
        "elementwise_grad", f, argnums, options_for(f, backend, mutation, memory)
    )


computes_nothing(jacobian, value_and_jacobian, hessian, hvp, elementwise_grad)
