"""Each operation that a fused kernel can hold, with operands at which formulas tend to differ."""

import functools
import itertools
import operator

import numpy as np
import scipy.special
from library import IS_REAL, cupy, cupyx

from adcompiler.backends.cuda import c_source
from adcompiler.backends.cuda.chains import Chain
from adcompiler.ir.nodes import Call, Const, Origin, Value
from adcompiler.ir.types import type_of
from adcompiler.locations import Location
from adcompiler.runtime.device import is_device, to_device
from adcompiler.runtime.device_kernels import Kernel
from adcompiler.runtime.device_launches import C_TYPES
from adcompiler.runtime.registry import load_rules
from adcompiler.runtime.support import chain

GROUPS = [*(dtype.name for dtype in C_TYPES), "mixed", "numbers"]
NUMBERS = {
    "f": [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -0.3, 2.0, -2.5, 3.0, 17.25],
    "c": [0, 1, -2.5, 1j, 0.3 - 2j, -1.5 + 0.25j],
    "i": [0, 1, -1, 2, -3, 100, -128, 127],
    "u": [0, 1, 2, 3, 100, 255],
    "b": [False, True],
}
UFUNCS = {
    "biufc": "add multiply equal not_equal absolute",
    "biuf": "maximum minimum less less_equal greater greater_equal",
    "biu": "bitwise_and bitwise_or bitwise_xor invert",
    "iufc": "subtract negative positive conjugate square",
    "iuf": "sign",
    "b": "logical_and logical_or logical_xor logical_not",
    "fc": "divide exp",
    "f": """reciprocal power float_power logaddexp log exp2 expm1 log2 log10 log1p sqrt cbrt
        sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh arctan2
        floor ceil trunc rint fabs hypot copysign fmax fmin fmod erf erfc expit ndtr
        isnan isinf isfinite signbit""",
}
OPERATORS = "add sub mul truediv pow and_ or_ xor eq ne lt le gt ge".split()  # noqa: SIM905
AT = Origin(Location("program.py", "f", 1), 1, "")


def column(dtype):
    return cupy.asarray(np.array(NUMBERS[np.dtype(dtype).kind], dtype)[:, None])


def row(dtype):
    return cupy.asarray(np.array(NUMBERS[np.dtype(dtype).kind], dtype))


def of_one_dtype(dtype):
    a, b = column(dtype), row(dtype)
    for names in (names for kinds, names in UFUNCS.items() if a.dtype.kind in kinds):
        for name in names.split():
            function = getattr(np, name, None) or getattr(scipy.special, name)
            yield function, (a, b)[: function.nin]
    yield np.where, (column(bool)[:, None], a, b)
    if a.dtype.kind in "fc":
        yield chain, (a, b)


def of_mixed_dtypes():
    pairs = ["f4 f8", "f4 i8", "f4 i1", "? f4", "u1 i1", "u4 i4", "? i4", "c8 f8", "c16 i8", "c8 ?"]
    for left, right in map(str.split, pairs):
        for function in (operator.add, operator.truediv, operator.eq):
            yield function, (column(left), row(right))
        yield np.where, (column("f8")[:, None], column(left), row(right))
    for name in OPERATORS:
        kinds = ("?", "i4") if name in ("and_", "or_", "xor") else ("i4", "f4")
        yield getattr(operator, name), (column(kinds[0]), row(kinds[1]))
    for function in (operator.neg, operator.pos, operator.abs, abs, operator.invert, np.exp):
        yield function, (row("i4"),)
    yield np.logical_and, (column("f4"), row("i8"))
    yield np.logical_not, (row("f8"),)


def with_numbers():
    """A number is a literal if it is a Const, and otherwise an argument."""
    single, double = row("f4"), row("f8")
    for given in (Const, lambda number: number):
        for number in (0.1, -3, True, 1e-30, np.inf, np.nan, np.float64(0.1), np.int8(3), 2**40):
            yield operator.sub, (given(number), single)
        for number in (0.1, -0.0, 1e22, np.float32(0.1), 2 - 1j):
            yield operator.mul, (double, given(number))
        for x, exponent in itertools.product((single, double), (2, 2.0, -1.0, 3, -1, 1.5)):
            yield operator.pow, (x, given(exponent))
        # The stand-in's power is NumPy's, which at -inf depends on its version.
        yield operator.pow, (double if IS_REAL else abs(double), given(0.5))
        yield operator.pow, (given(2.5), single)
        yield operator.pow, (row("i8"), given(-1.0))
        yield operator.eq, (single, given(-0.3))
        yield operator.lt, (row("i1"), given(300))
        yield operator.gt, (row("u4"), given(-1))
        yield operator.add, (row("u4"), given(7))
        yield operator.mul, (row("i8"), given(2**40))
        yield operator.and_, (row(bool), given(True))
        yield np.maximum, (single, given(0))
        yield np.where, (row(bool), given(0.5), given(2))
        yield chain, (given(0.0), single)
        yield to_device, (given(np.float32(0.1)),)
    yield operator.pow, (row("i4"), Const(2))


def calls(group):
    makers = {"mixed": of_mixed_dtypes, "numbers": with_numbers}
    return list(makers.get(group, functools.partial(of_one_dtype, group))())


def plain(function, operands):
    """What CuPy's own functions give."""
    args = [x.value if isinstance(x, Const) else x for x in operands]
    if function is chain:
        product = args[0] * args[1]
        return cupy.where((product != product) & ((args[0] == 0) | (args[1] == 0)), 0, product)
    if isinstance(function, np.ufunc) or function is np.where:
        home = cupy if hasattr(np, function.__name__) else cupyx.scipy.special
        function = getattr(home, function.__name__)
    return function(*args)


def compared(group):
    """Each call of a group, with its plain result and that of a kernel which holds many calls."""
    found = calls(group)
    load_rules()
    for start in range(0, len(found), 24):
        some, steps, held = found[start : start + 24], [], {}
        expected = list(itertools.starmap(plain, some))
        for (function, operands), result in zip(some, expected, strict=True):
            args = [x if isinstance(x, Const) else Value(type_of(x)) for x in operands]
            held |= {arg: getattr(x, "value", x) for arg, x in zip(args, operands, strict=True)}
            steps.append(Call([Value(type_of(result))], Const(function), tuple(args), {}, AT))
            assert c_source.covers(steps[-1]), described(function, operands)
        call = c_source.kernel_call(Chain(steps, [step.result for step in steps]))
        text = call.function
        kernel = Kernel("many", text.parameters, "\n".join(text.statements), text.results)
        results = kernel(*(getattr(arg, "value", held.get(arg)) for arg in call.args))
        names = itertools.starmap(described, some)
        yield from zip(names, expected, results if len(some) > 1 else [results], strict=True)


def described(function, operands):
    return f"{function.__name__}{[x.dtype.name if is_device(x) else x for x in operands]}"
