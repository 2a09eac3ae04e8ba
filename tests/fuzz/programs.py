"""Writes random programs. All choices come from `pick(n)`, so Hypothesis can shrink them.

A program is `f(x, M, s, w, idx, n, env)`, is differentiated in its first three arguments, and
returns `(value, aux)`. Its arrays have three shapes, so any two of a shape can be combined: L, of
length 2m; H, of length m; and G, of 2 by m. Choice 0 is always the simplest.

The grammar is a set of templates, in which `<name>` is filled in turn. An upper-case shape is any
expression, and a lower-case one is a place: a variable, or a view of one at any depth.
"""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

HEADER = """\
import copy
import math
from collections import defaultdict, deque

import numpy as np
from fuzz.library import BONDS, LINKS, Bead, Box, Pair, damp, first_above, larger, power, shift
from fuzz.library import squares

m = {m}
K = np.cos(np.arange(2.0 * m))


def f(x, M, s, w, idx, n, env):
"""

# Each is defined at the start if the program mentions it, and then counts towards the value.
VARIABLES = {
    "a": (["x * 0.9", "np.zeros(2 * m)", "np.sin(x)", "x.copy()", "x", "w + 0.0"], "a @ K"),
    "b": (["np.ones(2 * m)", "w * s", "np.exp(-x * x)", "x[::-1]", "-w"], "np.sum(b * b * K)"),
    "u": (["M[0] * s", "np.zeros(m)", "x[:m]", "M.sum(axis=0)"], "np.sum(u * K[:m])"),
    "P": (["M * 0.7", "np.zeros((2, m))", "np.tanh(M)", "M"], "np.sum(P[0] * np.sin(P[1]))"),
    "t": (["0.3", "s * 0.5", "0", "x[1]"], "t"),
    "r": (["s", "0.0", "1", "M[1, 0]"], "0.7 * r"),
    "k": (["0", "1", "n % m"], None),
    "mask": (["w > 0", "x > 0.1", "idx % 2 == 0"], None),
    "box": (["Box(x * w, s)", "Box(np.ones(2 * m), 0.4)"], "box.energy"),
    "d": (["{'v': x + w, 's': s}"], "d['v'] @ K * d['s']"),
    "both": (["[x * s, np.cos(x)]", "[np.zeros(2 * m), w]"], "both[0] @ both[1]"),
}
NAMES = {
    "Lname": ["a", "b", "a", "b", "x", "w"],
    "Hname": ["u"],
    "Gname": ["P", "M"],
    "Sname": ["t", "r", "s"],
}
HELD = {
    "Lname": ["box.v", "d['v']", "both[0]", "both[1]", "env.v"],
    "Sname": ["box.s", "d['s']", "env.s"],
}

