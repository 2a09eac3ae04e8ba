"""Whether a solver has ended where a residual jumps over zero, and not at a root."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from adcompiler.driver.switches import Key, Switch

_ROUNDINGS = 64  # of the unknowns; a jump that is worth fewer is none
_BESIDE = 16  # widths of a jump, over which the residual changes less than it does at the jump
_REACHES = (3, 11, 37, 130, 470)  # sizes of a jump, over which rounding shows as further jumps


class Continuity(NamedTuple):
    """`step_at(x)` is Newton's step with the root's Jacobian, and NaN outside the domain.

    With `is_separate`, each unknown has an equation of its own, and is judged alone.
    """

    step_at: Callable[[np.ndarray], np.ndarray]
    switches_at: Callable[[np.ndarray], dict[Key, Switch]]
    is_separate: bool
    eps: float

    def jumps_at(self, x: np.ndarray) -> bool:
        """The residual may be zero at the very point where it jumps, as `sign` is."""
        hair = 4 * self.eps * np.where(x == 0, 1, np.abs(x))
        hair = hair if self.is_separate else hair * np.random.default_rng(0).uniform(1, 2, len(x))
        here, least = self.step_at(x), _ROUNDINGS * self._size(hair)
        if not np.any(is_apart := self._size(self.step_at(x + hair) - here) > least):
            return False
        is_apart &= self._size(self.step_at(x - hair) - here) > least
        return bool(np.any(is_apart)) and self._is_jump(x, hair, is_apart)

    def jumps_on(self, x: np.ndarray, step: np.ndarray, rest: np.ndarray) -> bool:
        """Whether it jumps between `x` and `x - step`, where Newton's next step is `rest`."""
        length, left = self._size(step), self._size(rest)
        rounding = self.eps * np.maximum(self._size(x), length)
        is_suspect = (left > _ROUNDINGS * rounding) & (length > 0)
        if not np.any(is_suspect) or not self._switches_between(x, x - step):
            return False
        # Find where the residual has left the straight line by half of `rest`.
        low, width = np.zeros_like(length), 1.0
        finest = 2 * rounding / np.where(length > 0, length, 1)
        while np.any(is_suspect & (width > finest)):
            share = low + (width := width / 2)
            off = self.step_at(x - share * step) - (1 - share) * step
            low = np.where(self._size(off) < left / 2, share, low)
        return self._is_jump(x - low * step, 2 * np.maximum(width, finest) * step, is_suspect)

    def _is_jump(self, x: np.ndarray, hair: np.ndarray, is_suspect: Any) -> bool:
        before, last, first, after = (
            self.step_at(x + k * hair) for k in (-_BESIDE, -1, 1, _BESIDE)
        )
        size, beside = (
            self._size(first - last),
            self._size(before - last) + self._size(first - after),
        )
        is_jump = is_suspect & (size > 2 * beside) & (size > _ROUNDINGS * self.eps * self._size(x))
        if not np.any(is_jump) or not self._switches_between(x - hair, x + hair):
            return False
        # A residual in which large terms cancel is a staircase, on one side at least.
        unit = hair / np.where(is_jump, self._size(hair), 1) * size * is_jump
        for reach in (*_REACHES, *np.negative(_REACHES)):
            near, middle, far = (self.step_at(x + k * reach * unit) for k in (1, 2, 3))
            is_flat = size * reach**2 < 1e-3 * self._size(x)  # so that curvature makes no bend
            is_jump &= ~(is_flat & (self._size(near - 2 * middle + far) > size / 4))
        return bool(np.any(is_jump))

    def _size(self, v: np.ndarray) -> Any:
        return np.abs(v) if self.is_separate else np.abs(v).max()

    def _switches_between(self, *points: np.ndarray) -> bool:
        """Whether a differentiated comparison changes side. If none does, a jump is only noise."""
        first, second = map(self.switches_at, points)
        return first.keys() != second.keys() or not all(
            np.array_equal(first[key].side, second[key].side) for key in first
        )
