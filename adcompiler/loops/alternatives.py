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
    Handle,
    Scalar,
    Type,
    is_complex,
    is_either,
    is_inexact,
)
from adcompiler.ops.inference import MOST_COMBINATIONS, common_dtype, result_with
from adcompiler.ops.record import Cost, Operands, Pointwise, Reads, operation_of
from adcompiler.ops.scalars import Scalars

_CODES = "? i1 u1 i2 u2 i4 u4 i8 f4 f8 c8 c16"
KINDS = (BOOL, INT, FLOAT, COMPLEX, *(Scalar(np.dtype(code)) for code in _CODES.split()))


class Tagged(NamedTuple):
    """`tag` is a position in KINDS."""

    number: Operand
    tag: Operand


Combination = tuple[Scalar, ...]  # a type for each of an operation's tagged operands
Lower = Callable[[Mapping[Value, Operand], Any], Any]


def holder(kind: Any) -> Any:
    """The type that holds a value of `kind`."""
    if not is_either(kind):
        return INT if isinstance(kind, Handle) else kind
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
    count, tags = math.prod(map(len, choices)), [each.tag for each in tagged.values()]
    ways = _ways(op, [*tagged], choices) if count <= MOST_COMBINATIONS else []
    if count > MOST_COMBINATIONS:
        _require_wide(s, op, tagged, choices)
    elif sum(len(way.results) for way in ways) < count:
        s.require(_is_among(s, tags, (kinds for way in ways for kinds in way.results)))
    if not ways:
        return lower({value: each.number for value, each in tagged.items()}, holder(op.result.type))

    def chosen(way: _Way, *others: _Way) -> Any:
        if not others:
            return _computed(s, op, tagged, way, lower)
        with s.inside() as then:
            then.yields = [*chosen(way)]
        with s.inside() as orelse:
            orelse.yields = [*chosen(*others)]
        results = [Value(holder(op.result.type)), Value(INT)]
        s.add(If(results, _is_among(s, tags, way.results), then, orelse, s.at))
        return Tagged(*results)

    return chosen(*ways)


class _Way(NamedTuple):
    """Combinations that are computed alike: on operands of `dtype`, or on each as it is."""

    dtype: np.dtype[Any] | None
    results: dict[Combination, Any]


def _ways(op: Call, values: list[Value], choices: list[tuple[Scalar, ...]]) -> list[_Way]:
    """The ways to a result of the type that was found for `op`. An array has but the widest."""
    declared, ways = op.result.type, dict[Any, _Way]()
    dtypes = [kind.dtype for kind in getattr(declared, "alternatives", ())]
    for combination in itertools.product(*choices):
        kinds = dict(zip(values, combination, strict=True))
        result = result_with(op.function, op.args, op.kwargs, kinds)
        if result == declared or (isinstance(result, Scalar) and result.dtype in dtypes):
            key = _way(op, kinds, result)
            ways.setdefault(key, _Way(key[0], {})).results[combination] = result
    return [*ways.values()][: 1 if isinstance(declared, Array) else None]


def _computed(s: Scalars, op: Call, tagged: Mapping[Value, Tagged], way: _Way, lower: Lower) -> Any:
    columns = zip(tagged.items(), zip(*way.results, strict=True), strict=True)
    given = {value: _taken(s, each.number, own, way.dtype) for (value, each), own in columns}
    if isinstance(op.result.type, Array):
        return lower(given, op.result.type)
    tag = _result_tag(s, [each.tag for each in tagged.values()], way.results)
    return held(s, Tagged(lower(given, _merged(way.results.values())), tag), op.result.type)


def _possible(value: Value, tag: Operand) -> tuple[Scalar, ...]:
    assert isinstance(value.type, Scalar)
    return (KINDS[tag.value],) if isinstance(tag, Const) else value.type.alternatives


def _way(op: Call, kinds: Mapping[Value, Scalar], result: Any) -> tuple[Any, ...]:
    """What is equal for types that are computed alike. First is the dtype of the operands."""
    if operation_of(op.function).reads is Reads.TYPE:
        return None, *kinds.values()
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


def _taken(s: Scalars, number: Operand, kinds: Combination, dtype: np.dtype[Any] | None) -> Operand:
    """A held number, which has one of `kinds`, as an operand."""
    if len({kind.dtype for kind in kinds}) == 1:
        return converted(s, number, _merged(kinds))
    if dtype is None or (is_complex(number.type) and dtype.kind != "c"):
        return number
    is_numpys = all(kind.flavour is Flavour.NUMPY for kind in kinds)
    return s.op(operator.pos, Scalar(dtype, Flavour.NUMPY if is_numpys else Flavour.EITHER), number)


def _is_among(s: Scalars, tags: list[Operand], combinations: Iterable[Combination]) -> Operand:
    equal = functools.partial(s.compare, operator.eq)
    tests = (_folded(s, operator.and_, map(equal, tags, map(tag_of, c))) for c in combinations)
    return _folded(s, operator.or_, tests)


def _folded(s: Scalars, function: Any, truths: Iterable[Operand]) -> Operand:
    first, *others = [*truths] or [Const(False)]
    return functools.reduce(lambda a, b: s.op(function, BOOL, a, b), others, first)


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
        s.require(_folded(s, operator.or_, tests))


def require_dtype(s: Scalars, check: Call, lowered: Mapping[Value, Any]) -> None:
    """Lower `require_type`, which can fail only for a number that has a tag."""
    for value, each in tagged_in(check, lowered).items():
        kinds, dtype = _possible(value, each.tag), check.args[1].value  # type: ignore[union-attr]
        if len(fitting := [(kind,) for kind in kinds if kind.dtype == dtype]) < len(kinds):
            s.require(_is_among(s, [each.tag], fitting))


def tagged_in(op: Call, lowered: Mapping[Value, Any]) -> dict[Value, Tagged]:
    values = values_in((*op.args, *op.kwargs.values()))
    return {value: found for value in values if isinstance(found := lowered[value], Tagged)}