# The first two alternatives of each name do not recurse for long.
GRAMMAR = {
    "c": "0.5 ; 2.0 ; -0.7 ; 1.0 ; 1.3 ; 2 ; -1",
    "j": "0 ; 1 ; -1 ; 2 ; k % m ; <i> % m ; <i> % m ; <i> % m ; (<i> + 1) % m ; idx[<i> % m] % m",
    "e": "0 ; 1 ; <i> % 2",
    "l": """<Lname> ; <Lname> ; <Lname> ; <Lname> ; <Lname> ; <Lname> ; <l>[::-1] ; <l>[:]
        <g>.reshape(-1) ; np.flip(<l>) ; larger(<l>, <l>) ; np.asarray(<l>)""",
    "h": """<Hname> ; <Lname>[:m] ; <Hname> ; <l>[m:] ; <l>[1 : m + 1] ; <l>[::2] ; <l>[1::2]
        <h>[::-1] ; <g>[<e>] ; <g>.T[:, <e>] ; <l>[k % m : k % m + m]""",
    "g": """<Gname> ; <Gname> ; <Gname> ; <l>.reshape(2, m) ; <l>.reshape(m, 2).T ; <g>[::-1]
        <g>[:, ::-1] ; np.swapaxes(<g>.T, 0, 1)""",
    "element": "<Lname>[<j>] ; <Hname>[<j>] ; <l>[<j>] ; <h>[<j>] ; <g>[<e>, <j>] ; <g>[<e>][<j>]",
    "S": """<Sname> ; <element> ; <element> ; <Sname> ; <c> ; <S> * <S> ; <element> * <Sname>
        (<S> + <S>) ; (<S> - <S>) ; np.sin(<S>) ; math.tanh(<S>) ; math.cos(<S> * <S>) ; abs(<S>)
        <S> / (2 + <element> ** 2) ; np.mean(<L>) ; np.tanh(np.sum(<H>)) ; np.sin(<h> @ (<H>))
        max(<S>, <S>) ; min(<S>, 0) ; (<S> if <test> else <S>) ; float(<S>) ; <l>.max()
        first_above(<h>, <S>) ; np.tanh(sum(squares(<h>))) ; 0.1 * <i> ; power(<S>, 2)
        np.sin(sum(p * q for p, q in zip(<h>, <h>))) ; Pair(<S>, <S>).right ; -<element>
        np.std(<h> + K[:m]) ; np.prod(np.cos(<h>)) ; np.trace(<g>) ; abs((<S> + 2j) * <S> + 1j)
        np.linalg.det(<g>[:, :2]) ; (<Sname>, <element>)[<e>] ; np.min(<G>, axis=1)[<e>]
        np.linalg.norm(<h> + 3) ; np.mean(np.sin(<l>[mask]).sum() + <l>[:2])""",
    "L": """<l> ; <l> * <Sname> ; <l> * <l> ; (<L> + <L>) ; (<L> - <S>) ; np.sin(<L>) ; -<l>
        np.tanh(<L> * <L>) ; <c> * <l> ; np.exp(-<l> ** 2) ; <l>[idx] ; np.where(mask, <L>, <L>)
        np.where(<l> > 0.2, <L>, <S>) ; np.concatenate((<H>, <H>)) ; np.roll(<l>, 1) ; <l>.copy()
        0.2 * np.cumsum(<l>) ; (<G>).flatten() ; np.maximum(<L>, <L>) ; 1 / (2 + <l> ** 2)
        np.sort(<l>) ; np.full(2 * m, 0.5 * <S>) ; np.zeros_like(<l>) ; <l> * mask""",
    "H": """<h> ; <h> * <Sname> ; <h> * <h> ; (<H> + <H>) ; (<H> - <H>) ; np.cos(<H>) ; -<h>
        <l>[idx[:m]] ; <g>.mean(axis=0) ; <l>[:2] @ <g> ; np.abs(<H>) ; np.clip(<H>, -0.45, 0.85)
        np.take(<l>, idx[m:]) ; <g>[<e>, idx[:m] % m] ; np.max(<g>, axis=0)
        np.pad(<h>[1:], (0, 1))
        np.linalg.solve(np.sin(<g>[:, :2]) + 3 * np.eye(2), <g>)[0] ; np.cumprod(np.cos(<h>))
        <c> * <h> ; np.sqrt(1 + <h> ** 2) ; np.diff(<l>)[:m]""",
    "G": """<g> ; <g> * <h> ; np.sin(<G>) ; (<G> + <H>) ; np.outer(<l>[:2], <H>) ; <g> * <g>
        np.stack([<H>, <H>]) ; <l>[:2, None] * <h> ; np.array([<H>, <H>]) ; <g>[[1, 1]]
        <g>[:, idx[:m] % m] ; <g> - <g>.mean(axis=1, keepdims=True) ; np.tanh(<g> @ <g>.T) @ <g>""",
    "test": """<Sname> > 0.21 ; <element> < 0.33 ; <i> % 2 == 0 ; <i> % 3 == 1 ; <i> > 4 ; n > 3
        mask[<j>] ; <S> > <element> + 0.01 ; <test> and <test> ; (<test> or <test>) ; not <test>
        np.any(<h> > 0.9)""",
    "op": "= ; = ; += ; -= ; *=",
    "update": "+= ; -= ; *=",
    "write": """<element> <op> <S> ; <element> <op> <S> ; <element> = np.sin(<S> * <element>)
        <l>[:] <op> <L> ; <h>[...] <op> <H> ; <h>[:] = <S> ; <g>[:] <op> <H> ; <g>[...] <op> <G>
        <Lname> <update> <L> ; <Hname> <update> <H> ; <Gname> <update> <S>
        <l>[1:] <op> <l>[:-1] ; <l>[:-1] <op> <l>[1:] ; <l>[idx] <op> <L> ; <l>[[0, 2, 0]] <op> <S>
        <l>[mask] <op> <S> ; <l>[mask] <op> <l>[mask] ; <g>[:, <j>] <op> <S>
        <g>[idx[:m] % 2, idx[m:] % m] <op> <H> ; <element>, <element> = <S>, <S>
        np.multiply(<L>, <L>, out=<l>) ; np.sin(<H>, <h>) ; damp(<h>) ; damp(<l>, <S>)
        <g>[:, idx[:2] % m] <op> <S> ; <g>[<g> < -0.3] <op> <S> ; <h>[...] = <h>
        <g>[0], <g>[1] = <g>
        shift(<h>, <h>) ; <l>[<l> > 0.6] = <c> ; <Hname> /= 2 + <h> ** 2""",
    "bind": """<Sname> = <S> ; <Sname> <update> <S> ; <Sname> += <S> ; <Lname> = <L> ; <Lname> = <l>
        <Hname> = <H> ; <Hname> = <h> ; <Gname> = <G> ; <Gname> = <g> ; a, b = b, a ; t, r = r, t
        <Lname>, <Lname> = <l>, <L> ; <Lname> = damp(<L>)""",
    "constant": """k += 1 ; k = idx[<j>] ; idx[<j>] = <i> % m ; idx[:] = idx[::-1] ; w[<j>] = <c>
        mask[<j>] = <test> ; mask[:] = <l> > 0.15 ; mask = ~mask ; w *= 0.9 ; w[:] = K
        k = np.argmax(<h> + 0.01 * K[:m]) ; idx[:] = idx[idx]""",
    "objects": """box.push(<S>) ; env.push(<S>) ; box = Box(<l>, <S>) ; both = both[::-1]
        both[<e>][<j>] <op> <S> ; t = sum([<S> * q for q in (t, r)]) ; d = dict(d, s=<S>)
        t += box.energy ; d.update({'v': <L>})""",
    "rare": """np.add.at(<l>, idx, <L>) ; np.copyto(<h>, <H>) ; <h>.fill(<S>) ; <l>.sort()
        <Hname>[<i>] = <S> ; t += 1 / (<i> - 7) ; assert <element> < 1.4 ; np.put(<l>, idx[:2], <S>)
        np.squeeze(<g>[:1])[<j>] = <S> ; np.split(<l>, 2)[<e>][:] = <H>""",
    "dynamic": """env.log.append(<S>) ; t = sorted([<S>, <S>, 0.123])[1] ; env.log.append(<h> * 1)
        r += sum(map(math.sin, <h>)) ; <l>.flat[1] = <S> ; env.log.insert(0, <S>)
        t += len(frozenset([n, 2])) ; env.log.insert(0, <h> * 1) ; r += <l>.flat[0]""",
    "observe": """t = np.sin(t + <l> @ <l>) ; r = 0.5 * r + <element> * <element> + 0.1
        t = math.cos(t + np.sum(<h> * <h>)) ; r = np.sin(r + <l>[idx] @ <l>)
        u = np.sin(u + <h> * <h>)""",
    "feed": "<element> = np.sin(t + r) ; <h>[:] = np.cos(u * t + r) ; <l>[:] += 0.1 * np.sin(t)",
    "count": "n ; n ; n ; 2 ; 9 ; 1, n ; n, 0, -1 ; 0, 2 * n, 2 ; m ; <i> % 3 ; len(x)",
    "aux": "() ; (<l>,) ; (<Sname>, <h>) ; (<l>, <g>) ; (<L>, k) ; [<h>, <h>] ; (<Sname>, <Sname>)",
}
_DEEPEST_EXPRESSION, _DEEPEST_BLOCK = 3, 3


