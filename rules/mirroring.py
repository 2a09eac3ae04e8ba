"""Gives the functions of one of CuPy's namespaces the rules of those that they mirror."""

from typing import Any

import numpy as np

from .helpers import PUBLIC_PATHS, mirror

_UFUNC_METHODS = ("accumulate", "at", "outer", "reduce", "reduceat")
_SPECIAL_METHODS = ("__copy__", "__deepcopy__", "__getitem__", "__iter__", "__setitem__")


def mirror_namespace(original: Any, copy: Any, module: str) -> None:
    """`copy` is the module of that name, or a class in it."""
    is_class = isinstance(copy, type)
    names = [name for name in dir(copy) if not name.startswith("_")]
    for name in (*names, *(_SPECIAL_METHODS if is_class else ())):
        ours, theirs = vars(original).get(name), getattr(copy, name, None)
        if not (callable(ours) and callable(theirs)) or isinstance(ours, type) or ours is theirs:
            continue
        mirror(theirs, ours)
        PUBLIC_PATHS.setdefault(
            id(theirs), (module, f"{copy.__name__}.{name}" if is_class else name)
        )
        for method in _UFUNC_METHODS if isinstance(ours, np.ufunc) else ():
            if hasattr(theirs, method):
                mirror(getattr(theirs, method), getattr(ours, method))
