"""Runs a small part of CUDA C for all threads at once, with NumPy, and with C's conversions.

A variable is a flat array with an element for each thread, or a scalar that they share. There are
declarations, `=` and `+=`, `if` without `else`, `for` with a count that all threads share, and
functions that are templates on one type.
"""

import functools
import re
from typing import NamedTuple

import numpy as np

TYPES = {
    "bool": "?", "signed char": "i1", "unsigned char": "u1", "short": "i2", "int": "i4",
    "unsigned int": "u4", "long long": "i8", "float": "f4", "double": "f8",
    "complex<float>": "c8", "complex<double>": "c16", "T": None,
}  # fmt: skip
TOKEN = re.compile(
    "|".join(rf"{name}(?!\w)" for name in TYPES)
    + r"|\d+\.?\d*(?:e[-+]?\d+)?[fu]?|\w+|&&|\|\||[-+<>=!]=|\S"
)
LEVELS = ["||", "&&", "|", "^", "&", "== !=", "< <= > >=", "+ -", "* / %"]
PRECEDENCE = {sign: k for k, level in enumerate(LEVELS) for sign in level.split()}
OPERATORS = {
    "|": np.bitwise_or, "^": np.bitwise_xor, "&": np.bitwise_and, "==": np.equal,
    "!=": np.not_equal, "<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal,
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "%": np.fmod,
}  # fmt: skip
AS_NUMPYS = (
    "exp expm1 log log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh floor ceil trunc rint "
    "fabs hypot copysign fmax fmin isnan isinf isfinite signbit asin acos atan asinh acosh atanh "
    "atan2 fmod"
)
REAL = {
    **{name: getattr(np, name) for name in AS_NUMPYS.split()},
    "max": np.fmax, "min": np.fmin,
    # NumPy takes a square root for a scalar exponent of a half, which differs at -inf.
    "pow": lambda a, b: np.power(*map(np.array, np.broadcast_arrays(a, b, [0])[:2])),
}  # fmt: skip
COMPLEX = {"exp": np.exp, "conj": np.conj, "abs": np.abs, "real": np.real, "imag": np.imag}
SPECIAL = {"erf": "erf", "erfc": "erfc", "normcdf": "ndtr"}


class CompileException(Exception):
    pass


class Raw(NamedTuple):
    elements: np.ndarray


def run(preamble, operation, variables, constant):
    functions, statements = _parsed(preamble, operation)
    with np.errstate(all="ignore"):
        Threads(variables, constant, functions).block(statements)


@functools.cache
def _parsed(preamble, operation):
    head, body = Parser(preamble), Parser(operation + ";")
    functions, statements = {}, []
    while head.peek():
        functions.update([head.function()])
    while body.peek():
        statements.append(body.statement())
    return functions, statements


class Parser:
    def __init__(self, text):
        self.tokens = [None, None, *reversed(TOKEN.findall(text))]

    def peek(self, ahead=0):
        return self.tokens[-1 - ahead]

    def take(self, *expected):
        for wanted in expected or [self.peek()]:
            if wanted is None or self.tokens.pop() != wanted:
                raise CompileException(f"expected {wanted!r} before {self.peek()!r}")
        return wanted

    def took(self, token):
        return self.peek() == token and self.take()

    def closed(self, node, token):
        self.take(token)
        return node

    def listed(self, item):
        self.take("(")
        items = [item()]
        while self.took(","):
            items.append(item())
        return self.closed(items, ")")

    def function(self):
        self.take("template", "<", "typename", "T", ">", "__device__", "T")
        name = self.take()
        return name, (self.listed(lambda: self.take("T") and self.take()), self.block())

    def block(self):
        self.take("{")
        statements = []
        while not self.took("}"):
            statements.append(self.statement())
        return statements

    def statement(self):
        if self.took(";"):
            return ("block", [])
        if self.took("if"):
            return "branch", *self.listed(self.expression), self.block()
        if self.took("for"):
            self.take("(")
            start, test = self.statement(), self.closed(self.expression(), ";")
            return "loop", start, test, self.closed(self.assignment(), ")"), self.block()
        if self.took("return"):
            return self.closed(("declare", "T", "return", self.expression()), ";")
        return self.closed(self.assignment(), ";")

    def assignment(self):
        if self.peek() in TYPES:
            return "declare", self.take(), self.closed(self.take(), "="), self.expression()
        name = self.take()
        if self.took("+="):
            return "assign", name, ("binary", "+", ("variable", name), self.expression())
        return "assign", self.closed(name, "="), self.expression()

    def expression(self):
        node = self.binary(0)
        if self.took("?"):
            return "choice", node, self.closed(self.expression(), ":"), self.expression()
        return node

    def binary(self, lowest):
        node = self.unary()
        while PRECEDENCE.get(self.peek(), -1) >= lowest:
            sign = self.take()
            node = "binary", sign, node, self.binary(PRECEDENCE[sign] + 1)
        return node

    def unary(self):
        token = self.take()
        if token in "-!~":
            return "unary", token, self.unary()
        if token == "(" and self.peek() in TYPES:
            return "cast", self.closed(self.take(), ")"), self.unary()
        if token == "(":
            return self.closed(self.expression(), ")")
        if token[0].isdigit() or token in ("true", "false"):
            return "number", _number(token)
        if self.peek() == "(":
            return "call", token, self.listed(self.expression)
        if self.took("["):
            return "element", token, self.closed(self.expression(), "]")
        return "variable", token


