"""Numbers whose type depends on the path that ran, as with `total = 0` before a sum of floats.

Such a number is held in a dtype that takes each of its types without loss, beside a tag that says
which it has. An operation on it runs in the type that Python would use. Mostly that is the same for
all tags, and the tags then fall away as dead code.
"""

from __future__ import annotations

import collections
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from adcompiler.ir.nodes import Call, Const, If, Operand, Value, values_in
from adcompiler.ir.types import (
    BOOL,
    COMPLEX,
    FLOAT,
    INT,
    Array,
    Flavour,
    Scalar,
    Type,
    is_complex,
    is_either,
    is_inexact,
)
from adcompiler.ops.inference import MOST_COMBINATIONS, common_dtype, result_with
from adcompiler.ops.record import Cost, Operands, Pointwise, operation_of
from adcompiler.ops.scalars import Scalars, constant

_CODES = "? i1 u1 i2 u2 i4 u4 i8 f4 f8 c8 c16"
KINDS = (BOOL, INT, FLOAT, COMPLEX, *(Scalar(np.dtype(code)) for code in _CODES.split()))


class Tagged(NamedTuple):
    """`tag` is a position in KINDS."""

    number: Operand
    tag: Operand


Combination = tuple[Scalar, ...]  # a type for each of an operation's tagged operands
Lower = Callable[[Mapping[Value, Operand], Any], Any]


def holder(kind: Any) -> Scalar:
    """The type that holds a number of `kind`."""
    if not is_either(kind):
        return kind  # type: ignore[no-any-return]
    return Scalar(np.result_type(*(each.dtype for each in kind.alternatives)), Flavour.EITHER)


def tag_of(kind: Scalar) -> Const:
    return Const(KINDS.index(kind.alternatives[0]))


def converted(s: Scalars, number: Operand, kind: Scalar) -> Operand:
    """The same number as another type, which holds it exactly."""
    assert number.type is not None
    if number.type == kind:
        return number
    if is_inexact(kind):
        s.require_exact_float(number)
    if isinstance(number, Const) and np.can_cast(number.type.dtype, kind.dtype):
        value = kind.dtype.type(number.value)
        return Const(value.item() if kind.flavour is Flavour.PYTHON else value)
    return s.op(operator.pos, kind, number)


def held(s: Scalars, number: Tagged | Operand, kind: Any) -> Tagged:
    """A number, of a single type if it has no tag, in the holder of `kind`."""
    if not isinstance(number, Tagged):
        number = Tagged(number, tag_of(number.type))  # type: ignore[arg-type]
    return Tagged(converted(s, number.number, holder(kind)), number.tag)


def by_types(s: Scalars, op: Call, tagged: Mapping[Value, Tagged], lower: Lower) -> Any:
    """The result of a call with `tagged` operands.

    `lower(operands, kind)` gives it from what stands for those, and the type that it then has.
    """
    choices = [_possible(value, each.tag) for value, each in tagged.items()]
    declared: Any = op.result.type
    if math.prod(map(len, choices)) > MOST_COMBINATIONS:
        _require_wide(s, op, tagged, choices)
        return lower({value: each.number for value, each in tagged.items()}, holder(declared))
    dtypes = [kind.dtype for kind in getattr(declared, "alternatives", ())]
    groups: dict[Any, dict[Combination, Any]] = collections.defaultdict(dict)
    for combination in itertools.product(*choices):
        kinds = dict(zip(tagged, combination, strict=True))
        result = result_with(op.function, op.args, op.kwargs, kinds)
        if result == declared or (isinstance(result, Scalar) and result.dtype in dtypes):
            groups[_way(op, kinds, result)][combination] = result
    ways = list(groups.values())[: 1 if isinstance(declared, Array) else None]
    tags = [each.tag for each in tagged.values()]
    if sum(map(len, ways)) < math.prod(map(len, choices)):
        s.require(_is_among(s, tags, itertools.chain(*ways)))
    if not ways:
        return lower({value: each.number for value, each in tagged.items()}, holder(declared))

    def computed(group: dict[Combination, Any]) -> Any:
        kind = _merged(group.values()) if isinstance(declared, Scalar) else declared
        columns = zip(tagged.items(), zip(*group, strict=True), strict=True)
        given = {
            value: _taken(
                s,
                each.number,
                own,
                _way(op, dict(zip(tagged, next(iter(group)), strict=True)), kind),
            )
            for (value, each), own in columns
        }
        result = lower(given, kind)
        if isinstance(declared, Array):
            return result
        return held(s, Tagged(result, _result_tag(s, tags, group)), declared)

    def chosen(first: dict[Combination, Any], *rest: dict[Combination, Any]) -> Any:
        if not rest:
            return computed(first)
        with s.inside() as then:
            then.yields = [*computed(first)]
        with s.inside() as orelse:
            orelse.yields = [*chosen(*rest)]
        results = [Value(holder(declared)), Value(INT)]
        s.add(If(results, _is_among(s, tags, first), then, orelse, s.at))
        return Tagged(*results)

    return chosen(*ways)


