"""`np.einsum`. Each operand's cotangent is another sum of products, over the same labels."""

import functools
import math
import string
from typing import Any

import numpy as np

from adcompiler import pullback_rule

from ..helpers import FEW_PRODUCTS, at_least_double, cancelling, holds_device, namespace, to_device
from .products import conj

_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # in the order of numbered labels
_WORTH_PLANNING = 20_000  # terms; below this, choosing an order takes longer than the sum


def _spelt(labels: Any) -> str:
    return "".join(["..." if label is Ellipsis else _LETTERS[label] for label in labels])


def operands_in(args: tuple[Any, ...]) -> tuple[str, range]:
    """The subscripts as text, and where the operands are among the arguments."""
    if isinstance(args[0], str):
        return args[0], range(1, len(args))
    result = "->" + _spelt(args[-1]) if len(args) % 2 else ""
    return ",".join(map(_spelt, args[1::2])) + result, range(0, len(args) - 1, 2)


@functools.lru_cache(maxsize=1024)
def labels_of(subscripts: str, ranks: tuple[int, ...]) -> tuple[tuple[str, ...], str]:
    """A letter for every axis of each operand and of the result."""
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    if not arrow:
        result = "..." + "".join([letter for letter in _LETTERS if given.count(letter) == 1])
    terms = given.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join([letter for letter in _LETTERS if letter not in given])[: max(hidden)]
    pairs = zip(terms, hidden, strict=True)
    inputs = [term.replace("...", spare[len(spare) - count :]) for term, count in pairs]
    return tuple(inputs), result.replace("...", spare)


@functools.lru_cache(maxsize=1024)
def _path(subscripts: str, *shapes: tuple[int, ...]) -> Any:
    """In a loop, finding it again would take longer than the products."""
    return np.einsum_path(subscripts, *[np.broadcast_to(0.0, shape) for shape in shapes])[0]


def chain_einsum(subscripts: str, *operands: Any) -> Any:
    """`np.einsum` with a letter for every axis, in which zero cancels infinity and NaN."""
    lengths: dict[str, int] = {}
    for term, operand in zip(subscripts.partition("->")[0].split(","), operands, strict=True):
        lengths |= {k: n for k, n in zip(term, np.shape(operand), strict=True) if n != 1}
    sums = lengths.keys() - set(subscripts.partition("->")[2])
    optimize = len(operands) > 1 and bool(sums) and math.prod(lengths.values()) > _WORTH_PLANNING
    path = (
        _path(subscripts, *map(np.shape, operands)) if optimize and len(operands) > 2 else optimize
    )
    product = functools.partial(np.einsum, subscripts, optimize=path)
    if math.prod(lengths[k] for k in sums) <= FEW_PRODUCTS:
        return cancelling(product, *operands)
    wide = (a.astype(at_least_double(a.dtype), copy=False) for a in operands)
    return cancelling(product, *wide).astype(np.result_type(*operands), copy=False)


def _cotangent(dy: Any, subscripts: str, operands: list[Any], k: int) -> Any:
    inputs, result = labels_of(subscripts, tuple([operand.ndim for operand in operands]))
    own, shape = inputs[k], operands[k].shape
    others = [result, *inputs[:k], *inputs[k + 1 :]]
    # Two masks that were contracted with each other first would give a logical sum.
    rest = [
        a if a.dtype.kind in "fc" else a.astype(np.result_type(dy))
        for a in operands[:k] + operands[k + 1 :]
    ]
    factors = [dy, *[conj(operand) for operand in rest]]
    lengths = dict(zip(own, shape, strict=True))
    # An axis of length one was stretched, so it is summed; one that only this operand has, spread.
    found = [label for label in lengths if lengths[label] != 1 and label in "".join(others)]
    d = chain_einsum(",".join(others) + "->" + "".join(found), *factors)
    d = np.expand_dims(d, tuple([i for i, label in enumerate(lengths) if label not in found]))
    d = np.broadcast_to(d, tuple(lengths.values()))
    if len(lengths) == len(own):
        return d
    whole = namespace(d).zeros(shape, d.dtype)
    np.einsum(own + "->" + "".join(lengths), whole)[...] = d
    return whole


def _back(args: tuple[Any, ...]) -> Any:
    subscripts, places = operands_in(args)
    convert: Any = to_device if holds_device(args) else np.asarray
    operands = [convert(args[place]) for place in places]

    def back(dy: Any) -> Any:
        entries: list[Any] = [None] * len(args)
        for k, place in enumerate(places):
            entries[place] = functools.partial(_cotangent, dy, subscripts, operands, k)
        return tuple(entries)

    return back


def _uploaded(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """CuPy uploads operands that are NumPy's arrays. Done first, that serves the pullback too."""
    places = operands_in(args)[1]
    return tuple(
        [to_device(a) if k in places and type(a) is np.ndarray else a for k, a in enumerate(args)]
    )


@pullback_rule(np.einsum)
def _(*args: Any, **options: Any) -> Any:
    args = _uploaded(args) if holds_device(args) else args
    return np.einsum(*args, **options), _back(args)


@pullback_rule(chain_einsum)
def _(*args: Any) -> Any:
    return chain_einsum(*args), _back(args)
