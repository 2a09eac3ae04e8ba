"""Long and deep functions work below the stated limits, and are refused past them."""

import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import adcompiler as ad

X = np.array([0.25, 0.5, 2.0])
both_paths = pytest.mark.parametrize("first", ["pass", "sorted(set())"], ids=["typed", "general"])


def define(tmp_path, body):
    path = tmp_path / "program.py"
    path.write_text("def f(x):\n" + "".join(f"    {line}\n" for line in body))
    return runpy.run_path(str(path), {"np": np})["f"]


def nested(count, header, innermost):
    return [*(" " * k + header.format(k=k) for k in range(count)), " " * count + innermost]


def terms(count):
    return " + ".join(f"{k} * x[{k % 3}]" for k in range(count))


@both_paths
@pytest.mark.parametrize("taken", ["y = x * {}", "return x * {}"])
def test_long_chain_of_elifs(tmp_path, first, taken):
    links = [f"{'el' * (k > 0)}if x < {k}: {taken.format(k + 1)}" for k in range(200)]
    f = define(tmp_path, [first, *links, "else: y = -x", "return y"])
    gradient = ad.grad(f, backend="numpy")
    assert [gradient(x) for x in (-0.5, 10.5, 11.5, 150.5, 300.0)] == [1, 12, 13, 152, -1]


LINKS = range(110)  # Python indents no more than 100 times
CHAINS = {
    "and": ["return x * (" + " and ".join(f"x > {k}" for k in LINKS) + " and x)"],
    "or": ["return " + " or ".join(f"(x < {k}) * {k} * x" for k in LINKS) + " or -x"],
    "test": ["return 2 * x if " + " or ".join(f"int(x) == {k}" for k in LINKS) + " else x"],
    "comparison": ["return x * (" + " < ".join(f"{k} / x" for k in LINKS) + " < 1)"],
    "conditional": ["return " + "".join(f"{k} * x if x < {k} else " for k in LINKS) + "-x"],
    "match": ["match int(x):", *(f" case {k}: return {k} * x" for k in LINKS), "return -x"],
    "pattern": ["match int(x):", f" case {' | '.join(map(str, LINKS))}: return 2 * x", "return x"],
    "except": [
        "kinds = [type('E', (Exception,), {}) for _ in range(999)]",
        "try: raise kinds[int(x)]",
        *(f"except kinds[{k}]: return {k} * x" for k in LINKS),
        "except Exception: return -x",
    ],
}


@both_paths
@pytest.mark.parametrize("kind", CHAINS)
def test_other_long_chains(tmp_path, first, kind):
    f = define(tmp_path, [first, *CHAINS[kind]])
    for x in (0.5, 11.5, 12.5, 108.5, 300.5):
        value, slope = ad.value_and_grad(f, backend="numpy")(x)
        assert value == f(x)
        assert slope == pytest.approx((f(x + 0.125) - f(x - 0.125)) * 4)


@both_paths
def test_long_sum(tmp_path, first):
    f = define(tmp_path, [first, f"return {terms(500)}"])
    assert list(ad.grad(f)(X)) == [sum(range(k, 500, 3)) for k in range(3)]


def test_long_sum_is_typed_from_the_start(tmp_path):
    assert ad.source(define(tmp_path, [f"return {terms(500)}"]), X).dynamic_lines == []


@pytest.mark.parametrize(
    ("first", "backend"), [("pass", "numpy"), ("pass", "native"), ("sorted(set())", "numpy")]
)
def test_nested_loops(tmp_path, first, backend):
    loops = nested(18, "for i{k} in range(3 if {k} < 2 else 1):", "y[i0] += x[i0] * x[i1]")
    f = define(tmp_path, [first, "y = np.zeros(3)", *loops, "return np.sum(y)"])
    assert_allclose(ad.grad(f, backend=backend)(X), [2 * X.sum()] * 3)


@pytest.mark.parametrize(("count", "header"), [(90, "if x > -{k}:"), (9, "with np.errstate():")])
def test_other_nested_blocks(tmp_path, count, header):
    f = define(tmp_path, ["sorted(set())", *nested(count, header, "y = x * x"), "return y"])
    assert ad.grad(f)(3.0) == 6.0


def test_deep_recursion():
    def power(x, n):
        return x * power(x, n - 1) if n else 1.0

    assert ad.grad(power)(1.001, 500) == pytest.approx(500 * 1.001**499)


PAST_THE_LIMITS = {
    "chain": (["y = 1", f"return {terms(1010)}"], 3, "more than 1,000 terms", "Split it over"),
    "length": (["x += 1"] * 20_001, 1, "longer than 20,000", "into several functions"),
    "nesting": (nested(19, "with np.errstate():", "x = 2 * x"), 20, "too deeply", "into helpers"),
}


@pytest.mark.parametrize("kind", PAST_THE_LIMITS)
def test_refusals_past_the_limits(tmp_path, kind):
    body, lineno, cause, remedy = PAST_THE_LIMITS[kind]
    with pytest.raises(ad.UnsupportedError) as caught:
        ad.grad(define(tmp_path, body))(X.copy())
    assert cause in caught.value.cause and remedy in caught.value.remedy
    assert (caught.value.filename, caught.value.lineno) == (str(tmp_path / "program.py"), lineno)
