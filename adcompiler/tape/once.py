"""What typed code does to the world outside it, kept so that no new start does it again.

Typed code may run several times for one call: in another tier, with careful products, for a later
pullback, or at last on the tape. An effect happens when it is first reached, and later runs are
given its outcome. Draws come from copies of the generators, which take their states at the end.
"""

from __future__ import annotations

import collections
import copy
import functools
import itertools
import random
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from adcompiler.locations import Location, relay
from adcompiler.runtime import frames
from adcompiler.runtime.device import is_array
from adcompiler.runtime.edges import NOTED
from adcompiler.runtime.speculation import Abandoned, require

Frames = Sequence[Location]  # the user's, the outermost first
Key = tuple[str, int, str, int]


class Outcome(NamedTuple):
    result: Any
    error: Exception | None = None

    def repeated(self) -> Any:
        if self.error:
            raise self.error
        return self.result


_NOTHING = Outcome(None)


def _key(filename: str, lineno: int, function: Any, args: tuple[Any, ...]) -> Key:
    """Tiers round differently, and so may branch differently. Each line is counted by itself."""
    name = str(getattr(function, "__qualname__", ""))
    return filename, lineno, name, id(args[0]) if "." in name and args else 0


class Outcomes:
    """Effects that have happened, and that the tape is about to reach."""

    def __init__(self) -> None:
        self.pending: dict[Key, Iterator[Outcome]] = {}
        self.enclosing: set[tuple[str, str]] = set()

    def add(self, effects: Effects) -> None:
        for key, outcomes in effects.made.items():
            self.pending[key] = itertools.chain(outcomes, self.pending.get(key, ()))
            self.enclosing.update(effects.enclosing)

    def may_lie_in(self, code: CodeType) -> bool:
        """If so, a call has to be followed even on constants, or it would have them again."""
        return (code.co_filename, code.co_name) in self.enclosing

    def take(self, function: Any, args: tuple[Any, ...]) -> Outcome | None:
        """The outcome of this call at the user's line that is running, if it has been made."""
        frame = frames.caller(sys._getframe(1))
        key = _key(frame.f_code.co_filename, frame.f_lineno, function, args)
        return next(self.pending.get(key, iter(())), None)


class Effects:
    """An input of a program, which all runs for one call share. `sites` are where it has effects.

    `enclosing` has the file and name of each function that those lie in, at any depth. On a tape,
    `through(function, args, kwargs)` makes the calls.
    """

    def __init__(self, sites: Sequence[Frames], enclosing: Collection[tuple[str, str]]) -> None:
        self.sites, self.enclosing = sites, enclosing
        self.through: Callable[..., Any] | None = None
        self.made: dict[Key, list[Outcome]] = collections.defaultdict(list)
        self.starts: dict[int, tuple[Any, Any]] = {}  # each generator, with its first state
        self.start()

    def start(self) -> None:
        self.reached = collections.Counter[Key]()
        self.copies: dict[int, Any] = {}

    def once(self, site: int, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        place = self.sites[site][-1]
        made = self.made[key := _key(place.filename, place.lineno, function, args)]
        self.reached[key] = count = self.reached[key] + 1
        if count > len(made):
            made.append(self._outcome(self.sites[site], function, map(_detached, args), kwargs))
        if made[count - 1].error:
            raise Abandoned  # the tape raises it, with all else as the plain call leaves it
        return made[count - 1].result

    def _outcome(self, site: Frames, function: Any, args: Iterable[Any], kwargs: Any) -> Outcome:
        call: Any = function, (args := tuple(args)), kwargs
        call = (self.through, call, {}) if self.through else call
        for place in reversed(site):
            call = FunctionType(relay(*place), frames.globals_of(place.filename)), call, {}
        try:
            if self.through or (watch := NOTED.watch) is None:
                result = call[0](*call[1])
            else:
                result = watch.made(function, args, kwargs, functools.partial(call[0], *call[1]))
        except Exception as error:
            return Outcome(None, error)
        return _NOTHING if result is None else Outcome(result)

    def copy_of(self, generator: Any) -> Any:
        """A generator that is as this one was when the call began."""
        if (key := id(generator)) not in self.copies:
            is_shallow = type(generator) is random.Random
            self.copies[key] = copy.copy(generator) if is_shallow else copy.deepcopy(generator)
            if key in self.starts:
                _set_state(self.copies[key], self.starts[key][1])
            else:
                require(all(_bits(generator) is not _bits(g) for g, _ in self.starts.values()))
                self.starts[key] = generator, _state(generator)
        return self.copies[key]

    def finish(self) -> None:
        for key, drawn in self.copies.items():
            _set_state(self.starts[key][0], _state(drawn))
        self.through = lambda *call: 0  # a later run that strays from this one shows nothing


def rewinder(objects: Iterable[Any]) -> Callable[[], None]:
    """What brings the generators and the Effects among `objects` back to where they are now."""
    objects = [*objects]
    marks = [(x, x.reached.copy(), x.copies.copy()) for x in objects if type(x) is Effects]
    objects += [copied for _, _, copies in marks for copied in copies.values()]
    states = [(x, _state(x)) for x in objects if is_generator(type(x))]

    def rewind() -> None:
        for effects, reached, copies in marks:
            effects.reached, effects.copies = reached.copy(), copies.copy()
        for generator, state in states:
            _set_state(generator, state)

    return rewind


def is_generator(cls: Any) -> bool:
    return cls is random.Random or cls is np.random.Generator or cls is np.random.RandomState


def _detached(value: Any) -> Any:
    """A log record keeps its arguments, and typed code goes on to change its arrays."""
    return value.copy(order="K") if is_array(value) else value


def _bits(generator: Any) -> Any:
    return getattr(generator, "_bit_generator", generator)


def _state(generator: Any) -> Any:
    if type(generator) is np.random.Generator:
        return generator.bit_generator.state
    return generator.getstate() if type(generator) is random.Random else generator.get_state(False)


def _set_state(generator: Any, state: Any) -> None:
    if type(generator) is np.random.Generator:
        generator.bit_generator.state = state
    else:
        (generator.setstate if type(generator) is random.Random else generator.set_state)(state)
