"""Lets a composition refuse a derivative only if one is asked for."""

from typing import Any

import numpy as np

from adcompiler import NonFiniteError, pullback_rule

from .helpers import call_site


def undefined_where(x: Any, mask: Any, cause: str, remedy: str) -> Any:
    """`x`. It is an error if a cotangent reaches an element of the mask."""
    return x * 1.0


@pullback_rule(undefined_where)
def _(x: Any, mask: Any, cause: str, remedy: str) -> Any:
    site = call_site()

    def back(d: Any) -> Any:
        if np.any(mask & (d != 0)):
            raise NonFiniteError(cause, remedy, site())
        return (d,)

    return x * 1.0, back
