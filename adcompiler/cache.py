"""The disk cache of generated source, and the counters that `cache_info` reports.

An entry is a file named by the hash of all that it was made from. It is written atomically and
never changed. Its last line holds the hash of the rest, so a damaged entry reads as a missing one.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

_SEAL = "\n# sha256: "
_OURS = re.compile(r"(tmp-)?adc_[0-9a-f]{40}\b")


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


def fetch(key: str, suffix: str, generate: Callable[[], str]) -> tuple[str, Path | None]:
    """The text stored under `key`, generated if need be, and its file if it has one."""
    folder = directory()
    path = folder and folder / f"adc_{key}{suffix}"
    if path and (text := _read(path)) is not None:
        COUNTS.disk_hits += 1
        return text, path
    text = generate()
    COUNTS.compiled += 1
    return text, path if path and _write(path, text) else None


def clear_disk() -> None:
    """Remove our entries, and Numba's machine code for them. Other files are left alone."""
    if folder := directory():
        for path in [*folder.iterdir(), *folder.glob("__pycache__/*")]:
            if _OURS.match(path.name):
                with contextlib.suppress(OSError):
                    path.unlink()


def _read(path: Path) -> str | None:
    try:
        text, _, seal = path.read_bytes().decode().rpartition(_SEAL)
    except (OSError, UnicodeDecodeError):
        return None
    return text if seal == digest(path.name, text) + "\n" else None


def _write(path: Path, text: str) -> bool:
    try:
        handle, name = tempfile.mkstemp(prefix=f"tmp-{path.name}.", dir=path.parent)
    except OSError:
        return False
    try:
        with open(handle, "wb") as file:
            file.write(f"{text}{_SEAL}{digest(path.name, text)}\n".encode())
        os.replace(name, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(name)
        return False
    return True
