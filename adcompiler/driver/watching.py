"""Watches one derivative's call: for edges, and for all that a probe needs to repeat it unseen."""

from __future__ import annotations

import collections
import contextlib
import copy
import io
from collections.abc import Callable, Container, Iterator
from typing import Any

import numpy as np

from adcompiler.driver.entry import usual_for
from adcompiler.driver.snapshots import Snapshot
from adcompiler.driver.usual_edges import on_host, signature, situation
from adcompiler.errors import UnsupportedError
from adcompiler.runtime.edges import NOTED, Counts, Watcher
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.repeats import REPEAT, Split, splitting
from adcompiler.structures.arguments import Arguments
from adcompiler.tape.call_effects import Untouched, may_be_unrepeatable
from adcompiler.tape.debugging import DEBUGGING
from adcompiler.tape.muting import Muffled, muted, silenced


class _Open:
    """While one is entered, the thread's edges are counted in it."""

    step = 0.0
    shared: Container[int] | None = None

    def __enter__(self) -> Any:
        self.counts: Counts = {}
        self.outer: Watcher | None = NOTED.watch
        self.outer_counts, NOTED.counts, NOTED.watch = NOTED.counts, self.counts, self  # type: ignore[assignment]
        return self

    def __exit__(self, *error: object) -> None:
        NOTED.counts, NOTED.watch = self.outer_counts, self.outer


class Watch(_Open):
    """`subject` is the user's function. `outcomes` are those of calls that must not be repeated."""

    def __init__(self, subject: Any, arguments: Arguments, kwargs: dict[str, Any]) -> None:
        self.subject, self.arguments, self.kwargs = subject, arguments, kwargs
        self.shared = NOTED.watch.shared if NOTED.watch else None
        self.usual = usual_for(subject)
        self.outcomes: dict[Any, list[Any]] = {}
        self.before: Snapshot | None = None
        self.after: Snapshot | None = None
        self.signature: Any = None
        self.situation: Any = None
        self.is_typed = False
        self.splits = False  # whether a probe also moves repeated eigenvalues apart

    def roots(self) -> list[Any]:
        return [self.subject, *self.arguments.args, *self.kwargs.values()]

    def forget_repeats(self) -> None:
        """They are counted so that the call prepares for probes, and are settled apart."""
        for site in [site for site in self.counts if site.kind == REPEAT]:
            del self.counts[site]

    def unusual(self) -> Counts:
        if not (self.counts and on_host(self.counts)):
            return {}
        if self.situation is None:
            self.situation = situation(self.arguments.args, self.arguments.leaves)
        return self.usual.unusual(self.situation, self.counts)

    def is_older(self, item: Any) -> bool:
        is_known = self.before is not None and id(item) in self.before.objects
        return is_known or (self.outer is not None and self.outer.is_older(item))

    def will_record(self) -> None:
        """The tape changes things as it goes, before anyone knows of an edge."""
        if self.signature is None:
            self.signature = signature(self.subject, (*self.arguments.args, *self.kwargs.values()))
            if not self.usual.is_stateless.get(self.signature):
                self.before = Snapshot(self.roots(), is_whole=False)

    def will_commit(self, changes: bool) -> None:
        """Typed code has run the whole call, and has changed nothing so far."""
        self.is_typed = self.signature is None
        if self.is_typed and changes and self.unusual():
            self.before = Snapshot(self.roots(), is_whole=True)

    def __exit__(self, *error: object) -> None:
        super().__exit__()
        before, known = self.before, self.usual.is_stateless
        if before and self.signature and self.signature not in known and error[0] is None:
            known[self.signature] = not (
                before.draws or before.has_iterators or before.is_outdated()
            )

    def will_write(self, array: np.ndarray) -> None:
        if self.before:
            self.before.will_write(array)
        if self.outer:
            self.outer.will_write(array)

    def made(self, function: Any, args: Any, kwargs: Any, make: Callable[[], Any]) -> Any:
        result = self.outer.made(function, args, kwargs, make) if self.outer else make()
        if (call := _unrepeatable(function, args, kwargs, self.before)) and call.name != "open":
            self.outcomes.setdefault(call[:2], []).append(_kept(call, result))
        return result

    def note_changing(self) -> None:
        self.usual.is_stateless[self.signature] = False

    @contextlib.contextmanager
    def unseen(self, step: float, is_anew: bool = False) -> Iterator[Probe]:
        """Inside, all is as it was before the call, and nothing that happens there stays.

        With `is_anew`, the program may have gone on since the call.
        """
        before = None if is_anew else self.before
        if self.after is None or is_anew:
            self.after = Snapshot(
                [*self.roots(), *(before.objects.values() if before else ())], True
            )
        after, debugging = self.after, DEBUGGING.set(False)
        apart = splitting(Split(abs(step))) if self.splits else contextlib.nullcontext()
        try:
            with muted(), silenced(), apart, Probe(step, after, self.outcomes) as probe:
                if before:
                    for array, _ in before.copies:
                        after.will_write(array)
                    before.restore()
                yield probe
        finally:
            after.restore()
            DEBUGGING.reset(debugging)

    def release(self) -> None:
        self.before = self.after = None


class Probe(_Open):
    def __init__(self, step: float, after: Snapshot, outcomes: dict[Any, list[Any]]) -> None:
        self.step, self.after, self.shared, self.outcomes = step, after, after.objects, outcomes
        self.reached = collections.Counter[Any]()

    def is_older(self, item: Any) -> bool:
        return id(item) in self.after.objects

    def will_record(self) -> None:
        pass

    def will_commit(self, changes: bool) -> None:
        pass

    def will_write(self, array: np.ndarray) -> None:
        self.after.will_write(array)

    def made(self, function: Any, args: Any, kwargs: Any, make: Callable[[], Any]) -> Any:
        if (call := _unrepeatable(function, args, kwargs, self.after)) is None:
            return make()
        self.reached[call[:2]] = count = self.reached[call[:2]] + 1
        if call.module.startswith("tqdm") and not any(
            id(x) in self.after.objects for x in args[:1]
        ):
            return make()  # a bar of the probe's own, which shows nothing
        if count <= len(made := self.outcomes.get(call[:2], [])):
            return _kept(call, made[count - 1])
        if call.takes_entropy():
            return make()
        if call.name == "open" or call.only_writes():
            return Muffled() if call.name == "open" else None
        raise UnsupportedError(
            f"beside this point the function calls {dotted_name(function)} more often than at it",
            "Move that call out of the differentiated function.",
        )


def _unrepeatable(
    function: Any, args: Any, kwargs: Any, older: Snapshot | None
) -> Untouched | None:
    """The call, if it takes entropy, leaves a trace, or uses a file that was open already."""
    objects = older.objects if older else {}
    if older and older.has_iterators:
        given = (getattr(function, "__self__", None), *args)
        if any(id(item) in objects and isinstance(item, io.IOBase) for item in given):
            return Untouched.of(function, args, kwargs)
    if not may_be_unrepeatable(function):
        return None
    call = Untouched.of(function, args, kwargs)
    return call if call.takes_entropy() or call.leaves_a_trace(objects) else None


def _kept(call: Untouched, result: Any) -> Any:
    """Each run draws from a generator of its own, and writes to arrays of its own."""
    return copy.deepcopy(result) if call.takes_entropy() or type(result) is np.ndarray else result
