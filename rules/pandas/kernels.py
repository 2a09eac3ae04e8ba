"""What the stand-ins for pandas' compiled functions share."""

import importlib
from typing import Any

import numpy as np

from adcompiler import MissingRuleError, nondifferentiable, stop_gradient

from ..own import with_value


def present(module: str, names: str) -> list[Any]:
    """Those of the dotted names that this version has."""
    found = []
    for name in names.split():
        item: Any = importlib.import_module(f"pandas.{module}")
        for part in name.split("."):
            item = getattr(item, part, None)
        found += [item] * (item is not None)
    return found


def starting_with(module: str, *prefixes: str) -> list[Any]:
    scope = vars(importlib.import_module(f"pandas.{module}"))
    return [item for name, item in scope.items() if name.startswith(prefixes) and callable(item)]


def are_floats(array: Any) -> bool:
    return type(array) is np.ndarray and array.dtype.kind == "f"


def as_library_gives(kernel: Any, args: Any, kwargs: Any, followed: Any) -> Any:
    """The kernel's own result, with the derivative of `followed` wherever it is a number."""
    plain = kernel(*stop_gradient(args), **stop_gradient(kwargs))
    followed = np.where(np.isnan(plain), np.nan, np.reshape(followed, plain.shape))
    _check_equal(kernel, plain, followed)
    return with_value(plain, followed)


def _check_equal(kernel: Any, plain: Any, followed: Any) -> None:
    size = np.max(np.abs(plain), initial=0, where=np.isfinite(plain))
    slack = np.finfo(plain.dtype).eps ** (1 / 3)
    if np.any(np.abs(plain - followed) > slack * size + np.finfo(plain.dtype).eps):
        raise MissingRuleError(
            f"the rule for pandas' {kernel.__name__} does not cover this call",
            "Take the numbers out with .to_numpy(), and compute this with NumPy.",
        )


nondifferentiable(_check_equal)
