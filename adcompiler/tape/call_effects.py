"""What a call that is not followed may do besides computing, judged by its name and its module."""

from __future__ import annotations

import collections
import datetime
import functools
import inspect
import io
import pathlib
import random
import sys
import threading
from collections.abc import Container
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from adcompiler.tape.heap import COMPUTING, Heap, package_of
from adcompiler.tape.libraries import is_users, module_of
from adcompiler.tape.muting import Muffled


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
# These keep a record, or act outside the process, whatever is called. The next, by these names.
_ACTING = _words("asyncio dbm http IPython matplotlib shelve shutil sqlite3 tempfile tqdm urllib")
_SYSTEM = _words("nt os pathlib posix threading")
_ACTIONS = _words(
    """
    __setitem__ chdir kill popen putenv remove removedirs rename replace rmdir set start system
    touch truncate unlink
    """
)
_LOUD_NAMES = _WRITERS | _words("breakpoint input open print spawn SystemRandom")
_ADVANCES = _words("next send throw __next__")
_TELLING_NAMES = _LOUD_NAMES | _ADVANCES | _words("Random urandom")
# These only fetch or spell what they are given.
_HANDLING = _words("format getattr getitem hasattr isinstance len mod repr str type")
_ACCESSES = _words("get items keys pop setdefault setitem values")
_DATA = {list, tuple, dict, set, str, collections.deque, collections.defaultdict}
_PLAIN = {str, int, float, bool, type(None), np.ndarray, np.float64, np.int64}
_VALUES = (datetime.date, datetime.timedelta, pathlib.PurePath)
_LOCKS = {type(threading.Lock()), type(threading.RLock())}  # each random generator has one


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
    module = module_of(item) if is_code else kind.__module__
    if is_users(module):
        return is_compiled or any(map(_is_extension, () if is_code else kind.__mro__))
    known = package_of(module) in _REPEATED and not issubclass(kind, random.SystemRandom)
    return not known or (is_code and item.__name__ in _LOUD_NAMES)


def _is_extension(cls: type) -> bool:
    """Whether instances may keep state in a library's compiled code."""
    return inspect.isbuiltin(vars(cls).get("__new__")) and is_users(cls.__module__)


def may_be_unrepeatable(function: Any) -> bool:
    """Whether some call of it takes entropy or leaves a trace. This is the quick part of those."""
    name = getattr(function, "__name__", "")
    return name in _TELLING_NAMES or _is_of_acting_package(module_of(function))


@functools.lru_cache(maxsize=4096)
def _is_of_acting_package(module: str) -> bool:
    return package_of(module) in _ACTING | _SENDING | _SYSTEM or module.startswith("numpy.random")


def _is_console(stream: Any) -> bool:
    return any(stream is s for s in (None, sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__))


class Untouched(NamedTuple):
    """A call. `given` are its positional arguments, after any that the function is bound to."""

    module: str
    name: str
    given: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Untouched:
        bound = getattr(function, "__self__", None)
        given = args if bound is None or isinstance(bound, ModuleType) else (bound, *args)
        return cls(module_of(function), getattr(function, "__name__", ""), given, kwargs)

    def speaks(self) -> bool:
        """Whether it shows something, or takes the time or fresh entropy."""
        module, name, given, kwargs = self
        if name == "print":
            return _is_console(kwargs.get("file"))
        if name in ("write", "writelines", "flush"):
            return bool(given) and _is_console(given[0])
        if module.startswith("numpy.random"):
            return self.takes_entropy()
        return name == "warn" or (package_of(module) in _SPEAKING and not name.startswith("__"))

    def takes_entropy(self) -> bool:
        module, name, given, kwargs = self
        if not module.startswith(("numpy.random", "random")):
            return name == "urandom"
        makes = name == "default_rng" or (name[:1].isupper() and name != "SystemRandom")
        return name == "spawn" or (makes and all(a is None for a in (*given, *kwargs.values())))

    def only_writes(self) -> bool:
        """Whether it shows or stores something, and has no result that code goes on with."""
        return self.name == "print" or self.name in _WRITERS or package_of(self.module) == "tqdm"

    def sends(self, outside: Container[int]) -> bool:
        """Whether it writes to a file or a channel, or advances an iterator that is `outside`."""
        module, name, given, kwargs = self
        first = kwargs.get("file") if name == "print" else given[0] if given else None
        if isinstance(first, (io.StringIO, io.BytesIO)) and id(first) not in outside:
            return False
        if name == "open":
            modes = [arg for arg in (*given[1:2], kwargs.get("mode")) if isinstance(arg, str)]
            return any(not set(mode).isdisjoint("wax+") for mode in modes)
        if name in _ADVANCES and type(getattr(type(first), "__next__", None)) is not FunctionType:
            return id(first) in outside
        return name == "print" or name in _WRITERS or package_of(module) in _SENDING

    def leaves_a_trace(self, outside: Container[int]) -> bool:
        """Whether it has an effect although the console and the logs are silenced."""
        module, name, given, kwargs = self
        if name == "print" and kwargs.get("file") is None:
            return False
        if any(isinstance(arg, Muffled) for arg in (*given, *kwargs.values())):
            return False
        acts = package_of(module) in _SYSTEM and name in _ACTIONS
        return acts or package_of(module) in _ACTING or self.sends(outside)

    def is_harmless(self) -> bool:
        """Whether it only computes, and cannot get at other code from its arguments."""
        module, name, given, kwargs = self
        if package_of(module) not in _REPEATED:
            return False
        if name.strip("_") in _HANDLING:
            return True
        if name in _LOUD_NAMES or name in ("seed", "__init__"):
            return False
        if given and type(given[0]) in _DATA and name in _ACCESSES:
            return True
        if given and isinstance(given[0], (np.random.Generator, np.random.RandomState)):
            given = given[1:]
        return bool(name) and _PLAIN.issuperset(map(type, (*given, *kwargs.values())))

    def is_foreign(self) -> bool:
        """Whether it is into a library whose effects are not known."""
        return not (is_users(self.module) or package_of(self.module) in _REPEATED)

    def is_unseeded(self) -> bool:
        module, name, given, kwargs = self
        if name not in ("seed", "__init__") or "random" not in module:
            return False
        return not any(isinstance(a, (int, np.integer, str)) for a in (*given, *kwargs.values()))
