"""What each operation of typed IR does: declared here once, for every analysis and pass."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Call, Const, Operand, Pack, Value, values_in
from adcompiler.ir.types import Array, Buffered, Scalar, is_complex
from adcompiler.runtime.annotations import signature_of
from adcompiler.runtime.buffer import Buffer
from adcompiler.runtime.declared import DeclaredBuffer
from adcompiler.runtime.mirrors import original_of, shares_rule
from adcompiler.runtime.registry import (
    Composition,
    Constant,
    Elementwise,
    Pullback,
    Rule,
    find_rule,
    is_users_rule,
)
from adcompiler.runtime.speculation import require_apart, require_type
from adcompiler.runtime.support import chain, chain_matmul, same_value

_ARRAY = np.ndarray


def _numpy(names: str) -> set[Any]:
    """NumPy's functions of these names, and the array methods of the same."""
    found = (getattr(home, name, None) for name in names.split() for home in (np, _ARRAY))
    return {function for function in found if callable(function)}


# Views that differ from their operand only in strides, whatever its layout.
RESTRIDES = _numpy("transpose swapaxes moveaxis matrix_transpose flip flipud fliplr expand_dims")
# Views or copies, by the layout, with the elements in the same order.
RESHAPES = _numpy("reshape ravel")
# Functions that always make a new array, whose type follows from their operands' types.
PREDICTABLE = _numpy(
    "zeros ones empty full zeros_like ones_like empty_like full_like eye identity arange linspace"
    " array copy flatten sum mean prod max min amax amin var std any all argmax argmin cumsum"
    " cumprod dot outer trace clip where concatenate stack roll round"
) | {DeclaredBuffer, operator.matmul, np.linalg.inv, np.linalg.det, np.linalg.solve, np.linalg.norm}
PREDICTABLE.add(chain_matmul)
# Functions that read only the shape and type of their first operand.
LIKE = _numpy("zeros_like ones_like empty_like full_like")
# The rest of NumPy's namespace neither writes nor has other effects.
_IMPURE = _numpy(
    "put place putmask copyto fill_diagonal put_along_axis save savez savez_compressed savetxt load"
    " loadtxt genfromtxt fromfile fromregex fromstring frombuffer from_dlpack seterr seterrcall"
    " setbufsize set_printoptions printoptions errstate info show_config show_runtime geterr"
    " get_printoptions shares_memory may_share_memory test"
)
WRITES = (operator.setitem, operator.iadd, operator.isub, Buffer.write, Buffer.add)
CHECKS = (require_type, require_apart)


def allocate(dtype: Any, size: int) -> Buffer:
    """In scalar IR, a flat Buffer with undefined contents."""
    return Buffer.adopt(np.empty(size, dtype))


def initialise(buffer: Buffer, position: int, value: Any) -> None:
    """In scalar IR, the first write to an element, which there is no need to undo."""
    buffer.data[position] = value


def accumulate(buffer: Buffer, position: int, value: Any) -> None:
    """In scalar IR, an addition to an element that nothing has read yet."""
    buffer.data[position] += value


def multiply(buffer: Buffer, left: Any, right: Any, lengths: Any, careful: bool) -> None:
    """In scalar IR, fill a new Buffer with a product of real matrices, row by row.

    A matrix is flat data, an offset and two strides. With `careful`, zero cancels infinity.
    """
    raise NotImplementedError("compiled as a call of BLAS")


def add_product(target: Any, left: Any, right: Any, lengths: Any, careful: bool) -> None:
    """In a scalar pullback, add such a product to a matrix."""
    raise NotImplementedError("compiled as a call of BLAS")


def transposed(matrix: Any) -> Pack:
    data, offset, down, across = matrix.items
    return Pack(tuple, (data, offset, across, down))


FIRST_WRITES = (initialise, accumulate, multiply)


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
    if not isinstance(function, type) and not isinstance(owner, ModuleType | None):
        return False
    if function in _IMPURE or "random" in (getattr(function, "__module__", None) or ""):
        return False
    rule = find_rule(function)
    if rule is not None:
        return not is_users_rule(function) and not (isinstance(rule, Composition) and rule.writes)
    name = getattr(function, "__name__", "")
    return vars(np).get(name) is function or isinstance(function, np.ufunc)


def is_predictable(function: Any) -> bool:
    """Whether the type of a result, and whether it is a view, follow from the operands' types."""
    if function in PREDICTABLE or function in RESTRIDES or isinstance(function, np.ufunc):
        return True
    if isinstance(function, type) and issubclass(function, np.generic):
        return False  # np.float64(a) may return `a` itself
    home = getattr(function, "__module__", None)
    return home in ("_operator", "math", "cmath", "builtins")


