"""The Jacobian of a residual at its root: checked, and then solved with."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adcompiler.api.callbacks import Converted
from adcompiler.api.continuity import Continuity
from adcompiler.api.forward import jvp
from adcompiler.api.krylov import gmres
from adcompiler.api.pullback import pullback
from adcompiler.driver.switches import Key, Switch, Watcher
from adcompiler.errors import ADError, NonFiniteError, UnsupportedError
from adcompiler.runtime.device import is_array
from adcompiler.runtime.frames import call_site
from adcompiler.structures import trees
from adcompiler.structures.vectors import Layout

_LARGEST_SMALL = 100  # unknowns; up to here the whole Jacobian costs no more than an iteration
_LARGEST_DENSE = 4000  # unknowns; for a system on which the iteration fails
_RESTARTS = 50
_FARTHEST = 1e-3  # from a root, relative to numbers larger than one
# At a multiple root, a Newton step changes the slope by half or more. At a simple one, by nothing.
_LARGEST_CHANGE = 0.2
_SHARES = (1e-6, 1e-3, 1e-9, 1e-12, 1e-15)  # of the root, and of one, as distances from it


def numbers_in(tree: Any) -> list[Any]:
    numbers = (int, float, complex, np.number)
    return [leaf for leaf in trees.leaves(tree) if isinstance(leaf, numbers) or is_array(leaf)]


def _numbers_of(unknowns: list[Any], residual: Converted, like: Any) -> list[Any]:
    given = iter(unknowns)
    x = trees.map_floats(lambda leaf: next(given), like)
    return numbers_in(residual(residual.constants, x))


class Linearised:
    """`residual(x)` near `x = root`. Making one refuses a point that is no simple root."""

    def __init__(self, residual: Converted, root: Any) -> None:
        self.residual, self.root, self.where = residual, root, call_site()
        self.unknowns = list(map(trees.fresh, filter(trees.is_float_leaf, trees.leaves(root))))
        self.columns = Layout(self.unknowns)
        self.rows, self.pull = self._at(self.unknowns)
        x, r = (layout.joined(layout.leaves) for layout in (self.columns, self.rows))
        if len(x) != len(r):
            cause = f"{len(r)} real equations are given for {len(x)} real unknowns"
            raise UnsupportedError(cause, "Return one residual for each unknown.")
        if not (np.isfinite(x).all() and np.isfinite(r).all()):
            raise not_converged("its result or the residual there is not finite")
        self.size = len(x)
        self.eps = max(np.finfo(np.result_type(leaf, 0.0)).eps for leaf in self.unknowns)
        self.diagonal: np.ndarray | None = self._diagonal()
        self.inverse: np.ndarray | None = None
        if self.diagonal is None and self.size <= _LARGEST_SMALL:
            self._invert()
        self._check_step(x, r)

    def solve(self, parts: Sequence[Any], transposed: bool) -> list[Any]:
        """Residuals times the inverse of the Jacobian; or unknowns, times its transpose."""
        given, found = (self.columns, self.rows) if transposed else (self.rows, self.columns)
        return found.split(self._solved(given.joined(parts), transposed, self.eps**0.7))

    def _at(self, unknowns: list[Any]) -> tuple[Layout, Callable[[np.ndarray], np.ndarray]]:
        """The residuals at a point, and the product with the transposed Jacobian there."""
        backend = self.residual.options.backend
        values, back = pullback(
            _numbers_of, unknowns, self.residual, self.root, argnums=0, backend=backend
        )
        rows = Layout(values)
        return rows, lambda v: self.columns.joined(back(rows.split(v))[0])

    def _diagonal(self) -> np.ndarray | None:
        """The diagonal, if the equations are separate."""
        diagonal = self.pull(np.ones(self.size))
        if self.size > 1:
            probe = np.random.default_rng(0).uniform(1, 2, self.size)
            if not np.allclose(self.pull(probe), probe * diagonal, 16 * self.eps, 0):
                return None
        if not (np.isfinite(diagonal).all() and diagonal.all()):
            raise self._singular()
        return diagonal

    def _invert(self) -> None:
        jacobian = np.array([self.pull(row) for row in np.eye(self.size)])
        with np.errstate(all="ignore"):
            # Equations and unknowns have units of their own, which must not decide the condition.
            rows = np.abs(jacobian).max(axis=1, keepdims=True)
            columns = np.abs(jacobian / rows).max(axis=0, keepdims=True)
            scaled = jacobian / rows / columns
            try:
                inverse = np.linalg.inv(scaled)
            except np.linalg.LinAlgError:
                raise self._singular() from None
        if not np.linalg.norm(scaled, 1) * np.linalg.norm(inverse, 1) * self.eps < 0.01:
            raise self._singular()
        self.inverse = inverse / columns.T / rows.T

    def _solved(self, b: np.ndarray, transposed: bool, rtol: float) -> np.ndarray:
        if self.diagonal is not None:
            return b / self.diagonal
        if not np.isfinite(b).all():
            return np.full(self.size, np.nan)
        if self.inverse is None:
            restarts = 1 if self.size <= _LARGEST_DENSE else _RESTARTS
            try:
                x = gmres(self.pull if transposed else self._push, b, rtol, restarts)
            except ADError:
                if transposed or self.size > _LARGEST_DENSE:
                    raise
                x = None  # the residual has no forward mode
            if x is not None:
                return x
            if self.size > _LARGEST_DENSE:
                raise NonFiniteError(
                    "the iteration on the Jacobian at this root did not converge: it is singular"
                    " or badly conditioned",
                    "Precondition the residual, as by solving with its linear part in it.",
                    self.where(),
                )
            self._invert()
        assert self.inverse is not None
        return b @ self.inverse if transposed else self.inverse @ b

    def _push(self, v: np.ndarray) -> np.ndarray:
        primals = self.unknowns, self.residual, self.root
        tangents = self.columns.split(v), None, None
        _, moved = jvp(_numbers_of, primals, tangents, backend=self.residual.options.backend)
        return self.rows.joined(moved)

    def _check_step(self, x: np.ndarray, r: np.ndarray) -> None:
        step = self._solved(r, False, 1e-3)
        distance = np.abs(step).max()
        if distance > _FARTHEST * max(np.abs(x).max(), 1):
            raise not_converged(f"a Newton step would still move its result by {distance:.2g}")
        continuity = Continuity(
            self._step_at, self._switches_at, self.diagonal is not None, self.eps
        )
        is_exact = np.array_equal(x - step, x)
        if is_exact or not r.all():
            self._check_response(x, step)
            if continuity.jumps_at(x):
                raise self._on_a_jump()
        if is_exact:
            return
        # Each of separate equations has a root of its own, which may be the one that is multiple.
        u = step / distance if self.diagonal is None else np.ones(self.size)
        rows, pull = self._at(self.columns.split(x - step))
        if continuity.jumps_on(x, step, self._solved(rows.joined(rows.leaves), False, 1e-3)):
            raise self._on_a_jump()
        weights = self._solved(u, True, 1e-3)
        if np.abs(pull(weights) - self.pull(weights)).max() > _LARGEST_CHANGE:
            raise self._singular()

    def _step_at(self, x: np.ndarray) -> np.ndarray:
        """Newton's step, with the Jacobian at the root. Outside the residual's domain it is NaN."""
        try:
            with np.errstate(all="ignore"):
                there = _numbers_of(self.columns.split(x), self.residual, self.root)
        except (ArithmeticError, ValueError):
            return np.full(self.size, np.nan)
        return self._solved(self.rows.joined(there), False, 1e-3)

    def _switches_at(self, x: np.ndarray) -> dict[Key, Switch]:
        function = functools.partial(_numbers_of, residual=self.residual, like=self.root)
        try:
            return Watcher(self.residual.options).run(function, self.columns.split(x))
        except (ArithmeticError, ValueError):
            return {}

    def _check_response(self, x: np.ndarray, step: np.ndarray) -> None:
        """Near a multiple root the residual rounds to zero, and is linear over no distance."""
        direction, size = np.ones(self.size), np.abs(x)
        if self.diagonal is None:  # this leans towards where the Jacobian is nearly singular
            direction = self._solved(np.random.default_rng(0).normal(size=self.size), False, 1e-3)
            direction, size = direction / np.abs(direction).max(), size.max()
        is_linear = np.zeros(self.size, bool)
        for distance in [size * share for share in _SHARES] + list(_SHARES):
            for moved in (x + distance * direction, x - distance * direction):
                error = self._step_at(moved) - step - (moved - x)
                error = np.abs(error) if self.diagonal is not None else np.abs(error).max()
                is_linear |= (error < _LARGEST_CHANGE * distance) & (moved != x)
                if is_linear.all() if self.diagonal is not None else is_linear.any():
                    return
        raise self._singular()

    def _on_a_jump(self) -> ADError:
        return NonFiniteError(
            "the residual jumps over zero at the solver's result, so its slope does not move that",
            "Solve for the place of the jump instead, or make the residual continuous.",
            self.where(),
        )

    def _singular(self) -> ADError:
        return NonFiniteError(
            "the Jacobian of the equations is singular or not finite at this root",
            "A multiple root, or one of a continuum, has no derivative. Rewrite the equations so"
            " that they fix one simple root.",
            self.where(),
        )


def not_converged(reason: str) -> ADError:
    return NonFiniteError(
        f"the solver did not converge, so its result has no derivative: {reason}",
        "Start it nearer to the solution, allow it more steps, or change its tolerance.",
    )
