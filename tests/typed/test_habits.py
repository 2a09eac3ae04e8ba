"""Effects, draws and containers in typed code: all is as the plain call leaves it."""

import contextlib
import copy
import io
import logging
import random
import warnings

import numpy as np
import pandas as pd
import pytest
import tqdm.auto
from fuzz.judge import imported, watched
from typed.paths import differences

import adcompiler as ad

PROGRAM = """\
import bisect, collections, functools, heapq, itertools, logging, math, random, statistics
import time, warnings

import numpy as np
import scipy.signal, scipy.stats


def f(x, world):
    a = x[0]
    {before}
    for i in range(world.steps):
        a = math.sin(a * x[1]) + x[2]
        {line}
    return a + {after}
"""


class World:
    def __init__(self):
        self.steps, self.history = 70, [1.0]
        self.rng, self.old, self.own = np.random.default_rng(1), *_other_generators()
        self.table = pd.DataFrame({"u": np.arange(70.0) / 70, "kind": ["a", "b"] * 35})


def _other_generators():
    return np.random.RandomState(2), random.Random(3)


class Records(logging.Handler):
    def emit(self, record):
        print(record.lineno, record.funcName, record.getMessage())


def observed(function, x):
    """A call's result, and all else that it does."""
    world, shown, log = World(), io.StringIO(), logging.getLogger("habits")
    log.handlers, log.propagate = [Records()], False
    log.setLevel(logging.INFO)
    np.random.seed(4), random.seed(5)
    with contextlib.redirect_stdout(shown), warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            result = function(x.copy(), world)
        except ArithmeticError as error:
            result = type(error), None
    following = [rng.random() for rng in (world.rng, world.old, world.own, np.random, random)]
    said = [(w.lineno, str(w.message)) for w in warned]
    return result, (shown.getvalue(), said, following, world.history)


def row(line, before="pass", after="0.0"):
    return PROGRAM.format(line=line.replace("\n", "\n        "), before=before, after=after)


LOG = "log = logging.getLogger('habits')"
TYPED = {
    "print": row("if i % 20 == 0: print(f'{i:3d} {a:.3f}', [i, 'x'], sep='|')"),
    "log": row("log.info('%d: %.3f', i, a); log.debug(f'{a}'); print(i)", LOG),
    "warn": row("if i % 30 == 7: warnings.warn('at ' + str(i))"),
    "clock": row("if time.time() - start > 1e6: break", "start = time.time()"),
    "errstate": row("with np.errstate(divide='ignore'): a += np.exp(np.log(0.0 * i))"),
    "handler": row("try: a /= 2 + a\nexcept ZeroDivisionError: print('no')"),
    "untyped branch": row("if a > 9: a = float(eval('1'))"),
    "generator": row("a += world.rng.normal(0, x[1]) * world.rng.integers(3) + world.rng.random()"),
    "draws of arrays": row("a += world.rng.uniform(-1, x[1], 3).sum() + world.rng.poisson(2.0)"),
    "random state": row("a += world.old.normal(x[0]) + np.random.randn() + world.old.randint(4)"),
    "random": row("a += world.own.gauss(0, x[1]) + random.random() + random.choice([1, 2])"),
    "own generator": row("a += rng.exponential(x[1])", "rng = np.random.default_rng(7)"),
    "append": row("if a > 0.9: path.append(a)", "path = [0]", "np.mean(path) + max(path)"),
    "look back": row("path.append(a); a -= 0.1 * path[max(i - 5, 0)]", "path = []", "path[-1]"),
    "tuples": row("path.append((i, a))", "path = []", "np.array(path)[:, 1].sum()"),
    "records": row("path.append({'a': a})", "path = []", "sum(r['a'] ** 2 for r in path)"),
    "arrays": row("path.append(a * x)", "path = []", "np.stack(path)[9] @ np.hstack(path)[:3]"),
    "outside list": row("world.history.append(i * 0.5)"),
    "deque": row("past.append(a); a -= 0.1 * past[0]", "past = collections.deque(maxlen=9)"),
    "queue": row("q.append(a); a -= 0.3 * q.popleft()", "q = collections.deque([0.5] * 3)"),
    "dict": row("d[i * i % 41] = d.get(i * i % 41, 0.0) + a", "d = {}", "sum(d.values()) + d[1]"),
    "defaultdict": row("d[i % 3, i % 2] += a", "d = collections.defaultdict(float)", "d[1, 1]"),
    "heap": row("heapq.heappush(h, a + i % 7)\nif len(h) > 5: a -= heapq.heappop(h)", "h = []"),
    "sorted": row("a += sorted([a, x[0], 0.1 * i], reverse=True)[1]"),
    "pairs": row("for p, q in itertools.combinations(range(3), 2): a += 0.1 * x[p] * x[q]"),
    "columns": row("a *= u[i]", "u = world.table[world.table.u >= 0]['u'].to_numpy()"),
    "bisect": row("a += 0.1 * bisect.bisect([0.2, 0.7, 1.1], a) * x[0]"),
    "reduce": row("a += functools.reduce(lambda p, q: p * q, x, a)"),
    "library": row("a *= w[i % 5]", "w = np.polynomial.legendre.leggauss(5)[1]"),
    "design": row("a += b[i % 3] * x[0]", "b, _ = scipy.signal.butter(2, 0.3)"),
    "add.at": row("np.add.at(h, [i % 5, 1, 1], a)", "h = np.zeros(6)", "h @ h"),
}
EFFECTS = "print(i); log.info('%d', i); a += 0.1 * world.rng.normal() + 0.1 * random.random()\n"
LEAVING = {
    "untyped branch": row(EFFECTS + "if i == 40: a += statistics.fmean({a, 1.0})", LOG),
    "handler": row(EFFECTS + "try: a += 1 / (i - 40)\nexcept ZeroDivisionError: print('no')", LOG),
    "exception": row(EFFECTS + "world.history.append(1 / (i - 40))", LOG),
    "large integer": row(EFFECTS + "n *= 3", LOG + "; n = 1", "n % 7"),
    "zero times infinity": row(EFFECTS + "a += 0.0 * np.sqrt(a - a)", LOG),
    "one array many times": row("v *= 0.99; path.append(v)", "path = []; v = x * 1", "path[3][0]"),
    "an item is written": row("path.append(a * x); path[0][1] += a", "path = []", "path[0][1]"),
    "a draw in an untyped branch": row("if a > 9: a += world.rng.random() * len(frozenset([i]))"),
    "a method that draws": row("a += scipy.stats.norm.rvs() * x[0]"),
    "a text as a key": row("a += {'0.3': 0.3}.get(str(i), 0.0)"),
    "a float as a key": row("d[i / 2] = a", "d = {}", "d[1] + d[1.5]"),
}
X = np.array([0.3, 0.8, 0.4])