def _number(token):
    if token in ("true", "false"):
        return np.bool_(token == "true")
    if token.rstrip("u").isdigit():
        return (np.uint32 if token[-1] == "u" else np.int32)(token.rstrip("u"))
    return (np.float32 if token[-1] == "f" else np.float64)(token.rstrip("f"))


def _converted(value, dtype):
    if value.dtype.kind == "c" and np.dtype(dtype).kind != "c":
        raise CompileException(f"no conversion from {value.dtype} to {np.dtype(dtype)}")
    return value.astype(dtype, copy=False)


def _common(*values):
    """C's usual arithmetic conversions. A complex number meets only its own type."""
    dtypes = {value.dtype for value in values}
    if len(dtypes) > 1 and any(dtype.kind == "c" for dtype in dtypes):
        raise CompileException(f"no operator takes {dtypes}")
    ranked = ("c16", "c8", "f8", "f4", "i8", "u4")
    dtype = next((name for name in ranked if np.dtype(name) in dtypes), "i4")
    return [value.astype(dtype, copy=False) for value in values]


class Threads:
    """Each method runs the nodes of its name."""

    def __init__(self, variables, constant, functions, template=None):
        self.variables, self.constant, self.functions = variables, constant, functions
        self.template = template

    def do(self, node):
        return getattr(self, node[0])(*node[1:])

    def block(self, statements):
        for statement in statements:
            self.do(statement)

    def scope(self, statements):
        outer = set(self.variables)
        self.block(statements)
        for name in set(self.variables) - outer:
            del self.variables[name]

    def declare(self, kind, name, node):
        if name in self.variables:
            raise CompileException(f"{name} has already been declared")
        self.variables[name] = self.cast(kind, node)

    def assign(self, name, node):
        if name in self.constant:
            raise CompileException(f"{name} is const")
        self.variables[name] = _converted(self.do(node), self.variable(name).dtype)

    def branch(self, test, body):
        size = self.variables["i"].size
        chosen = np.broadcast_to(self.cast("bool", test), size)
        if not chosen.any():
            return
        before = {
            name: x[chosen] if isinstance(x, np.ndarray) and x.size == size and x.ndim else x
            for name, x in self.variables.items()
        }
        inner = Threads(dict(before), self.constant, self.functions, self.template)
        inner.scope(body)
        for name, value in inner.variables.items():
            if value is not before[name]:
                self.variables[name] = np.broadcast_to(self.variables[name], size).copy()
                self.variables[name][chosen] = value

    def loop(self, start, test, advance, body):
        self.do(start)
        while self.do(test):
            self.scope([*body, advance])
        del self.variables[start[2]]

    def number(self, value):
        return value

    def variable(self, name):
        if name not in self.variables:
            raise CompileException(f"identifier {name!r} is undefined")
        return self.variables[name]

    def element(self, name, index):
        elements, places = self.variable(name).elements, self.do(index)
        if np.any((places < 0) | (places >= elements.size)):
            raise RuntimeError(f"undefined on a GPU: {name} is read out of bounds")
        return elements[places]

    def cast(self, kind, node):
        return _converted(self.do(node), TYPES[kind] or self.template)

    def unary(self, sign, node):
        if sign == "!":
            return ~self.cast("bool", node)
        return (np.negative if sign == "-" else np.invert)(*_common(self.do(node)))

    def binary(self, sign, left, right):
        if sign in ("&&", "||"):
            return OPERATORS[sign[0]](self.cast("bool", left), self.cast("bool", right))
        a, b = _common(self.do(left), self.do(right))
        if sign == "/" and a.dtype.kind in "iu":
            return (a - np.fmod(a, b)) // b
        return OPERATORS[sign](a, b)

    def choice(self, test, left, right):
        return np.where(self.cast("bool", test), *_common(self.do(left), self.do(right)))

    def call(self, name, nodes):
        args = [self.do(node) for node in nodes]
        dtype, *others = {arg.dtype for arg in args}
        if name in self.functions and not others:
            parameters, body = self.functions[name]
            inner = Threads(dict(zip(parameters, args, strict=True)), (), self.functions, dtype)
            inner.block(body)
            return inner.variables["return"]
        if name.startswith("complex<") and not others and dtype == np.finfo(TYPES[name]).dtype:
            z = np.empty(np.broadcast(*args).shape, TYPES[name])
            z.real, z.imag = args
            return z
        if name in SPECIAL and dtype.kind == "f":
            import scipy.special

            return getattr(scipy.special, SPECIAL[name])(*args)
        known = {"f": REAL, "c": COMPLEX}.get(dtype.kind, {})
        if others or name not in known:
            raise CompileException(f"no function {name} takes {[arg.dtype for arg in args]}")
        return known[name](*args)
