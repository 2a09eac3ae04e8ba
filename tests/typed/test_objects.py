"""Objects, lists in lists, sets and tables from outside: typed, or else right on the tape."""

import numpy as np
import pytest
from fuzz.judge import imported, watched
from typed.paths import differences

import adcompiler as ad

PROGRAM = """\
import abc, collections, copy, dataclasses, enum, itertools, math, operator
from typing import NamedTuple

import numpy as np


class Term(abc.ABC):
    scale = 2.0

    def __init__(self, k):
        super().__init__()
        self.k = k

    def energy(self, r):
        return self.k * r * r


class Spring(Term):
    def __init__(self, k, rest):
        super().__init__(k)
        self.rest = rest

    def energy(self, r):
        return super().energy(r - self.rest) * type(self).scale


class Phase(enum.Enum):
    SOLID = 1
    LIQUID = 2


@dataclasses.dataclass
class Cell:
    size: float
    past: list = dataclasses.field(default_factory=list)


class Point(NamedTuple):
    u: float
    w: float


class Atom:
    def __init__(self, q, v=0.0, name="Ar"):
        self.q, self.v, self.name = q, v, name


WEIGHTS = {{3 * k: 0.01 * k for k in range(200)}}
BONDS = {{(k, k + 1): 0.01 * k for k in range(200)}}
EXCLUDED = {{(k, k + 2) for k in range(0, 50, 3)}}
NEIGHBOURS = [[*range(k % 4)] for k in range(100)]
MATRIX = [[0.01 * (j - k) for j in range(6)] for k in range(20)]
READINGS = [{{"time": k / 10 if k % 2 else k, "kind": "ab"[k % 2]}} for k in range(300)]
ATOMS = [Atom(0.01 * k) for k in range(100)]
FIRST = ATOMS[0]
SITES = [np.full(3, 0.01 * k) for k in range(100)]
GENES, CODES = "GATTACA" * 20, {{"A": 0, "C": 1, "G": 2, "T": 3}}


def f(x, n):
    a = x[0]
    {before}
    for i in range(n):
        a = math.sin(a * x[1]) + x[2]
        {line}
    return a + {after}
"""


def row(line, before="pass", after="0.0"):
    return PROGRAM.format(line=line.replace("\n", "\n        "), before=before, after=after)


