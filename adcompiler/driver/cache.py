"""The disk cache of generated source and object files, and the counters that `cache_info` reports.

An entry is a file named by the hash of all that it was made from. It is written atomically and
never changed. It ends with a checksum, so a damaged entry reads as a missing one.
When the directory outgrows its limit, the entries that were used longest ago are removed.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import re
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

_SEAL_SIZE = 32
_OURS = re.compile(r"(?P<unfinished>tmp-)?adc_[0-9a-f]{40}\b")
_MEGABYTES = 256
_WRITES_PER_PRUNING = 32  # listing a full directory takes about as long as generating an entry
_ABANDONED_SECONDS = 3600  # the writer of an unfinished file this old was killed
_WRITES = itertools.count()


@dataclass
class CacheInfo:
    """How often this process generated code, reused code in memory, and read it from disk."""

    compiled: int = 0
    memory_hits: int = 0
    disk_hits: int = 0


COUNTS = CacheInfo()


def digest(*parts: str) -> str:
    text = "\0".join(parts).encode(errors="backslashreplace")
    return hashlib.sha256(text).hexdigest()[:40]


def directory() -> Path | None:
    """The cache directory, or None if there is none that only this user can write to."""
    try:
        if chosen := os.environ.get("ADCOMPILER_CACHE_DIR"):
            path = Path(chosen).expanduser().absolute()
        else:
            home = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
            path = Path(home or Path.home() / ".cache") / "adcompiler"
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
    except (OSError, RuntimeError):
        return None
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        return None
    return path


def fetch(key: str, suffix: str, generate: Callable[[], bytes]) -> tuple[bytes, bool]:
    """What is stored under `key`, generated if need be, and whether it is now on disk."""
    folder = directory()
    path = folder and folder / f"adc_{key}{suffix}"
    if path and (contents := _read(path)) is not None:
        COUNTS.disk_hits += 1
        with contextlib.suppress(OSError):
            os.utime(path)
        return contents, True
    contents = generate()
    COUNTS.compiled += 1
    if folder and next(_WRITES) % _WRITES_PER_PRUNING == 0:
        _prune(folder)
    return contents, path is not None and _write(path, contents)


def clear_disk() -> None:
    """Remove our entries. Other files are left alone."""
    if folder := directory():
        for file, _ in _files(folder):
            _remove(file.path)


def _files(folder: Path) -> Iterator[tuple[os.DirEntry[str], re.Match[str]]]:
    with contextlib.suppress(OSError):
        named = [(file, _OURS.match(file.name)) for file in os.scandir(folder)]
        yield from ((file, name) for file, name in named if name)


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):  # another process may have been first
        os.unlink(path)


def _limit() -> float:
    """The most bytes that the directory is to hold."""
    given = os.environ.get("ADCOMPILER_CACHE_MB") or str(_MEGABYTES)
    if not re.fullmatch(r"\s*\d+(\.\d*)?\s*", given):
        message = f"ADCOMPILER_CACHE_MB is {given!r}, and not a number; {_MEGABYTES} is used"
        warnings.warn(message, stacklevel=1)
        return _MEGABYTES * 1e6
    return float(given) * 1e6


def _prune(folder: Path) -> None:
    """Keep the most recently used entries that fit the limit."""
    entries: list[tuple[float, int, str]] = []
    for file, name in _files(folder):
        with contextlib.suppress(OSError):
            status = file.stat()
            if not name["unfinished"]:
                entries.append((status.st_mtime, status.st_size, file.path))
            elif time.time() - status.st_mtime > _ABANDONED_SECONDS:
                _remove(file.path)
    room = _limit()
    for _, size, path in sorted(entries, reverse=True):
        if (room := room - size) < 0:
            _remove(path)


def _seal(path: Path, contents: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + contents).digest()


def _read(path: Path) -> bytes | None:
    try:
        whole = path.read_bytes()
    except OSError:
        return None
    contents = whole[:-_SEAL_SIZE]
    return contents if whole[-_SEAL_SIZE:] == _seal(path, contents) else None


def _write(path: Path, contents: bytes) -> bool:
    try:
        handle, name = tempfile.mkstemp(prefix=f"tmp-{path.name}.", dir=path.parent)
    except OSError:
        return False
    try:
        with open(handle, "wb") as file:
            file.write(contents + _seal(path, contents))
        os.replace(name, path)
    except BaseException as error:
        _remove(name)
        if not isinstance(error, OSError):
            raise
        return False
    return True
