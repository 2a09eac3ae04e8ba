"""The loop IR's arithmetic on real numbers, as LLVM instructions."""

from __future__ import annotations

from collections.abc import Sequence

from adcompiler.backends.llvm.assembly import Assembly, Dtype, type_name
from adcompiler.loops.instructions import Arithmetic, Freedom

_FLAGS = {Freedom.EXACT: "", Freedom.CONTRACT: "contract", Freedom.REORDER: "contract reassoc"}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "copysign": "copysign", "fma": "fma"}
_INTRINSICS |= {name: name for name in ("floor", "ceil", "trunc", "rint")}
_ORDERINGS = ("lt", "le", "gt", "ge", "max", "min")


def arithmetic(
    out: Assembly, instruction: Arithmetic, dtype: Dtype, result: Dtype, args: Sequence[str]
) -> str:
    """`dtype` is that of the operands."""
    name, kind = instruction.name, type_name(dtype)
    if name == "cast":
        made = cast(out, args[0], dtype, result)
    elif dtype.kind == "f":
        made = _on_floats(out, instruction, kind, args)
    else:
        made = _on_integers(out, name, kind, "s" if dtype.kind == "i" else "u", *args)
    if all(map(out.is_constant, args)):
        out.constants.add(made)
    return made


def cast(out: Assembly, value: str, source: Dtype, target: Dtype) -> str:
    own, wanted = type_name(source), type_name(target)
    if own == wanted:
        return value
    if target.kind == "b":
        test = f"fcmp une {own} {value}, 0.0" if source.kind == "f" else f"icmp ne {own} {value}, 0"
        return out.let(test)
    grows = source.kind == "b" or source.itemsize < target.itemsize
    if target.kind == "f":
        how = {"f": "fpext" if grows else "fptrunc", "i": "sitofp"}.get(source.kind, "uitofp")
    elif source.kind == "f":
        whole = out.let(f"fpto{'s' if target.kind == 'i' else 'u'}i {own} {value} to {wanted}")
        return out.let(f"freeze {wanted} {whole}")
    else:
        how = "trunc" if not grows else "sext" if source.kind == "i" else "zext"
    return out.let(f"{how} {own} {value} to {wanted}")


def _on_floats(out: Assembly, instruction: Arithmetic, kind: str, args: Sequence[str]) -> str:
    name = instruction.name
    if name in _ORDERINGS:
        # LLVM 22 takes `max(c, max(x, c))` for `max(x, c)` if it can see that `c` is a constant.
        # That is wrong where `x` is NaN or -0.0.
        args = [
            out.intrinsic("arithmetic.fence", kind, x) if out.is_constant(x) else x for x in args
        ]
    operands = f"{kind} {', '.join(args)}"
    if name in ("add", "sub", "mul", "div", "neg"):
        return out.let(f"f{name} {_FLAGS[instruction.freedom]} {operands}")
    if name in _INTRINSICS:
        return out.intrinsic(_INTRINSICS[name], kind, *args)
    if name not in ("max", "min"):
        return out.let(f"fcmp {'une' if name == 'ne' else 'o' + name} {operands}")
    if instruction.freedom is Freedom.REORDER:
        return out.intrinsic(f"{name}imum", kind, *args)
    a, b = args
    wins = out.let(f"fcmp {'ogt' if name == 'max' else 'olt'} {operands}")
    chosen = out.let(f"select i1 {wins}, {kind} {a}, {kind} {b}")
    return out.let(f"select i1 {out.let(f'fcmp uno {kind} {a}, {a}')}, {kind} {a}, {kind} {chosen}")


def _on_integers(out: Assembly, name: str, kind: str, sign: str, a: str, b: str = "") -> str:
    def select(condition: str, x: str, y: str) -> str:
        return out.let(f"select i1 {out.let(condition)}, {kind} {x}, {kind} {y}")

    match name:
        case "add" | "sub" | "mul" | "and" | "or" | "xor":
            return out.let(f"{name} {kind} {a}, {b}")
        case "neg":
            return out.let(f"sub {kind} 0, {a}")
        case "not":
            return out.let(f"xor {kind} {a}, -1")
        case "abs":
            return select(f"icmp slt {kind} {a}, 0", out.let(f"sub {kind} 0, {a}"), a)
        case "max" | "min":
            return out.intrinsic(sign + name, kind, a, b)
        case "wrap":
            return select(f"icmp slt {kind} {a}, 0", out.let(f"add {kind} {a}, {b}"), a)
        case "floordiv" | "mod":
            return _divided(out, kind, sign, a, b)[name == "mod"]
    test = {"within": "ult", "eq": "eq", "ne": "ne"}.get(name, sign + name)
    return out.let(f"icmp {test} {kind} {a}, {b}")


def _divided(out: Assembly, kind: str, sign: str, a: str, b: str) -> tuple[str, str]:
    """Python's quotient and remainder. The processor would trap at a divisor of 0 or -1."""

    def do(name: str, x: str, y: str) -> str:
        return out.let(f"{name} {kind} {x}, {y}")

    def select(condition: str, x: str, y: str) -> str:
        return out.let(f"select i1 {condition}, {kind} {x}, {kind} {y}")

    is_opposite = do("icmp eq", b, "-1") if sign == "s" else "false"
    divisor = select(out.let(f"or i1 {do('icmp eq', b, '0')}, {is_opposite}"), "1", b)
    quotient, rest = do(f"{sign}div", a, divisor), do(f"{sign}rem", a, divisor)
    if sign == "u":
        return quotient, rest
    differ = do("icmp slt", do("xor", rest, b), "0")
    is_over = out.let(f"and i1 {do('icmp ne', rest, '0')}, {differ}")
    quotient = select(is_over, do("sub", quotient, "1"), quotient)
    return select(is_opposite, do("sub", "0", a), quotient), select(
        is_over, do("add", rest, b), rest
    )
