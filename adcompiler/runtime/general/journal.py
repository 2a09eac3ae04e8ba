"""What the untouched calls of a checkpoint do when it runs again, so that no effect is repeated.

A call that only computes is made again. One that prints, logs or reads a clock is made once, and
its result is kept. One that writes to a file is refused. After any other, the checkpoint is not
run again at all, and keeps its intermediates.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import datetime
import inspect
import io
import pathlib
import random
import sys
import threading
import warnings
from collections.abc import Callable, Container, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from adcompiler.errors import ADError, UnsupportedError
from adcompiler.runtime import blocks
from adcompiler.runtime.binding import bind
from adcompiler.runtime.general.contents import Held
from adcompiler.runtime.general.frames import as_user
from adcompiler.runtime.general.heap import COMPUTING, Heap, package_of
from adcompiler.runtime.general.libraries import is_users
from adcompiler.runtime.general.rewinding import Blocks
from adcompiler.runtime.naming import dotted_name

if TYPE_CHECKING:
    from adcompiler.runtime.general.tape import Tape

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_REPEATED = COMPUTING | _words("contextvars numba posixpath")
_SPEAKING = _words("datetime gc logging pprint time tqdm traceback tracemalloc")
_SENDING = _words("multiprocessing queue socket subprocess")
_WRITERS = _words(
    """
    dump mkdir makedirs save savefig savemat savetxt savez savez_compressed to_csv to_excel to_hdf
    to_json to_parquet to_pickle tofile write write_bytes write_text writelines writerow writerows
    """
)
_LOUD_NAMES = _WRITERS | _words("breakpoint input open print spawn SystemRandom")
_ADVANCES = _words("next send throw __next__")
# These only fetch or spell what they are given.
_HANDLING = _words("format getattr getitem hasattr isinstance len mod repr str type")
_ACCESSES = _words("get items keys pop setdefault setitem values")
_DATA = {list, tuple, dict, set, str, collections.deque, collections.defaultdict}
_PLAIN = {str, int, float, bool, type(None), np.ndarray, np.float64, np.int64}
_VALUES = (datetime.date, datetime.timedelta, pathlib.PurePath)
_LOCKS = {type(threading.Lock()), type(threading.RLock())}  # each random generator has one


class Diverged(BaseException):
    """A replay does something else than the first run did. No `except Exception` may stop it."""


class Journal:
    """The records of a tape's checkpoints. A replay reads them from `position` on."""

    def __init__(self, records: list[Any], position: int | None = None) -> None:
        self.records, self.is_replay, self.position = records, position is not None, position or 0
        self.outside: list[Container[int]] = []  # for each open checkpoint, what is older than it
        # Counts, which a checkpoint compares before and after its body.
        self.calls = self.unrepeatable = self.inexact = 0
        # What the last checkpoints kept, of which the next one shares the unchanged parts.
        self.held: list[Held] = []
        self.blocks: Blocks = {}
        self.respites: dict[Any, int] = {}  # how many more times each body is to run plainly

    def write(self, key: Any, value: Any) -> None:
        self.records.append((key, value))
        self.position += 1

    def read(self, key: Any) -> Any:
        if self.position == len(self.records) or self.records[self.position][0] != key:
            raise Diverged
        self.position += 1
        return self.records[self.position - 1][1]

    @contextlib.contextmanager
    def opened(self, older: Container[int]) -> Iterator[None]:
        """Run a checkpoint, before which the objects with these identities were made."""
        self.outside.append(older)
        try:
            yield
        finally:
            self.outside.pop()

    def give_up(self) -> None:
        if self.is_replay:
            raise Diverged
        self.unrepeatable += 1


def open_journal(tape: Tape) -> Journal | None:
    """The tape's journal, while a checkpoint is running."""
    journal: Journal | None = vars(tape).get("journal")
    return journal if journal and journal.outside else None


