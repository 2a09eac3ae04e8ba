"""What a call of typed IR does, as its function's record and rule say."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Call, Const, Operand, Pack, Value, values_in
from adcompiler.ir.types import Array, Buffered, Scalar, is_complex
from adcompiler.ops.record import Reads, Result, Write, operation_of
from adcompiler.runtime.annotations import signature_of
from adcompiler.runtime.mirrors import original_of, shares_rule
from adcompiler.runtime.naming import PUBLIC_PATHS
from adcompiler.runtime.registry import (
    Composition,
    Constant,
    Elementwise,
    Pullback,
    Rule,
    find_rule,
    is_users_rule,
    only_computes,
)
from adcompiler.runtime.support import same_value


@dataclass(frozen=True)
class KernelCall:
    """The callee that stands for an outlined loop. `writes` are positions of its arguments."""

    name: str
    writes: tuple[int, ...]


def is_pure(function: Any) -> bool:
    """Whether a library function only computes, so that typed code may run it, or run it again."""
    function = original_of(function) if shares_rule(function) else function
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return function.__name__ != "at"
    is_public = isinstance(owner, ModuleType | None) or id(owner) in PUBLIC_PATHS
    if not isinstance(function, type) and not is_public:
        return False
    home = getattr(function, "__module__", None) or ""
    if operation_of(function).has_effects or "random" in home:
        return False
    rule = find_rule(function)
    if rule is not None:
        return not is_users_rule(function) and not (isinstance(rule, Composition) and rule.writes)
    name = getattr(function, "__name__", "")
    if only_computes(function):
        return True
    return home == "math" or vars(np).get(name) is function or isinstance(function, np.ufunc)


def gives(function: Any, *results: Result) -> bool:
    return operation_of(function).result in results


def takes(rule: Rule | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a rule covers a call with these arguments."""
    if isinstance(rule, Elementwise):
        return not kwargs and len(args) == len(rule.partials)
    return not isinstance(rule, Pullback) or binds(rule.function, *args, **kwargs)


signature = functools.cache(signature_of)


def binds(function: Any, /, *args: Any, **kwargs: Any) -> bool:
    """Whether a function of ours takes such arguments."""
    try:
        signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def index_parts(index: Operand) -> tuple[Operand, ...]:
    return index.items if isinstance(index, Pack) and index.kind is tuple else (index,)


def is_basic_index(index: Operand) -> bool:
    """Whether an index gives a view or an element."""
    return all(map(_is_basic_part, index_parts(index)))


def _is_basic_part(part: Operand) -> bool:
    if isinstance(part, Pack):
        return part.kind is slice
    if isinstance(part, Const) and (part.value is None or part.value is Ellipsis):
        return True
    return isinstance(part.type, Scalar) and part.type.dtype.kind in "iu"


def index_of(op: Call) -> Operand | None:
    """The index at which an operation reads or writes its first operand, if it has one."""
    record = operation_of(op.function)
    return op.args[1] if record.result is Result.INDEXED or record.write is Write.ASSIGN else None


def viewed(op: Call) -> Value | None:
    """The array or Buffer in whose memory an operation's result lies, if it is a view."""
    if not op.results or not op.args or not isinstance(op.result.type, (Array, Buffered)):
        return None
    result, base = operation_of(op.function).result, op.args[0]
    if not isinstance(base, Value) or not isinstance(base.type, (Array, Buffered)):
        return None
    if result is Result.INDEXED:
        return base if is_basic_index(op.args[1]) else None
    return base if result in (Result.WRAPPED, Result.RESTRIDE, Result.RESHAPE) else None


def viewed_in_part(op: Call) -> Value | None:
    """The array of which a result is a view that has no Buffer form: a diagonal or a real part."""
    base = op.args[0] if op.args and op.results else None
    if not isinstance(base, Value) or not isinstance(base.type, Array):
        return None
    result = operation_of(op.function).result
    is_part = result is Result.PART and is_complex(base.type)
    return base if is_part or (result is Result.DIAGONAL and base.type.ndim == 2) else None


def written(op: Call) -> list[Value]:
    """The arrays or Buffers that an operation writes to."""
    function = op.function
    if isinstance(function, KernelCall):
        positions = function.writes
    else:
        positions = (0,) if operation_of(function).write else ()
    return [target for i in positions if isinstance(target := op.args[i], Value)]


def is_first_write(op: Call) -> bool:
    """Whether the operation is one that never needs undoing."""
    return operation_of(op.function).write is Write.FIRST


def is_check(op: Call) -> bool:
    return operation_of(op.function).reads is Reads.CHECK


def is_shape_query(op: Call) -> bool:
    """Whether an operation reads only the shape of its first operand."""
    if op.function is getattr and isinstance(op.args[1], Const):
        return op.args[1].value in ("shape", "size")
    return operation_of(op.function).reads is Reads.SHAPE


def goes_by_layout(op: Call) -> bool:
    """Whether a view is asked for in an order of its own."""
    texts = (arg for arg in op.args if isinstance(arg, Const) and isinstance(arg.value, str))
    return "order" in op.kwargs or any(texts)


def is_array_pass(op: Call) -> bool:
    """Whether an operation goes over the elements of an array."""
    if is_check(op) or op.function is same_value or is_shape_query(op) or viewed(op):
        return False
    if (index := index_of(op)) and isinstance(kind := op.args[0].type, Array):
        return sum(isinstance(part.type, Scalar) for part in index_parts(index)) < kind.ndim
    return any(v.type and v.type.ndim for v in (*op.results, *values_in(op.args)))


def differentiable_operands(op: Call) -> list[Operand]:
    """The operands from which a derivative flows to the results, or to the memory written."""
    function = op.function
    if (flows := operation_of(function).flows) is not None:
        return list(op.args[flows])
    rule = find_rule(function)
    if isinstance(rule, Constant) or (function is np.sign and not is_complex(op.result.type)):
        return []
    if isinstance(rule, Elementwise) and len(rule.partials) == len(op.args):
        return [arg for arg, partial in zip(op.args, rule.partials, strict=True) if partial]
    return [*op.args, *op.kwargs.values()]


def is_elementwise(function: Any, on_arrays: bool = True) -> bool:
    """Whether a function acts on each element alone. On scalars, Python's own functions do too."""
    pointwise = operation_of(function).pointwise
    if pointwise and (pointwise.ufunc or not on_arrays):
        return True
    return isinstance(find_rule(function), Elementwise)