def _possible(value: Value, tag: Operand) -> tuple[Scalar, ...]:
    assert isinstance(value.type, Scalar)
    return (KINDS[tag.value],) if isinstance(tag, Const) else value.type.alternatives


def _way(op: Call, kinds: Mapping[Value, Scalar], result: Any) -> tuple[Any, ...]:
    """What is equal for types that are computed alike: first, the dtype that operands are taken in."""
    record = operation_of(op.function).pointwise or Pointwise()
    if record.operands is Operands.COMMON:
        common = common_dtype([kinds.get(arg, arg.type) for arg in op.args])  # type: ignore[arg-type]
        return (common if common.kind in "fc" or not _holds_floats(kinds) else FLOAT.dtype,)
    if result.dtype.kind == "b" or isinstance(result, Array):
        return (result.dtype if is_inexact(result) else None,)
    if not is_inexact(result):
        return None, result.dtype, *(kind.dtype for kind in kinds.values())
    # Python and NumPy divide complex numbers differently.
    return result.dtype, is_complex(result) and record.cost > Cost.LESS and result.flavour


def _holds_floats(kinds: Iterable[Value]) -> bool:
    return any(is_inexact(value.type) for value in kinds)


def _merged(kinds: Iterable[Scalar]) -> Scalar:
    first, *others = set(kinds)
    return Scalar(first.dtype, Flavour.EITHER) if others else first


def _taken(s: Scalars, number: Operand, kinds: Iterable[Scalar], way: tuple[Any, ...]) -> Operand:
    """A held number, which has one of `kinds`, as an operand."""
    if len({kind.dtype for kind in kinds}) == 1:
        return converted(s, number, _merged(kinds))
    if way[0] is None or (is_complex(number.type) and way[0].kind != "c"):
        return number
    is_numpys = all(kind.flavour is Flavour.NUMPY for kind in kinds)
    return s.op(
        operator.pos, Scalar(way[0], Flavour.NUMPY if is_numpys else Flavour.EITHER), number
    )


def _is_among(s: Scalars, tags: list[Operand], combinations: Iterable[Combination]) -> Operand:
    def both(a: Operand, b: Operand) -> Operand:
        return b if constant(a) else s.op(operator.and_, BOOL, a, b)

    tests = [
        functools.reduce(
            both, map(functools.partial(s.compare, operator.eq), tags, map(tag_of, kinds))
        )
        for kinds in combinations
    ]
    return functools.reduce(functools.partial(s.op, operator.or_, BOOL), tests or [Const(False)])


def _result_tag(s: Scalars, tags: list[Operand], results: Mapping[Combination, Scalar]) -> Operand:
    usual, *others = (kind for kind, _ in collections.Counter(results.values()).most_common())
    tag: Operand = tag_of(usual)
    for kind in others:
        giving = (combination for combination in results if results[combination] == kind)
        tag = s.select(_is_among(s, tags, giving), tag_of(kind), tag, INT)
    return tag


def _require_wide(
    s: Scalars, op: Call, tagged: Mapping[Value, Tagged], choices: list[tuple[Scalar, ...]]
) -> None:
    """For a call of very many operands: abandon the kernel unless one makes the result wide."""

    def is_wide(kinds: Mapping[Value, Scalar]) -> bool:
        result = result_with(op.function, op.args, op.kwargs, kinds)
        return isinstance(result, Type) and result.dtype == op.result.type.dtype  # type: ignore[union-attr]

    narrowest = {value: kinds[-1] for value, kinds in zip(tagged, choices, strict=True)}
    if not is_wide(narrowest):
        tests = [
            s.compare(operator.eq, each.tag, tag_of(kind))
            for (value, each), kinds in zip(tagged.items(), choices, strict=True)
            for kind in kinds
            if is_wide(narrowest | {value: kind})
        ]
        s.require(
            functools.reduce(functools.partial(s.op, operator.or_, BOOL), tests, Const(False))
        )


def tagged_in(op: Call, lowered: Mapping[Value, Any]) -> dict[Value, Tagged]:
    values = values_in((*op.args, *op.kwargs.values()))
    return {value: found for value in values if isinstance(found := lowered[value], Tagged)}