ATOMS = "atoms = [Atom(x[0] * k) for k in range(n)]"
MOVING = "atoms = [Atom(x * k, np.zeros(3)) for k in range(n)]"
ROWS = "rows = [np.zeros(3) for _ in range(n)]"
GRID = "grid = [[0] * n for _ in range(n)]"
TYPED = {
    "atoms": row("atoms[i].v += a * atoms[i - 1].v + atoms[i].q", ATOMS, "atoms[5].v"),
    "pairs of atoms": row(
        "for q in atoms[i:]:\n    if q != atoms[i] and q is not atoms[0]: q.v += 0.1 * a",
        ATOMS,
        "atoms[5].v",
    ),
    "one atom many times": row("atoms[i].v += a", "atoms = [Atom(a)] * n", "atoms[0].v"),
    "a chosen atom": row("(p if a > 0.9 else q).v += a", "p, q = Atom(a), Atom(a)", "p.v * q.v"),
    "named atoms": row(
        "if atoms[i].name in ('C3', 'C4'): atoms[i - 1].v += a",
        "atoms = [Atom(a, name=f'C{k % 5}') for k in range(n)]",
        "sum(p.v for p in atoms)",
    ),
    "arrays of atoms": row(
        "p = atoms[i]; p.v -= a * atoms[i - 1].q; p.v[0] += a; p.q = p.q + 0.1 * p.v",
        MOVING,
        "atoms[5].q @ atoms[4].v",
    ),
    "dicts": row(
        "d[i]['v'] += a * d[i - 1]['v']", "d = [{'v': x[0] * k} for k in range(n)]", "d[5]['v']"
    ),
    "a list in each": row(
        "c[i % 5].past.append(a)", "c = [Cell(a) for _ in range(n)]", "c[1].past[2]"
    ),
    "grid": row("grid[i][i] = a + grid[i - 1][i - 1]", GRID, "0.1 * np.sum(np.array(grid))"),
    "one row many times": row("grid[i][1] += a", "grid = [[0.0] * 3] * n", "grid[0][1]"),
    "two rows": row(
        "new[i] = old[i - 1] + a; old, new = new, old", "old, new = [a] * n, [0] * n", "sum(new)"
    ),
    "triangle": row("t.append([a * k for k in range(i)])", "t = []", "sum(t[5][1:-1]) + max(t[7])"),
    "bins": row("b[i % 3].append(a)", "b = collections.defaultdict(list)", "np.mean(b[1])"),
    "setdefault": row("b.setdefault(i % 3, []).append(a)", "b = {}", "b[1].pop(2) + b[1][2]"),
    "rows": row("rows[i] += a * x; rows[i - 1][1] *= a", ROWS, "rows[5] @ np.array(rows)[6]"),
    "set": row(
        "seen.add(i * i % 7); seen.discard(i % 5); a *= 0.9 ** (3 in seen)",
        "seen = set()",
        "len(seen)",
    ),
    "set displays": row(
        "a *= 0.9 ** ((i in {3, 68}) + (i in odd))", "odd = {2 * k + 1 for k in range(n)}"
    ),
    "long tables": row("a += WEIGHTS.get(i, 0.5) * BONDS[i, i + 1] + ((i, i + 2) in EXCLUDED)"),
    "items": row("pass", "for (p, q), w in BONDS.items(): x = x + 1e-6 * w * x[(p + q) % 3]"),
    "neighbours": row(
        "for k in NEIGHBOURS[i]: a += 0.1 * x[k]", after="np.array(MATRIX)[3, 1] * a"
    ),
    "records": row("if READINGS[i]['kind'] == 'b': a *= 0.01 * READINGS[i + 1]['time']"),
    "objects and arrays": row("a += ATOMS[i].q * SITES[i] @ x"),
    "letters": row("a += 0.1 * CODES[GENES[i]] * (GENES[i + 1] != 'T')"),
    "super": row("a += 0.1 * s.energy(a)", "s = Spring(x[1], 0.2)"),
    "enum": row("if p is Phase.LIQUID: a *= 0.4 * p.value", "p = Phase.LIQUID"),
    "states": row(
        "if p is Phase.LIQUID: a *= 0.4 * p.value\nif a > 0.7 or i % 7 == 0:\n"
        "    p = Phase.SOLID if p == Phase.LIQUID else Phase.LIQUID",
        "p = Phase.SOLID",
    ),
    "states of atoms": row(
        "atoms[i // 2].v = Phase.LIQUID\nif atoms[i % 9].v is Phase.SOLID: a *= 0.5",
        "atoms = [Atom(a, Phase.SOLID) for _ in range(n)]",
    ),
    "blanks": row("h[i] = a * (h[i - 1] if i else 1)", "h = [None] * n", "np.sum(h) + h[3]"),
    "transposed": row("h.append((i, a))", "h = []", "np.dot(*zip(*h)) + sum(tuple(h)[3])"),
    "a missing bin": row(
        "b[i % 3].append(a); a += 0.01 * sum(b.get(i % 4, []))", "b = collections.defaultdict(list)"
    ),
    "a dict for each pass": row(
        "d = {k: 0.5 * d[k] + a / len(WEIGHTS) for k in WEIGHTS}",
        "d = {k: a for k in WEIGHTS}",
        "d[3]",
    ),
    "questions": row(
        "a *= getattr(s, 'z', 0.9) * hasattr(s, 'k') * callable(s.energy)", "s = Term(a)"
    ),
    "replace": row(
        "c = dataclasses.replace(c, size=c.size + a); p = p._replace(w=p.w + a)",
        "c, p = Cell(a), Point(a, a)",
        "c.size * p.w",
    ),
    "copies": row(
        "deep, flat = copy.deepcopy(p), copy.copy(p); p.q[0] += a; a += 0.1 * (deep.q - flat.q)[0]",
        "p = Atom(x * 1, x * 2)",
    ),
    "a copy shares": row("p, q = copy.deepcopy([u, u]); p[0] += a; a *= 0.5 * q[0]", "u = x * 1"),
    "list methods": row(
        "h.insert(i % 3 - 1, a + i); h.reverse()\nif i % 4 == 3: del h[1]\nif i == 9: h.clear()",
        "h = []",
        "h[3] + h.index(h[9]) + h.count(h[2])",
    ),
    "sort": row(
        "h.append((i % 3, a + i)); h.sort(reverse=True); h[:] = h[:5]", "h = []", "h[1][1]"
    ),
    "keys": row("a *= x[min(range(3), key=lambda k: abs(x[k] - a))] + max([], default=0.1)"),
    "iterators": row(
        "h.append(a)",
        "h = []",
        "sum(itertools.chain(itertools.accumulate(h), filter(None, h), map(operator.mul, h, h)))"
        " + sum(p * q for p, q in itertools.pairwise(h)) + math.prod(h[:3])",
    ),
    "count": row("for k in itertools.count(1):\n    a *= 0.9\n    if k > i % 3: break"),
    "indices": row("for (j, k), v in np.ndenumerate(np.outer(x, x)): a += 0.1 * v * (j + 2 * k)"),
}
# Each would be wrong if it were typed as its neighbour above is.
LEAVING = {
    "one array for all": row(
        "atoms[i].v += a", "v = x * 0; atoms = [Atom(a, v) for _ in range(n)]", "atoms[0].v[1]"
    ),
    "one array twice": row(
        "atoms[i].v += a", "atoms = [Atom(v := x * k, v) for k in range(n)]", "atoms[3].q[1]"
    ),
    "rows of a matrix": row(
        "atoms[i].v += a", "m = np.zeros((n, 3)); atoms = [Atom(a, v) for v in m]", "m[3, 1]"
    ),
    "the old array": row(
        "p = atoms[i]; old = p.v; p.v = x * a; p.v += 1; a += old[0]", MOVING, "atoms[3].v[1]"
    ),
    "the given array": row("p = atoms[i]; p.v = v = x * a; p.v += 1; a += 0.1 * v[0]", MOVING),
    "a neighbour's array": row(
        "atoms[i].v = atoms[i - 1].v; atoms[i].v += a", MOVING, "atoms[3].v[1]"
    ),
    "a kept array": row(
        "atoms[0].v += a; h.append(atoms[i % 2].v)", MOVING + "; h = []", "h[2][1]"
    ),
    "swapped arrays": row("rows[i], rows[0] = rows[0], rows[i]; rows[0] += a", ROWS, "rows[3][1]"),
    "a slice of arrays": row("rows[i] += a; rows[i:][0][1] += a", ROWS, "rows[3][1]"),
    "a new attribute": row("atoms[i].v += a; atoms[i].z = a", ATOMS, "atoms[3].z"),
    "a row times two": row("grid[i][0] += a; a += 0.01 * len(grid[i] * 2)", GRID),
    "a row grows as it is read": row(
        "for v in grid[i]:\n    if len(grid[i]) < 72: grid[i].append(a)\n    a += 0.01 * v", GRID
    ),
    "an atom of a long list": row("FIRST.v = 0.5 * i; a += 0.01 * ATOMS[i % 2].v * x[0]"),
    "a blank is read": row("h[i] = a; a *= 0.5 if h[i - 1] is None else 1", "h = [None] * n"),
    "a tuple as an index": row(
        "h.append(i % 2); h = h[-2:]\nif i: a *= np.outer(x, x)[tuple(h)]", "h = []"
    ),
    "the order of a set": row("seen.add(37 * i % 101); a += 0.01 * list(seen)[0]", "seen = set()"),
    "a float in a set": row("seen.add(i); a += 0.1 * (i / 2 in seen)", "seen = set()"),
}
X = np.array([0.3, 0.8, 0.4])


