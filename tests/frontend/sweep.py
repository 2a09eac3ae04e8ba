"""Takes every function of some packages through the frontend, to verified IR or an ADError.

    python tests/frontend/sweep.py [stdlib] [numpy] [scipy] [--every N] [--general]

The files are compiled, never imported.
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
from types import CellType, FunctionType

import adcompiler as ad
from adcompiler.driver.general_forms import general_form
from adcompiler.frontend.bytecode import codes_in
from adcompiler.frontend.lowered import lowered
from adcompiler.frontend.scopes import COMPREHENSIONS
from adcompiler.ir.verifier import verify

PACKAGES = ("stdlib", "numpy", "scipy")
IMPLICIT = (*COMPREHENSIONS, "__annotate__")  # code that Python makes for parts of other functions


def files_of(package):
    if package == "stdlib":
        root = Path(sysconfig.get_path("stdlib"))
        return sorted(p for p in root.rglob("*.py") if not p.is_relative_to(root / "site-packages"))
    return sorted(Path(importlib.util.find_spec(package).origin).parent.rglob("*.py"))


def functions_in(path):
    """A function for each `def`, lambda and generator expression, at any depth."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = compile(path.read_bytes(), str(path), "exec", dont_inherit=True)
    except (SyntaxError, ValueError):  # the standard library's tests have such files on purpose
        return
    for code in codes_in(module):
        if code.co_flags & inspect.CO_OPTIMIZED and code.co_name not in IMPLICIT:
            yield FunctionType(code, {}, closure=tuple(CellType() for _ in code.co_freevars))


def outcome_of(function, general=True):
    try:
        verify(lowered(function))
        if general:
            general_form(function)
    except ad.ADError as error:
        return f"{type(error).__name__}: {error.cause.replace(function.__qualname__, 'it', 1)}"
    return "verified"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", default=PACKAGES)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take each Nth file")
    parser.add_argument("--general", action="store_true", help="also generate and compile code")
    options = parser.parse_args()
    os.environ["ADCOMPILER_CACHE_DIR"] = os.devnull  # no directory, so nothing is stored
    crashed = False
    for package in options.packages:
        outcomes = collections.Counter()
        for path in files_of(package)[:: options.every]:
            for function in functions_in(path):
                try:
                    outcome = outcome_of(function, options.general)
                except Exception:
                    outcome, crashed = "CRASH", True
                    print(traceback.format_exc(limit=-2))
                outcomes[outcome] += 1
                if outcome != "verified" and "async" not in outcome:
                    print(f"{path}:{function.__code__.co_firstlineno}: {outcome}", flush=True)
            linecache.clearcache()
        for outcome, count in sorted(outcomes.items()):
            print(f"{package:8}{count:8}  {outcome}", flush=True)
    return crashed


if __name__ == "__main__":
    sys.exit(main())
