"""`cupyx.scipy`: each file names the functions that have the rules of SciPy's.

They are listed, since such a rule has to take its functions from `scipy_namespace`, and since some
of CuPy's mean another thing than SciPy's of the same name.
"""

import importlib
import sys
from types import SimpleNamespace

import cupyx.scipy

from adcompiler import nondifferentiable

from ...helpers import RULES_PACKAGE, mirror, scipy_namespace
from ...mirroring import mirror_namespace

nondifferentiable(cupyx.scipy.get_array_module)
mirror(cupyx.scipy.get_array_module, scipy_namespace)


def mirror_functions(module: str, names: str) -> None:
    """CuPy works without SciPy, and its functions then have no rules."""
    try:
        original = importlib.import_module(f"scipy.{module}")
    except ImportError:
        return
    importlib.import_module(f"{RULES_PACKAGE}.scipy.{module}")
    listed = SimpleNamespace(**{name: getattr(original, name) for name in names.split()})
    path = f"cupyx.scipy.{module}"
    mirror_namespace(listed, sys.modules[path], path)