class Dialect(NamedTuple):
    """One of the `last_terms` ends the sum that is returned."""

    variables: dict
    grammar: dict
    last_terms: list


def alternatives(templates):
    return {name: re.split(r" ; |\n +", text) for name, text in templates.items()}


SMOOTH = Dialect(
    VARIABLES, alternatives(GRAMMAR), ["x @ w", "s", "np.sum(M * M[::-1])", "np.sum(np.sin(x) * K)"]
)


@dataclass(frozen=True)
class Program:
    """`body` is the lines of `f`. `seed` decides its arguments."""

    body: tuple[str, ...]
    m: int
    seed: int

    @property
    def is_single(self):
        """Whether the matrix is in single precision, so that the program mixes two."""
        return self.seed % 13 == 12

    @property
    def has_handler(self):
        return any("try:" in line for line in self.body)

    def __str__(self):
        return HEADER.format(m=self.m) + "".join(f"    {line}\n" for line in self.body)

    def shorter(self):
        """The programs that lack one of its statements, a block's header, or one term."""
        for body in _cut(self.body):
            # A `while` loop without the step of its counter would never end.
            loops = [i for i, line in enumerate(body) if line.lstrip().startswith("while")]
            if all(body[i + 1].endswith(f"{body[i].split()[1]} += 1") for i in loops):
                yield replace(self, body=body)


