"""The names of the functions that have rules, spelt as users spell them."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.registry import REGISTRY, Constant, Rule, View, load_rules

# The namespaces that are searched. Each is a module, with what else in it has methods to list.
_NAMESPACES = {
    "builtins": "complex float",
    "cmath": "",
    "math": "",
    "operator": "",
    "numpy": "ndarray",
    "numpy.fft": "",
    "numpy.lib.stride_tricks": "",
    "numpy.linalg": "",
    "numpy.random": "Generator RandomState",
    "scipy.fft": "",
    "scipy.integrate": "",
    "scipy.interpolate": "BSpline PPoly RegularGridInterpolator",
    "scipy.linalg": "",
    "scipy.ndimage": "",
    "scipy.optimize": "",
    "scipy.signal": "",
    "scipy.sparse": "csr_array",
    "scipy.sparse.linalg": "SuperLU",
    "scipy.spatial.distance": "",
    "scipy.special": "",
    "scipy.stats": "beta gamma gaussian_kde multivariate_normal norm poisson t",
}
# These are read, not called, and the runtime follows them itself.
_ATTRIBUTES = [f"numpy.ndarray.{name}" for name in ("T", "flat", "imag", "mT", "real")]


def rule_names() -> list[str]:
    """The sorted dotted names of all that has a rule, SciPy's functions too if it is installed."""
    return sorted({*library_rules(), *map(dotted_name, REGISTRY.users)})


def differentiable_names() -> list[str]:
    """The libraries' functions that have a derivative, rather than a constant result."""
    return [name for name, rule in library_rules().items() if not isinstance(rule, Constant)]


def library_rules() -> dict[str, Rule]:
    members = list(_members())
    load_rules()
    found = {name: rule for name, member in members if (rule := _rule_for(member))}
    return dict(sorted((found | dict.fromkeys(_ATTRIBUTES, View())).items()))


def _members() -> Iterator[tuple[str, Any]]:
    for name, holders in _NAMESPACES.items():
        try:
            module = importlib.import_module(name)
        except ImportError:
            continue
        prefix = "" if name == "builtins" else f"{name}."
        public = getattr(module, "__all__", vars(module))
        for key, member in list(vars(module).items()):
            if key.startswith("_") or key not in public:
                continue
            yield prefix + key, member
            if key in holders.split() or isinstance(member, np.ufunc):
                for method in (method for method in dir(member) if not method.startswith("_")):
                    yield f"{prefix}{key}.{method}", getattr(member, method, None)


def _rule_for(member: Any) -> Rule | None:
    """A rule of the member, or of the method that using it calls, as for `np.r_[...]`."""
    forms = [member, inspect.getattr_static(type(member), "__getitem__", None)]
    forms.append(vars(member).get("__call__") if isinstance(member, type) else None)
    return next(filter(None, map(_registered, forms)), None)


def _registered(form: Any) -> Rule | None:
    try:
        return REGISTRY.rules.get(form)
    except TypeError:  # it cannot be hashed
        return None