def run(tape: Tape, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Make an untouched call."""
    journal = open_journal(tape)
    if journal is None:
        return as_user(function, args, kwargs)
    journal.calls += 1
    module, name = _module_of(function), getattr(function, "__name__", "")
    bound = getattr(function, "__self__", None)
    given = args if bound is None or isinstance(bound, ModuleType) else (bound, *args)
    if not is_users(module):
        if _speaks(module, name, given, kwargs):
            return _once(journal, name, function, args, kwargs)
        if _sends(journal, module, name, given, kwargs):
            raise UnsupportedError(
                f"{dotted_name(function)} has an effect that a checkpoint could not replay",
                "Move it out of the checkpointed code, which runs again in the pullback.",
            )
        if package_of(module) in _REPEATED and _is_harmless(name, given, kwargs):
            return as_user(function, args, kwargs)
    if _is_unseeded(module, name, given, kwargs) or _is_foreign(module):
        journal.give_up()
    elif is_loud(Heap((function, *args, *kwargs.values())), journal.outside[-1]):
        if follow := _follower(tape, function):
            return follow(args, kwargs)
        journal.give_up()
    return as_user(function, args, kwargs)


def is_loud(heap: Heap, outside: Container[int]) -> bool:
    """Whether code that reaches `heap` may have an effect that restoring it would not undo."""
    if not _LOUD_NAMES.isdisjoint(heap.names) or any(id(it) in outside for it in heap.iterators):
        return True
    return any(map(_is_loud, heap.seen.values()))


def _is_loud(item: Any) -> bool:
    kind = type(item)
    if kind in _DATA or kind in _PLAIN or kind in _LOCKS or isinstance(item, _VALUES):
        return False
    if issubclass(kind, ModuleType):
        return not is_users(item.__name__) and package_of(item.__name__) not in _REPEATED
    is_compiled = inspect.isbuiltin(item) or kind.__name__ == "cython_function_or_method"
    is_code = is_compiled or kind is FunctionType or issubclass(kind, type)
    module = _module_of(item) if is_code else kind.__module__
    if is_users(module):
        return is_compiled or any(map(_is_extension, () if is_code else kind.__mro__))
    known = package_of(module) in _REPEATED and not issubclass(kind, random.SystemRandom)
    return not known or (is_code and item.__name__ in _LOUD_NAMES)


def _is_extension(cls: type) -> bool:
    """Whether instances may keep state in a library's compiled code."""
    return inspect.isbuiltin(vars(cls).get("__new__")) and is_users(cls.__module__)


def _module_of(function: Any) -> str:
    function = function.__func__ if type(function) is MethodType else function
    if type(function) is FunctionType:
        return str(function.__globals__.get("__name__"))
    owner = getattr(function, "__objclass__", None)
    if owner is None and inspect.isbuiltin(function) and function.__module__ is None:
        owner = function.__self__ if inspect.isclass(function.__self__) else type(function.__self__)
    return str(getattr(owner or function, "__module__", None) or type(function).__module__)


def _is_console(stream: Any) -> bool:
    return any(stream is s for s in (None, sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__))


def _speaks(module: str, name: str, given: Args, kwargs: Kwargs) -> bool:
    """Whether a call is made once: it shows something, or takes the time or fresh entropy."""
    if name == "print":
        return _is_console(kwargs.get("file"))
    if name in ("write", "writelines", "flush"):
        return bool(given) and _is_console(given[0])
    if module.startswith("numpy.random"):
        makes = name == "default_rng" or name[:1].isupper()
        return name == "spawn" or (makes and all(a is None for a in (*given, *kwargs.values())))
    return name == "warn" or (package_of(module) in _SPEAKING and not name.startswith("__"))


def _sends(journal: Journal, module: str, name: str, given: Args, kwargs: Kwargs) -> bool:
    first = kwargs.get("file") if name == "print" else given[0] if given else None
    if isinstance(first, (io.StringIO, io.BytesIO)) and id(first) not in journal.outside[-1]:
        return False
    if name == "open":
        modes = [arg for arg in (*given[1:2], kwargs.get("mode")) if isinstance(arg, str)]
        return any(not set(mode).isdisjoint("wax+") for mode in modes)
    if name in _ADVANCES and type(getattr(type(first), "__next__", None)) is not FunctionType:
        return id(first) in journal.outside[-1]
    return name == "print" or name in _WRITERS or package_of(module) in _SENDING


def _is_harmless(name: str, given: Args, kwargs: Kwargs) -> bool:
    """Whether a function that computes cannot get at other code from these arguments."""
    if name.strip("_") in _HANDLING:
        return True
    if name in _LOUD_NAMES or name in ("seed", "__init__"):
        return False
    if given and type(given[0]) in _DATA and name in _ACCESSES:
        return True
    if given and isinstance(given[0], (np.random.Generator, np.random.RandomState)):
        given = given[1:]
    return bool(name) and _PLAIN.issuperset(map(type, (*given, *kwargs.values())))


def _is_foreign(module: str) -> bool:
    """Whether a call is into a library whose effects are not known."""
    return not (is_users(module) or package_of(module) in _REPEATED)


def _is_unseeded(module: str, name: str, given: Args, kwargs: Kwargs) -> bool:
    if name not in ("seed", "__init__") or "random" not in module:
        return False
    return not any(isinstance(a, (int, np.integer, str)) for a in (*given, *kwargs.values()))


def _once(journal: Journal, name: str, function: Any, args: Args, kwargs: Kwargs) -> Any:
    if journal.is_replay:
        return copy.deepcopy(journal.read(name))
    try:
        result = as_user(function, args, kwargs)
    except BaseException:
        journal.give_up()
        raise
    if package_of(type(result).__module__) in ("builtins", "datetime", "logging", "numpy", "time"):
        try:
            journal.write(name, copy.deepcopy(result))
            return result
        except TypeError:  # it holds something that cannot be copied
            pass
    journal.give_up()
    return result


def _follower(tape: Tape, function: Any) -> Callable[[Args, Kwargs], Any] | None:
    """What runs the user's function with derivatives ignored, so that each of its calls is seen."""
    first: Args = ()
    if type(function) is MethodType:
        function, first = function.__func__, (function.__self__,)
    elif type(function) is not FunctionType and not inspect.isclass(function):
        function, first = type(function).__call__, (function,)
    if type(function) is not FunctionType or not is_users(_module_of(function)):
        return None
    if inspect.isgeneratorfunction(function):
        return None
    try:
        transformed = tape.compiler.transformed(function)
    except ADError:
        return None

    def follow(args: Args, kwargs: Kwargs) -> Any:
        tape.call(blocks.begin, blocks.ignore_derivatives(), False)
        try:
            return transformed(tape, function, *bind(function, (*first, *args), kwargs))
        finally:
            tape.call(blocks.end)

    return follow


class _ThisThread:
    """Stands for the pattern of a warning filter, and matches the warnings of one thread."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()

    def match(self, message: str) -> bool:
        return threading.get_ident() == self.thread


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Unlike `catch_warnings`, this leaves alone other threads and the record of past warnings."""
    filters: Any = warnings.filters
    filters.insert(0, mute := ("ignore", _ThisThread(), Warning, None, 0))
    modes: Any = {kind: "ignore" for kind, mode in np.geterr().items() if mode != "raise"}
    try:
        with np.errstate(**modes):
            yield
    finally:
        filters[:] = [item for item in filters if item is not mute]
