"""Exported modules: their results, their arguments, their text, and what is refused."""

import ast
import dataclasses
import enum
import inspect
import math
import pickle
import subprocess
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from run import judge, load
from scipy import special

import adcompiler as ad
from adcompiler.api.seeds import float_leaves

RNG = np.random.default_rng(0)
TABLE = RNG.normal(size=2000)
OFFSETS = np.array([1, 2], np.int32)


def exported(f, *args, **options):
    exec(compile(ad.export(f, *args, **options), "exported.py", "exec"), module := {})
    return module


def assert_alike(got, wanted):
    assert type(got) is type(wanted)
    for a, b in zip(float_leaves(got), float_leaves(wanted), strict=True):
        assert (type(a), np.result_type(a), np.shape(a)) == (
            type(b),
            np.result_type(b),
            np.shape(b),
        )
        np.testing.assert_allclose(a, b, 1e-6, 1e-9)


@dataclasses.dataclass
class Layer:
    w: np.ndarray
    b: float
    name: str = "layer"
    activation: object = np.tanh


class Rates(NamedTuple):
    growth: float
    decay: float


class Penalty(enum.Enum):
    NONE, RIDGE = 1, 2


def network(params, x, penalty, scale=2.0, *, steps=2):
    h, rates = x, params["rates"]
    for _ in range(steps):
        h = params["layer"].activation(h @ params["layer"].w + params["layer"].b)
    ridge = np.sum(params["layer"].w ** 2) if penalty is Penalty.RIDGE else 0.0
    return scale * special.expit(h).sum() * rates.growth + ridge + TABLE[OFFSETS].sum() * rates[1]


def network_args(n):
    layer = Layer(RNG.normal(size=(n, n)), 0.1)
    params = {"layer": layer, "rates": Rates(0.5, 2.0), "unused": np.ones(n), "count": 3}
    return params, RNG.normal(size=(n + 1, n)), Penalty.RIDGE


@pytest.fixture(scope="module")
def module():
    return exported(network, *network_args(2))


def test_other_lengths_defaults_and_keywords(module):
    assert inspect.signature(module["grad"]) == inspect.signature(network)
    for n, keywords in ((2, {}), (5, {"scale": np.float64(3), "steps": 4}), (1, {})):
        args = network_args(n)
        got = module["value_and_grad"](*args, **keywords)
        assert_alike(got, ad.value_and_grad(network, backend="numpy")(*args, **keywords))
        assert got[1]["count"] is got[1]["layer"].name is None
        assert type(got[1]["rates"]) is Rates


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda p, x, k: (p, x[0], k), "x is a 1-dimensional"),
        (lambda p, x, k: (p, x.astype(np.float32), k), "x is .* float32"),
        (lambda p, x, k: (p, x.tolist(), k), "x is of type list"),
        (lambda p, x, k: (p, x, Penalty.NONE), "penalty is"),
        (lambda p, x, k: (p, x, k, 2), "scale is of type int"),
        (lambda p, x, k: (p | {"more": 1.0}, x, k), "params has"),
        (lambda p, x, k: (p | {"rates": (0.5, 2.0)}, x, k), "rates.* is of type tuple"),
        (lambda p, x, k: (p | {"layer": Layer(x[1:], 0.1, "", np.sin)}, x, k), "activation is"),
    ],
)
def test_other_types_are_refused_by_name(module, change, named):
    with pytest.raises(TypeError, match=named):
        module["grad"](*change(*network_args(2)))


def short_cut(w):
    return np.sum(np.where(w > 0, w * np.log(w), 0.0)) + (3 * w[0] if w[0] != 0 else 0.0)


def squared_norm(w):
    return np.linalg.norm(w) ** 2 + w[0] * w[1]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("f", "x", "derivative", "wanted"),
    [
        (lambda x: np.cos(np.sqrt(x)), 0, "grad", -0.5),
        (lambda x: abs(x[0]) + np.max(x[1:]), np.array([0.0, 1, 1]), "grad", [0, 0.5, 0.5]),
        (
            lambda x: np.sum(np.where(x > 1, np.sqrt(x - 1), x)),
            np.array([0.5, 2]),
            "grad",
            [1, 0.5],
        ),
        (lambda x: 2 * x if x[0] != 0 else 0 * x, np.zeros(2), "jacobian", 2 * np.eye(2)),
        (squared_norm, np.zeros(2), "hessian", [[2, 1], [1, 2]]),
    ],
)
def test_kinks_and_edges(f, x, derivative, wanted):
    found = exported(f, x + 0.3, derivative=derivative)[derivative](x)
    np.testing.assert_allclose(found, wanted, 1e-6, 1e-9)


def test_a_search_is_refused_at_its_line():
    def root(a):
        low, high = 0.0, 10.0
        for _ in range(50):
            middle = (low + high) / 2
            low, high = (middle, high) if middle**2 < a else (low, middle)
        return low

    with pytest.raises(ValueError, match=f"test_export.py:{root.__code__.co_firstlineno + 4}"):
        exported(root, 2.0)["grad"](2.0)


def curve(t, a, k):
    return {"y": a * np.exp(-k * t), "parts": (1j * k * a, t[:1]), "count": 2}


@pytest.mark.parametrize("argnums", [0, (1, 2)])
def test_jacobians_by_columns_and_by_rows(argnums):
    jacobian = exported(curve, np.ones(3), 1.0, 0.5, argnums=argnums, derivative="jacobian")
    args = np.linspace(0, 1, 4), 2.0, 0.3
    assert_alike(jacobian["jacobian"](*args), ad.jacobian(curve, argnums, backend="numpy")(*args))
    wide = exported(lambda x: x[:2] * x.sum(), np.ones(3), derivative="jacobian")["jacobian"]
    np.testing.assert_allclose(wide(np.array([1.0, 2, 3])), [[7, 1, 1], [2, 8, 2]])


