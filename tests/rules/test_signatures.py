"""Each rule takes its arguments as the installed library's own function does."""

import importlib
import inspect
import warnings

import numpy as np
import pytest
import scipy.integrate as integrate
import scipy.linalg as la
import scipy.stats as st
from table import is_too_new

import adcompiler as ad
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.registry import REGISTRY, Composition, Pullback, load_rules

P = inspect.Parameter
VARIADIC = (P.VAR_POSITIONAL, P.VAR_KEYWORD)
MODULES = "fft interpolate ndimage optimize signal sparse.linalg spatial.distance special"
# A call that gives one of these is refused. All but the first are deprecated, or gone by now.
UNCOVERED = {("fromiter", "like"), ("simpson", "even"), ("corrcoef", "bias"), ("corrcoef", "ddof")}
UNCOVERED |= {
    (nan + name, "interpolation") for nan in ("", "nan") for name in ("quantile", "percentile")
}
# The rule has another word for the same default.
RESPELT = {("solve", "assume_a"), ("stft", "window"), ("istft", "window"), ("arange", "step")}


def library_parameters(function):
    """A distribution's method takes the shapes, `loc` and `scale` as `*args` and `**kwds`."""
    given = inspect.signature(function).parameters.values()
    named = [p for p in given if p.kind not in VARIADIC]
    family = getattr(function, "__self__", None)
    if isinstance(family, (st.rv_continuous, st.rv_discrete)):
        named += inspect.signature(family._parse_args).parameters.values()
    return named


def misfits(function, signature):
    """The library's parameters that a rule with this signature would refuse or misread."""
    kinds = {p.kind for p in signature.parameters.values()}
    own = {name: p for name, p in signature.parameters.items() if p.kind not in VARIADIC}
    in_order = [p for p in own.values() if p.kind <= P.POSITIONAL_OR_KEYWORD]
    is_past_out = False  # `out` never reaches a rule, and what follows it comes by name
    for position, wanted in enumerate(library_parameters(function)):
        is_past_out |= wanted.name == "out"
        found = own.get(wanted.name)
        if wanted.name in ("out", "self") or (function.__name__, wanted.name) in UNCOVERED:
            continue
        if wanted.kind <= P.POSITIONAL_OR_KEYWORD and not is_past_out:
            there = in_order[position] if position < len(in_order) else None
            if wanted.kind == P.POSITIONAL_ONLY:
                found = there
            if there is not found or not (there or P.VAR_POSITIONAL in kinds):
                yield f"{wanted.name} by position"
        by_name = found.kind != P.POSITIONAL_ONLY if found else P.VAR_KEYWORD in kinds
        if wanted.kind != P.POSITIONAL_ONLY and not by_name:
            yield f"{wanted.name} by name"
        is_marker = type(wanted.default) is object or wanted.default in (np._NoValue, P.empty)
        is_compared = found and not is_marker and (function.__name__, wanted.name) not in RESPELT
        if is_compared and repr(found.default) != repr(wanted.default):
            yield f"the default of {wanted.name}"


def is_checked(function, rule):
    """A ufunc's keywords are taken apart before a rule, and private methods have one caller."""
    name = dotted_name(function)
    if not isinstance(rule, (Pullback, Composition)) or isinstance(function, np.ufunc):
        return False
    is_private = function.__name__.startswith("_") and not function.__name__.endswith("__")
    return name.startswith(("numpy", "scipy")) and not is_private and function not in REGISTRY.users


def test_names_order_and_defaults_are_the_library_s():
    for name in MODULES.split():
        importlib.import_module(f"scipy.{name}")
    load_rules()
    faults, count = {}, 0
    for function, rule in REGISTRY.rules.items():
        if not is_checked(function, rule):
            continue
        forms = [rule, *filter(None, [getattr(rule, "otherwise", None)])]
        try:
            found = [set(misfits(function, form.signature)) for form in forms]
        except ValueError:  # compiled code that states no signature
            continue
        count += 1
        if common := set.intersection(*found):
            faults[dotted_name(function)] = sorted(common)
    assert not faults, str(faults)
    assert count > 250


def test_frozen_distributions_take_their_own_keywords():
    assert ad.grad(lambda m: st.norm(m, 2 * m).ppf(q=st.norm.cdf(1)))(1.5) == pytest.approx(3)
    assert ad.grad(lambda mu: st.poisson(mu).logpmf(k=3))(2.0) == pytest.approx(3 / 2 - 1)


def test_qr_gives_no_warning_of_its_own():
    with warnings.catch_warnings(action="error"):
        slope = ad.grad(lambda a: abs(la.qr(a)[1][0, 0]))(np.array([[3.0], [4.0]]))
    np.testing.assert_allclose(slope, [[0.6], [0.8]])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif(not is_too_new("scipy 1.15"), reason="`initial` can only be zero")
def test_a_first_value_of_a_running_integral():
    def f(x):
        return np.sum(integrate.cumulative_trapezoid(x, initial=x[0]))

    np.testing.assert_allclose(ad.grad(f)(np.array([1.0, 2.0, 4.0])), [2, 1.5, 0.5])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif(not is_too_new("scipy 1.18"), reason="`disp` is gone")
def test_a_square_root_with_its_error_estimate():
    slope = ad.grad(lambda a: np.trace(la.sqrtm(a, disp=False)[0]))(np.diag([4.0, 16.0]))
    np.testing.assert_allclose(slope, np.diag([1 / 4, 1 / 8]))
