"""Takes C++ source and returns the path of its build, from a cache that all processes share."""

import hashlib
import importlib.util
import os
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
CACHE = Path(tempfile.gettempdir(), f"cupy-emulator-{os.getuid()}")


class BuildError(Exception):
    pass


def site():
    """The folder that holds CuPy's packages, found without importing them."""
    spec = importlib.util.find_spec("cupy_backends")
    if spec is None:
        raise ImportError("The emulator runs the real CuPy: install cupy-cuda12x.")
    return Path(spec.origin).parents[1]


def build(source, *flags, suffix=".so"):
    CACHE.mkdir(mode=0o700, exist_ok=True)
    if CACHE.stat().st_uid != os.getuid():
        raise PermissionError(f"{CACHE} belongs to another user.")
    path = CACHE / (hashlib.sha256(repr((source, flags)).encode()).hexdigest()[:32] + suffix)
    if not path.exists():
        kind = ["-shared"] if suffix == ".so" else ["-xc++-header"]
        command = ["g++", "-std=c++17", "-fPIC", "-pipe", "-w", *flags, *kind, "in.cpp", "-oout"]
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            Path(folder, "in.cpp").write_text(source)
            result = subprocess.run(command, cwd=folder, text=True, capture_output=True)
            if result.returncode:
                raise BuildError(result.stderr)
            Path(folder, "out").replace(path)
    return path