def test_a_jacobian_through_half_precision_does_not_overflow():
    x = np.array([1e-6])
    jacobian = exported(lambda x: (x * 1e6).astype(np.float16), x, derivative="jacobian")
    assert jacobian["jacobian"](x) == 1e6


def test_a_hessian_has_every_block():
    def f(x, s):
        return np.sum(np.sin(s * x) * x[0])

    args, hessian = (
        (RNG.normal(size=3), 0.7),
        exported(f, np.ones(2), 1.0, argnums=(0, 1), derivative="hessian"),
    )
    assert_alike(hessian["hessian"](*args), ad.hessian(f, (0, 1), backend="numpy")(*args))


def noisy(x, out, rng, pairs):
    if len(x) > 3:
        raise OverflowError("too long")
    print("drawing")
    warnings.warn("noisy", stacklevel=1)
    out[:] = x * rng.normal(size=len(x))
    return np.sum(out + np.abs(x)) + sum(x[0] * a * b for a, b in pairs)


def test_effects_happen_once_even_when_an_edge_is_probed(capsys):
    grad = exported(noisy, np.ones(2), np.ones(2), np.random.default_rng(0), [(1.0, 2)] * 20)[
        "grad"
    ]
    assert capsys.readouterr().out == ""
    x, out, rng, again = np.array([1.0, 0, 2]), np.ones(3), *map(np.random.default_rng, (1, 1))
    with pytest.warns(UserWarning, match="noisy") as caught:
        found = grad(x, out, rng, [(0.5, 2)] * 30)
    draws = again.normal(size=3)
    np.testing.assert_allclose(found, draws + np.array([31, 0, 1]))
    assert (out == x * draws).all() and rng.random() == again.random()
    assert (capsys.readouterr().out, len(caught)) == ("drawing\n", 1)
    with pytest.raises(OverflowError, match="too long"):
        grad(np.ones(4), np.ones(4), rng, [(0.5, 2)] * 30)


KEY = '"""\n\\ import os  # \u2028\'{x}'


def awkward(len, np_, run, chain, mode=KEY):
    l = len[KEY] * np_  # """ \N ruff: é  # noqa: E741
    unbroadcast = l * run + chain
    return np.log(unbroadcast).sum() if mode == KEY else 0.0


def test_names_and_strings_stay_text():
    args = {KEY: np.ones(2)}, 2.0, np.ones(2), 1.0
    assert_alike(exported(awkward, *args)["grad"](*args), {KEY: np.full(2, 2 / 3)})


def test_modules_pass_ruff_and_need_only_numpy_and_scipy(tmp_path):
    calls = {
        "network": (network, *network_args(2)),
        "awkward": (awkward, {KEY: np.ones(2)}, 2.0, np.ones(2), 1.0),
        "short_cut": (short_cut, np.ones(2)),
    }
    for name, call in calls.items():
        (tmp_path / f"{name}.py").write_text(text := ad.export(*call), encoding="utf-8")
        nodes = [x for x in ast.walk(ast.parse(text)) if isinstance(x, ast.Import | ast.ImportFrom)]
        homes = {(getattr(x, "module", None) or x.names[0].name).partition(".")[0] for x in nodes}
        assert homes - sys.stdlib_module_names == {"numpy", *["scipy"] * (name == "network")}
        assert ("class Examination" in text) == (name != "network")
    for settings in (["--isolated"], ["--config", Path(__file__).parents[2] / "pyproject.toml"]):
        command = [sys.executable, "-m", "ruff", "check", "--no-cache", *settings, tmp_path]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def on_the_tape(x):
    if x[0] < 0:
        x = pickle.loads(pickle.dumps(x))
    return x.sum()


def with_a_step(x):
    y = 2 * x
    return np.polynomial.chebyshev.chebval(0.3, y)


def through_a_view(x):
    y = np.outer(x, x)
    np.einsum("ii->i", y)[:] = 0
    return y.sum()


def as_a_list(x):
    y = np.repeat(x, 2)
    return sum(y.tolist())


@pytest.mark.parametrize("f", [on_the_tape, with_a_step, through_a_view, as_a_list])
def test_a_line_that_needs_the_tape_is_refused(f):
    with pytest.raises(ad.UnsupportedError, match="cannot be exported") as caught:
        ad.export(f, np.ones(3))
    assert (caught.value.filename, caught.value.lineno) == (__file__, f.__code__.co_firstlineno + 2)


@pytest.mark.parametrize(
    ("args", "options", "kind", "words"),
    [
        ((1.0,), {"derivative": "curl"}, ValueError, "use one of"),
        ((1.0,), {"argnums": (0, 0)}, ValueError, "once"),
        ((1.0, 2.0), {}, TypeError, "do not fit"),
        ((np.ones(2),), {}, TypeError, "real scalar"),
        ((1j,), {"derivative": "jacobian"}, TypeError, "real arguments"),
    ],
)
def test_misuse(args, options, kind, words):
    with pytest.raises(kind, match=words):
        ad.export(lambda x: x * math.pi, *args, **options)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_each_conformance_case_is_right_or_refused():
    right = 0
    for path in sorted((Path(__file__).parents[1] / "conformance/cases").glob("*.py")):
        for case in load(path):
            try:
                module = exported(case.function, *case.args())
            except ad.ADError:
                continue
            refusal = module.get("DerivativeError", ad.ADError)
            verdict, reason = judge(case, lambda _, m=module: m["value_and_grad"], refusal)
            assert verdict in ("right", "refused"), (case.function, reason)
            right += verdict == "right"
    assert right >= 140