def takes(rule: Rule | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a rule covers a call with these arguments."""
    if isinstance(rule, Elementwise):
        return not kwargs and len(args) == len(rule.partials)
    if isinstance(rule, Pullback):
        try:
            signature(rule.function).bind(*args, **kwargs)
        except TypeError:
            return False
    return True


signature = functools.cache(signature_of)


def is_basic_index(index: Operand) -> bool:
    """Whether an index gives a view or an element."""
    parts = index.items if isinstance(index, Pack) and index.kind is tuple else (index,)
    return all(map(_is_basic_part, parts))


def _is_basic_part(part: Operand) -> bool:
    if isinstance(part, Pack):
        return part.kind is slice
    if isinstance(part, Const) and (part.value is None or part.value is Ellipsis):
        return True
    return isinstance(part.type, Scalar) and part.type.dtype.kind in "iu"


def viewed(op: Call) -> Value | None:
    """The array or Buffer in whose memory an operation's result lies, if it is a view."""
    if not op.results or not op.args or not isinstance(op.result.type, (Array, Buffered)):
        return None
    function, base = op.function, op.args[0]
    if not isinstance(base, Value) or not isinstance(base.type, (Array, Buffered)):
        return None
    if function is operator.getitem:
        return base if is_basic_index(op.args[1]) else None
    wraps = function in (getattr, Buffer.view, Buffer.adopt, Buffer.constant)
    return base if wraps or function in RESTRIDES or function in RESHAPES else None


def viewed_in_part(op: Call) -> Value | None:
    """The array of which a result is a view that has no Buffer form: a diagonal or a real part."""
    base = op.args[0] if op.args and op.results else None
    if not isinstance(base, Value) or not isinstance(base.type, Array):
        return None
    is_part = op.function in (np.real, np.imag) and is_complex(base.type)
    return base if is_part or (op.function is np.diag and base.type.ndim == 2) else None


def written(op: Call) -> list[Value]:
    """The arrays or Buffers that an operation writes to."""
    function = op.function
    if isinstance(function, KernelCall):
        positions = function.writes
    else:
        positions = (0,) if function in WRITES or function in FIRST_WRITES else ()
    return [target for i in positions if isinstance(target := op.args[i], Value)]


def is_shape_query(op: Call) -> bool:
    """Whether an operation reads only the shape of its first operand."""
    if op.function is getattr and isinstance(op.args[1], Const):
        return op.args[1].value in ("shape", "size")
    return op.function in (len, np.shape, np.size)


def is_array_pass(op: Call) -> bool:
    """Whether an operation goes over the elements of an array."""
    if op.function in CHECKS or op.function is same_value or is_shape_query(op) or viewed(op):
        return False
    if op.function in (operator.getitem, operator.setitem) and isinstance(op.args[0].type, Array):
        index = op.args[1]
        parts = index.items if isinstance(index, Pack) and index.kind is tuple else (index,)
        return sum(isinstance(part.type, Scalar) for part in parts) < op.args[0].type.ndim
    return any(isinstance(v.type, Array) for v in (*op.results, *values_in(op.args)))


def differentiable_operands(op: Call) -> list[Operand]:
    """The operands from which a derivative flows to the results, or to the memory written."""
    function = op.function
    if function is multiply:
        return list(op.args[1:3])
    if function in WRITES or function in FIRST_WRITES:
        return [op.args[-1]]
    if function is operator.getitem or function is getattr:
        return [op.args[0]]
    if function is same_value:
        return [op.args[-1]]
    rule = find_rule(function)
    if isinstance(rule, Constant) or is_shape_query(op):
        return []
    if function is np.sign and not is_complex(op.result.type):
        return []
    if isinstance(rule, Elementwise) and len(rule.partials) == len(op.args):
        return [arg for arg, partial in zip(op.args, rule.partials, strict=True) if partial]
    return [*op.args, *op.kwargs.values()]


def is_elementwise(function: Any, on_arrays: bool = True) -> bool:
    """Whether a function acts on each element alone. On scalars, Python's own functions do too."""
    if isinstance(function, np.ufunc):
        return function.signature is None
    rule, home = find_rule(function), getattr(function, "__module__", None)
    if function is chain or isinstance(rule, Elementwise):
        return True
    if on_arrays:
        return home == "_operator" and isinstance(rule, Constant)
    return home in ("_operator", "builtins", "math", "cmath") and function is not operator.matmul
