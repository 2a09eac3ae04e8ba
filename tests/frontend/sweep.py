"""Takes every function of some packages through the frontend, and on to the general form's code.

    python tests/frontend/sweep.py [stdlib] [numpy] [scipy] [--every N]

Each must give verified IR that compiles, or an ADError. The files are compiled, never imported.
"""

import argparse
import collections
import importlib.util
import inspect
import linecache
import os
import sys
import sysconfig
import traceback
import warnings
from pathlib import Path
from types import CellType, CodeType, FunctionType

import adcompiler as ad
from adcompiler.compiler.general import general_form
from adcompiler.frontend.source import COMPREHENSIONS
from adcompiler.ir.verifier import verify
from adcompiler.transform.lowered import lowered

PACKAGES = ("stdlib", "numpy", "scipy")


def files_of(package):
    if package == "stdlib":
        root = Path(sysconfig.get_path("stdlib"))
        return sorted(p for p in root.rglob("*.py") if not p.is_relative_to(root / "site-packages"))
    return sorted(Path(importlib.util.find_spec(package).origin).parent.rglob("*.py"))


def functions_in(path):
    """A function for each `def`, lambda and generator expression, at any depth."""
    try:
        with warnings.catch_warnings(action="ignore"):
            pending = [compile(path.read_bytes(), str(path), "exec", dont_inherit=True)]
    except (SyntaxError, ValueError):  # the standard library's tests have such files on purpose
        return
    while pending:
        code = pending.pop()
        pending += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        if code.co_flags & inspect.CO_OPTIMIZED and code.co_name not in COMPREHENSIONS:
            yield FunctionType(code, {}, closure=tuple(CellType() for _ in code.co_freevars))


def outcome_of(function):
    try:
        verify(lowered(function))
        general_form(function)
    except ad.ADError as error:
        return f"{type(error).__name__}: {error.cause.replace(function.__qualname__, 'it', 1)}"
    return "compiled"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", default=PACKAGES)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take each Nth file")
    options = parser.parse_args()
    os.environ["ADCOMPILER_CACHE_DIR"] = os.devnull  # no directory, so nothing is stored
    outcomes = collections.Counter()
    for package in options.packages:
        for path in files_of(package)[:: options.every]:
            for function in functions_in(path):
                try:
                    outcome = outcome_of(function)
                except Exception:
                    outcome = "CRASH"
                    print(traceback.format_exc(limit=-2))
                outcomes[package, outcome] += 1
                if outcome != "compiled" and "async" not in outcome:
                    print(f"{path}:{function.__code__.co_firstlineno}: {outcome}", flush=True)
            linecache.clearcache()
    for (package, outcome), count in sorted(outcomes.items()):
        print(f"{package:8}{count:8}  {outcome}")
    return any(outcome == "CRASH" for _, outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main())
