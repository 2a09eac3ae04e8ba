"""What an integrator's callbacks are called with, and what they write to the state."""

from typing import Any

import numpy as np

from adcompiler import UnsupportedError, nondifferentiable, stop_gradient

from .courses import defined, nudge_of
from .solving import require_repeatable

_MOST_KEPT = 6


class Calls:
    """It is filled while the solver runs, and holds no function."""

    def __init__(self) -> None:
        self.times: Any = []
        self.kept: list[Any] = []  # evenly spread calls of the right side, with their values
        self.last: list[Any] = []
        self.stride, self.is_start_written = 1, False
        self.written: Any = 0  # the sum of all later changes to each entry of the state

    def noting(self, function: Any, is_time_first: bool = True) -> Any:
        """The right side, in a form that notes its calls."""

        def noted(first: Any, second: Any, *extra: Any) -> Any:
            t, y = (first, second) if is_time_first else (second, first)
            before = y.copy()
            value = function(first, second, *extra)
            self._compare(before, y)
            self.last = [((t, before), value)]
            if len(self.times) % self.stride == 0:
                self.kept.append(((t, before), np.array(value)))
                if len(self.kept) > _MOST_KEPT:
                    self.kept, self.stride = self.kept[::2], 2 * self.stride
            self.times.append(t)
            return value

        return noted

    def watching(self, function: Any, is_time_first: bool = True) -> Any:
        """An event or a Jacobian, in a form that notes its writes."""

        def watched(first: Any, second: Any, *extra: Any) -> Any:
            before = np.array(y := second if is_time_first else first)
            value = function(first, second, *extra)
            self._compare(before, np.asarray(y))
            return value

        names = [name for name in ("terminal", "direction") if hasattr(function, name)]
        vars(watched).update({name: getattr(function, name) for name in names})
        return watched if callable(function) else function

    def _compare(self, before: Any, y: Any) -> None:
        if before.tobytes() == y.tobytes():
            return
        if self.times:
            self.written = self.written + np.abs(y - before).reshape(len(y), -1).max(axis=1)
        else:
            self.is_start_written = True

    def closed(self) -> "Calls":
        """With new arrays only: a number that the solver leaves behind is distrusted."""
        self.times = np.unique(self.times)
        self.kept += [(args, np.array(value)) for args, value in self.last]
        self.last = []
        return self


@nondifferentiable
def require_an_equation(calls: Calls, converted: Any, leaves: Any, rows: Any, atol: Any) -> None:
    """Refuse a run whose `rows` of states do not follow from the right side's values alone."""
    seen = [(t, y, value) for (t, y), value in calls.kept if y.ndim == 1]
    sizes = np.abs([*rows, *(y for _, y, _ in seen)]).max(axis=0, initial=0)
    # A clip of what the solver's own error leaves below zero changes no derivative.
    allowed = 1e-5 * sizes + np.minimum(100 * np.asarray(atol), 1e-4 * sizes.max(initial=0))
    if not np.all(calls.written <= allowed):
        raise UnsupportedError(
            "a callback writes to the solver's state, so the result does not solve the equation",
            "Start the callback with `y = y.copy()`. To hold a state at a bound, stop there with"
            " an event.",
        )
    if seen:
        # At an equilibrium the value is all rounding, which a copy of an array need not repeat.
        floor = 1e-10 * sizes.max(initial=0) / (abs(seen[-1][0]) or 1)
        require_repeatable(converted, leaves, [((t, y), value) for t, y, value in seen], floor)


@nondifferentiable
def _sets_its_start(converted: Any, leaves: Any, t: float, y0: Any) -> bool:
    """Whether the right side overwrites an entry, and does not only bound it on one side."""

    def changes(y: Any) -> Any:
        converted(leaves, t, written := y.copy())
        return written != y

    nudge = nudge_of(np.random.default_rng(0), y0)
    above = np.nan_to_num(defined(changes, y0 + nudge))
    return bool(np.any(above) and np.any(above * np.nan_to_num(defined(changes, y0 - nudge))))


def first_state(calls: Calls, converted: Any, leaves: Any, constants: Any, t: Any, y0: Any) -> Any:
    """Each solver starts from what its first call of the right side leaves, as a boundary value."""
    if not (calls.is_start_written or _sets_its_start(converted, constants, t, stop_gradient(y0))):
        return y0
    converted(leaves, t, start := y0.copy())
    return start
