"""`scipy.ndimage`: filters that pick one element of each window, and so `signal.medfilt` too.

The same filter on the elements' ranks shows which they pick. Ties go by position.
"""

import inspect
from typing import Any

import numpy as np
import scipy.ndimage as ndi

from adcompiler import NonFiniteError, UnsupportedError, composition_rule, nondifferentiable

from ..helpers import is_array, named

_PICKING = """
    median_filter rank_filter percentile_filter minimum_filter maximum_filter
    minimum_filter1d maximum_filter1d grey_erosion grey_dilation
"""


@nondifferentiable
def _picked(name: str, values: Any, args: Any, kwargs: Any, shape: Any) -> Any:
    """For each result, its place in `values`, which are the input's and then `cval`."""
    function = getattr(ndi, name)
    order = np.argsort(values, stable=True)
    ranks = np.argsort(order).astype(float)
    call = inspect.signature(function).bind(ranks[:-1].reshape(shape), *args, **kwargs)
    if is_array(call.arguments.pop("output", None)) or call.arguments.get("structure") is not None:
        cause = f"the rule for ndimage.{name} covers neither `structure` nor an array as `output`"
        raise UnsupportedError(cause, "Give a size or a footprint, and assign the result.")
    if np.isnan(values).any():
        cause = f"ndimage.{name} has a NaN, so it is not defined which elements it picks"
        raise NonFiniteError(cause, "Replace the missing values first.")
    call.arguments["cval"] = ranks[-1]
    return order[function(*call.args, **call.kwargs).astype(int)]


def _picking_rule(function: Any) -> None:
    name, place = function.__name__, [*inspect.signature(function).parameters].index("cval") - 1

    @composition_rule(function)
    def _(input: Any, *args: Any, **kwargs: Any) -> Any:
        values = np.append(input, args[place] if len(args) > place else kwargs.get("cval", 0.0))
        return values[_picked(name, values, args, kwargs, np.shape(input))]


for _function in named(_PICKING, ndi):
    _picking_rule(_function)
