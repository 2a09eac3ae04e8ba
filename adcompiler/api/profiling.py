"""`profile`: the time and the memory that each of the user's lines takes in a gradient."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from adcompiler.api.check import copied
from adcompiler.api.conventions import Argnums, options_for, undecorated
from adcompiler.api.gradient import Gradient
from adcompiler.api.inspection import source
from adcompiler.api.profile_tables import as_page, as_text
from adcompiler.driver.entry import location_of
from adcompiler.driver.line_costs import Costs, ProfiledLine
from adcompiler.runtime.device import is_array, is_device
from adcompiler.structures import trees
from adcompiler.tracebacks import tidied


@dataclass(frozen=True, repr=False)
class Profile:
    """One warm gradient of the function `name`. `lines` are in the order of their files.

    It prints as a table beside the source, and shows in a notebook as the source with bars.
    """

    name: str
    lines: list[ProfiledLine]

    @property
    def seconds(self) -> float:
        """The time of the gradient, which is that of all the lines."""
        return sum(line.seconds for line in self.lines)

    def __repr__(self) -> str:
        return as_text(self.name, self.lines)

    def _repr_html_(self) -> str:
        return as_page(self.name, self.lines)


def _are_alike(first: Any, second: Any) -> bool:
    """Whether two structures hold the same numbers."""

    def are_equal(a: Any, b: Any) -> bool:
        if is_array(a) and is_array(b):
            return a.shape == b.shape and bool(((a == b) | (a != a)).all())
        return type(a) is type(b) and (not isinstance(a, numbers.Number) or a == b)

    ours, theirs = [*trees.leaves(first)], [*trees.leaves(second)]
    return len(ours) == len(theirs) and all(map(are_equal, ours, theirs))


def profile(
    f: Callable[..., Any],
    *args: Any,
    argnums: Argnums = 0,
    kwargs: dict[str, Any] | None = None,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> Profile:
    """The cost of each line in one warm gradient of `f`, where it ran, and why.

    The gradient is taken several times, on copies of the arguments, and prints only the first time.
    Lines that were fused share their kernel's time and memory by an estimate.
    """
    try:
        options = options_for(f, backend, mutation, memory)
        found = source(f, *args, argnums=argnums, kwargs=kwargs, backend=options.backend)

        @functools.cache
        def gradient(backend: str) -> Gradient:
            return Gradient(f, argnums, False, False, options._replace(backend=backend))

        original = args, kwargs or {}
        gradient(options.backend)(*(first := copied(original))[0], **first[1])
        # A new copy is not in the processor's caches, so that is made only if the call needs it.
        is_reusable = _are_alike(first, original)

        def prepare(backend: str) -> Callable[[], Any]:
            given, named = first if is_reusable else copied(original)
            return functools.partial(gradient(backend), *given, **named)

        home = location_of(undecorated(f))
        on_device = any(map(is_device, trees.leaves((args, kwargs))))
        return Profile(home.function, Costs(home, found, options.backend, on_device).lines(prepare))
    except BaseException as error:
        tidied(error)
        raise