def check(text, backend):
    with imported(text) as f:
        with watched() as (runs, _):
            value, gradient = ad.value_and_grad(f, backend=backend)(X, 70)
        assert value == pytest.approx(f(X, 70), 1e-13)
        np.testing.assert_allclose(gradient, differences(lambda x: f(x, 70), X), 1e-5, 1e-6)
    return runs


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("name", TYPED)
def test_it_is_typed(name, backend):
    last = check(TYPED[name], backend)[-1]
    assert last.program.function.name == "f"
    assert bool(last.code.kernels) == (backend == "native")


@pytest.mark.parametrize("name", LEAVING)
def test_sharing_that_typed_code_cannot_follow_is_kept(name):
    check(LEAVING[name], "numpy")


def test_a_later_call_sees_changed_tables():
    line = "a += WEIGHTS.get(i, 0) + (i in NEIGHBOURS[i]) + (READINGS[i]['kind'] == 'c')"
    with imported(row(line + " + ((i, i) in EXCLUDED)\nh += a", "h = 0", "h")) as f:
        gradient, scope = ad.value_and_grad(f), f.__globals__
        before = [gradient(X, 70)[0] for _ in range(3)][-1]
        scope["WEIGHTS"][4], scope["READINGS"][6]["kind"] = 2.0, "c"
        scope["NEIGHBOURS"][8].append(8), scope["EXCLUDED"].add((9, 9))
        assert gradient(X, 70)[0] == pytest.approx(f(X, 70), 1e-13) != before


def test_an_array_of_a_long_list_is_returned_as_itself():
    sites = [np.ones(2) * k for k in range(100)]

    def f(s):
        return sum(s * site[0] for site in sites), sites[int(s)]

    assert ad.value_and_grad(f, has_aux=True)(3.5)[0][1] is sites[3]


def test_second_derivatives_pass_through_shared_objects():
    with imported(TYPED["arrays of atoms"]) as f:
        found = ad.hvp(lambda x: f(x, 70), backend="native")(X, X)
        wanted = differences(lambda x: ad.grad(f)(x, 70) @ X, X)
    np.testing.assert_allclose(found, wanted, 1e-5)