def _cut(body):
    depths = [len(line) - len(line.lstrip()) for line in body]
    for i in reversed(range(len(body) - 1)):
        end = next(j for j in range(i + 1, len(body)) if depths[j] <= depths[i])
        yield body[:i] + body[end:]
        if end > i + 1:
            yield (*body[:i], *(line[4:] for line in body[i + 1 : end]), *body[end:])
    head, plus, tail = body[-1].partition(" + ")
    if plus and head.count("(") == head.count(")"):
        yield (*body[:-1], f"return {tail}")


def generate(pick, dialect=SMOOTH):
    """`pick(n)` gives an integer from 0 to n - 1."""
    return _Writer(pick, dialect).program()


def _mentioned(names, lines):
    return [name for name in names if re.search(rf"(?<![.'])\b{name}\b", "\n".join(lines))]


def _indented(lines):
    return [f"    {line}" for line in lines]


class _Writer:
    def __init__(self, pick, dialect):
        self.variables, self.grammar, self.last_terms = dialect
        self.pick, self.counters, self.temporaries, self.depth = pick, [], [], 0
        self.has_objects, self.is_dynamic = pick(3) == 2, pick(3) == 2
        self.has_closure = self.in_closure = False
        self.latest = {}

    def choose(self, options):
        return options[self.pick(len(options))]

    def fill(self, template, depth=0):
        return re.sub(r"<(\w+)>", lambda match: self.expand(match[1], depth), template)

    def expand(self, name, depth):
        if name == "i":
            return self.choose(self.counters or ["n", "k"])
        recent = [variable for kind, variable in self.temporaries if kind == name]
        if recent and self.pick(2):
            return self.choose(recent[::-1])
        if name in NAMES:
            held = self.has_objects and name in HELD and self.pick(3) == 2
            # Faults need the same memory to be used several times.
            if held or name not in self.latest or self.pick(2):
                self.latest[name] = self.choose((HELD if held else NAMES)[name])
            return self.latest[name]
        options = self.grammar[name]
        simple = depth >= _DEEPEST_EXPRESSION or (depth > 1 and name[0].isupper() and self.pick(2))
        return self.fill(self.choose(options[:2] if simple else options), depth + 1)

    def program(self):
        lines = self.closure() if self.pick(6) == 5 else []
        statements = [self.statement() for _ in range(1 + self.pick(4))]
        if self.is_dynamic or self.pick(2):
            statements.insert(self.pick(len(statements) + 1), self.loop())
        if self.is_dynamic:
            statements.insert(self.pick(len(statements) + 1), self.dynamic())
        lines += [line for statement in statements for line in statement]
        aux = self.fill("<aux>")
        used = _mentioned(self.variables, [*lines, aux])
        start = [f"{name} = {self.choose(self.variables[name][0])}" for name in used]
        terms = [
            self.variables[name][1] for name in used if self.variables[name][1] and self.pick(5) < 4
        ]
        terms += [self.choose(self.last_terms)]
        body = (*start, *lines, f"return {' + '.join(terms)}, {aux}")
        return Program(body, self.choose([3, 3, 10]), self.pick(1000))

    def closure(self):
        self.in_closure, self.depth = True, 1
        body = [*self.block(), self.fill("return y * <S>")]
        self.has_closure, self.in_closure, self.depth = True, False, 0
        shared = _mentioned([*self.variables, "x", "M", "s", "w"], body)
        declared = [f"nonlocal {', '.join(shared)}"] * bool(shared)
        return ["def inner(y):", *_indented(declared + body), self.fill("t += inner(<S>)")]

    def block(self):
        self.depth, known = self.depth + 1, len(self.temporaries)
        lines = [line for _ in range(1 + self.pick(3)) for line in self.statement()]
        self.depth -= 1
        if self.pick(4) < 3:
            del self.temporaries[known:]
        return lines

    def statement(self):
        kinds = ["write"] * 9 + ["bind"] * 6 + ["constant"] * 2 + ["objects"] * 2 * self.has_objects
        kinds += ["temporary", "observe", "feed"] * 2 + ["habit"] * 14 * ("habit" in self.grammar)
        kinds += ["call"] * self.has_closure + ["leave"] * bool(self.counters) + ["unusual"]
        if self.depth < _DEEPEST_BLOCK - 1 or (self.depth < _DEEPEST_BLOCK and self.pick(2)):
            kinds += ["branch", "branch", "loop"]
        kind = self.choose(kinds)
        return [self.fill(f"<{kind}>")] if kind in self.grammar else getattr(self, kind)()

    def temporary(self):
        """A variable that has no value before its block, and may be used after it."""
        shape = self.choose("LHS")
        name = f"{shape.lower()}{len(self.temporaries)}"
        value = f"<{shape}>" if shape == "S" or self.pick(2) else f"<{shape.lower()}>"
        line = self.fill(f"{name} = {value}")
        self.temporaries += [] if self.in_closure else [(f"{shape}name", name)]
        return [line]

    def call(self):
        return [self.fill("<Sname> = np.sin(inner(<S>))")]

    def unusual(self):
        match self.pick(4):
            case 0 | 1:
                result = "<S>" if self.in_closure else "<S>, ()"
                return [self.fill("if <test>:"), self.fill(f"    return {result}")]
            case 2 if self.is_dynamic:
                return self.dynamic()
        return [self.fill("<rare>")]

    def leave(self):
        return [self.fill("if <test>:"), "    " + self.choose(["break", "continue"])]

    def dynamic(self):
        if self.pick(4) < 3:
            return [self.fill("<dynamic>")]
        handler = ["except (IndexError, ZeroDivisionError):", self.fill("    <write>")]
        return ["try:", *_indented([*self.block(), self.fill("<rare>")]), *handler]

    def branch(self):
        lines = [self.fill("if <test>:"), *_indented(self.block())]
        if self.pick(4) == 3:
            lines += [self.fill("elif <test>:"), *_indented(self.block())]
        return [*lines, "else:", *_indented(self.block())] if self.pick(2) else lines

    def loop(self):
        i = f"i{len(self.counters)}"
        header = self.choose(
            [
                *[[f"for {i} in range(<count>):"]] * 4,
                [f"{i} = 0", f"while {i} < n:", f"    {i} += 1"],
                [f"{i} = 0", f"while {i} < 9 and <test>:", f"    {i} += 1"],
                [f"for {i}, item in enumerate(<l>):", "    <Sname> += 0.1 * item"],
                [f"for {i}, row in enumerate(<g>):", "    row[<j>] <op> <S>"],
                [f"for {i} in reversed(range(n)):"],
            ]
        )
        lines = list(map(self.fill, header))
        self.counters.append(i)
        body = self.block()
        # A write that differs at each iteration, and a read whose slope depends on it.
        for kind in ("<feed>", "<observe>") if self.pick(3) else ():
            starts = [
                n for n, line in enumerate(body) if not line.startswith((" ", "el", "except"))
            ]
            body.insert(self.choose([len(body), *starts]), self.fill(kind))
        lines += _indented(body)
        self.counters.pop()
        return [*lines, "else:", self.fill("    <write>")] if self.pick(8) == 7 else lines
