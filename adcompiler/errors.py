"""The errors that adcompiler raises. Each names the user's line and a remedy."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from adcompiler.locations import Location, is_library, is_ours, running_locations


class ADError(Exception):
    """A derivative that adcompiler refuses to give, with the user's line and a remedy.

    `where` is the chain of the user's calls, innermost first.
    """

    _CALLERS_SHOWN = 8

    def __init__(
        self, cause: str, remedy: str = "", where: Sequence[Location] | None = None
    ) -> None:
        places = list(where or ())
        if all(is_library(place.filename) or not place.lineno for place in places):
            places = [place for place in places if place.lineno] + running_locations()
        self.cause, self.remedy, self._places = cause, remedy, places
        self.where = [place for place in places if not is_library(place.filename)] or places
        self.filename = self.where[0].filename if self.where else None
        self.lineno = self.where[0].lineno if self.where else None
        super().__init__("\n".join(filter(None, [cause, *self._chain(), remedy])))

    def _chain(self) -> Iterator[str]:
        if not self.where:
            return
        innermost, *callers = self.where
        yield f"  {innermost}"
        yield from (f"    {line}" for line in innermost.excerpt())
        runs = [(caller, len(list(same))) for caller, same in itertools.groupby(callers)]
        for caller, count in runs[: self._CALLERS_SHOWN]:
            yield f"  called from {caller}" + f" ({count} times)" * (count > 1)
        if len(runs) > self._CALLERS_SHOWN:
            yield f"  called from {sum(count for _, count in runs[self._CALLERS_SHOWN :])} more"
        if (deepest := self._places[0]) != innermost and not is_ours(deepest.filename):
            yield f"That line leads into a library, and this happened at {deepest}."

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cause, self.remedy, self._places), vars(self)


class MutationError(ADError):
    """A write that may not, or cannot, be differentiated."""


class MissingRuleError(ADError):
    """A differentiated value reached a function that has no rule and no Python source."""


class SourceError(ADError):
    """The source of a function cannot be found, or is not that of the running code."""


class UnsupportedError(ADError):
    """A construct or an argument that adcompiler cannot differentiate."""


class NonFiniteError(ADError):
    """A derivative is undefined where it is asked for."""


class CheckError(ADError):
    """A derivative disagrees with finite differences."""
