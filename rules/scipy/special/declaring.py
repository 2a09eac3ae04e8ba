"""Ways to state a special function's rule: by its slopes, or as the inverse of another."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.special as sp

from adcompiler import elementwise_rule, pullback_rule

from ...helpers import PUBLIC_PATHS, Quotient, chain, unbroadcast
from ...numpy.products import conj

Numbers = Any  # a number or an array, real or complex
Function = Callable[..., Any]
Partials = Sequence[Function | None]

_SLOPES: dict[Function, Partials] = {}


def polynomial(coefficients: tuple[float, ...], x: Numbers) -> Numbers:
    """The highest power comes first."""
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


def ufunc(name: str) -> Any:
    """One that only some versions of SciPy have, or that it keeps for its own Python code."""
    found = getattr(sp._ufuncs, name, None)
    if found is not None and name.startswith("_"):
        PUBLIC_PATHS[id(found)] = sp._ufuncs.__name__, name
    return found


def slopes_rule(function: Function | None, *partials: Function | None) -> None:
    """`elementwise_rule`, for a function that may be missing, or have an inverse."""
    if function is not None:
        _SLOPES[function] = partials
        elementwise_rule(function, *partials)


def same_rule(function: Function | None, like: Function) -> None:
    slopes_rule(function, *_SLOPES[like])


def opposite(partials: Partials) -> Partials:
    def negated(partial: Function) -> Function:
        return lambda *values: -partial(*values)

    return [partial and negated(partial) for partial in partials]


def opposite_rule(upper: Function | None, lower: Function) -> None:
    """For `1 - lower`, whose slopes do not read its value."""
    if upper is not None:
        slopes_rule(upper, *opposite(_SLOPES[lower]))


def inverse_rule(
    inverse: Function | None, given: str, function: Function | Partials, taken: str
) -> None:
    """The rule of a function that solves `function(*taken) == p` for `y`, from those `given`.

    The two texts name the arguments. `function` may be just its partials, and none of those may
    give a Quotient.
    """
    if inverse is None:
        return
    names, wanted = ["y", *given.split()], taken.split()
    places = tuple(map(names.index, ["p", *wanted]))
    partials = dict(zip(wanted, _SLOPES[function] if callable(function) else function, strict=True))
    rate: Any = partials["y"]

    def in_level(*values: Numbers) -> Quotient:
        return Quotient(1, rate(*[values[place] for place in places]))

    def in_other(partial: Function | None) -> Function | None:
        def slope(*values: Numbers) -> Quotient:
            point = [values[place] for place in places]
            return Quotient(-partial(*point), rate(*point))  # type: ignore[misc]

        return partial and slope

    slopes_rule(inverse, *(in_level if n == "p" else in_other(partials[n]) for n in names[1:]))


def several_rule(function: Function, *partials: Function | None) -> None:
    """For a ufunc with several results. Each partial takes them all, and has a slope for each."""

    @pullback_rule(function)
    def _(*args: Numbers) -> Any:
        y = function(*args)

        def back(dy: Any) -> Any:
            def entry(x: Numbers, partial: Function | None) -> Function:
                if partial is None:
                    return lambda: np.zeros(np.shape(x))
                return lambda: pulled(dy, partial(y, *[np.multiply(a, 1) for a in args]), x)

            return tuple([entry(x, partial) for x, partial in zip(args, partials, strict=True)])

        return y, back


def pulled(dy: Sequence[Numbers], slopes: Sequence[Numbers], x: Numbers) -> Numbers:
    """The cotangent of `x`, from those of several results and their slopes in it."""
    total = sum([chain(dy[k], conj(slopes[k])) for k in tuple(range(len(dy)))])
    return unbroadcast(total, np.shape(x))