def check(text, differentiate):
    with imported(text) as f:
        value, wanted = observed(f, X)
        with watched() as (runs, _):
            (found, gradient), left = observed(differentiate(f), X)
        assert left == wanted
        if gradient is None:
            assert found is value[0]
        else:
            assert found == pytest.approx(value, 1e-13)
            slopes = differences(lambda x: observed(f, x)[0], X)
            np.testing.assert_allclose(gradient, slopes, 1e-5, 1e-6)
    return runs


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("name", TYPED)
def test_a_habit_is_typed(name, backend):
    runs = check(TYPED[name], lambda f: ad.value_and_grad(f, backend=backend))
    assert runs[-1].program.function.name == "f"
    assert bool(runs[-1].code.kernels) == (backend == "native")


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("name", LEAVING)
def test_code_that_starts_again_repeats_nothing(name, backend):
    check(LEAVING[name], lambda f: ad.value_and_grad(f, backend=backend))


def by_pullback(f):
    def twice(x, world):
        value, back = ad.pullback(f, x, world, argnums=0, backend="native")
        back(2.0)
        return value, back(1.0)[0]

    return twice


def in_a_checkpoint(f):
    return ad.value_and_grad(lambda x, world: ad.checkpoint(f)(x, world), backend="native")


def inside_a_derivative(f):
    def along(x, world):
        return ad.jvp(f, (x, world), (np.ones(3), None))[0]

    return ad.value_and_grad(along, backend="native")


@pytest.mark.parametrize("way", [by_pullback, in_a_checkpoint, inside_a_derivative])
def test_effects_happen_once_in_every_mode(way):
    check(row(EFFECTS + "path.append(a)", LOG + "; path = []", "sum(path)"), way)


def test_a_draw_without_a_slope_in_its_parameter_is_refused():
    with imported(row("a += world.rng.poisson(1 + a * a)")) as f, pytest.raises(ad.ADError):
        ad.grad(f)(X, World())


def test_a_later_call_sees_a_changed_table_and_level(capsys):
    text = row("a *= u[i]; log.debug('x')", LOG + "; u = world.table['u'].to_numpy()")
    with imported(text) as f:
        gradient, world = ad.value_and_grad(f, backend="native"), World()
        observed(gradient, X)
        world.table["u"] += 1
        logging.getLogger("habits").setLevel(logging.DEBUG)
        value = gradient(X, world)[0]
        assert capsys.readouterr().out.count("x") == 70
        assert value == f(X, copy.deepcopy(world))


def test_the_pullback_shows_the_neighbours_of_a_heap():
    with imported(TYPED["heap"]) as f:
        pullback = ad.source(f, X, World()).pullback
    assert pullback.index("heapq.heappush") < pullback.index("a = math.sin(a * x[1])")


def test_dynamic_lines_name_the_users_line_and_the_cause():
    with imported(LEAVING["untyped branch"]) as f:
        [(filename, lineno, reason)] = ad.source(f, X, World()).dynamic_lines
    assert (filename, lineno) == (f.__code__.co_filename, 14)
    assert "set" in reason


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("leaves_at", [-1, 30])
@pytest.mark.parametrize("make", [tqdm.tqdm, tqdm.auto.tqdm])
def test_a_progress_bar_is_made_once(make, leaves_at, backend):
    def f(x, screen, leaves_at):
        for i in make(range(50), file=screen, desc="fit", bar_format="<{desc} {n}/{total}>"):
            x = np.sin(x) * (len(frozenset([i])) if i == leaves_at else 1)
        return x

    with watched() as (runs, _):
        value = ad.value_and_grad(f, backend=backend)(1.0, screen := io.StringIO(), leaves_at)[0]
    assert value == pytest.approx(f(1.0, io.StringIO(), leaves_at), 1e-14)
    assert screen.getvalue().count("<fit 0/50>") == 1 and bool(runs) == (leaves_at < 0)
    assert screen.getvalue().endswith("<fit 50/50>\n")
