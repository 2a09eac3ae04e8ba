"""A rule reads a call of CuPy's function as that function does: by name, position and default."""

import inspect

import cupy
import facts
import numpy as np
import pytest
from signatures import signature_of

from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.registry import REGISTRY, Composition, Elementwise, Pullback, find_rule

# For each reason, the differences that it makes harmless.
HARMLESS = {
    "they mean the same by position, and CuPy's name is refused as a keyword": """
        ufunc.outer: B is read as b""",
    "the two defaults mean the same": """
        arange: step=1 is taken to be None
        bincount: minlength=None is taken to be 0
        linalg.pinv: rcond=1e-15 is taken to be None
        ndarray.prod: keepdims=None is taken to be False""",
    "it has no bearing on the derivative": """
        full_like: subok=None is taken to be True""",
}


def name_of(function):
    if isinstance(getattr(function, "__self__", None), cupy.ufunc):
        return f"ufunc.{function.__name__}"
    return dotted_name(function).removeprefix("cupy.")


def positional(signature):
    """Those from `out` on are left out, since a rule gets them by name."""
    found = [p for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    names = [p.name for p in found]
    return found[: names.index("out")] if "out" in names else found


def differences(theirs, ours):
    """A parameter that the rule lacks is none: a call that gives it is refused."""
    pairs = dict(zip(positional(theirs), positional(ours), strict=False))
    for p, q in list(pairs.items())[1:]:
        if p.name != q.name and p.kind is not p.POSITIONAL_ONLY:
            yield f"{p.name} is read as {q.name}"
    for name, p in theirs.parameters.items():
        q = pairs.get(p, ours.parameters.get(name))
        if q and p.default is not p.empty and repr(p.default) != repr(q.default):
            assumed = "required" if q.default is q.empty else repr(q.default)
            yield f"{name}={p.default!r} is taken to be {assumed}"


@pytest.fixture(scope="module")
def ruled():
    """Each of CuPy's functions that has a rule, and the signature by which that reads a call."""
    facts.lines()  # imports each module that has rules
    find_rule(cupy.sum)
    found = {}
    for function, original in REGISTRY.originals.items():
        rule = find_rule(function)
        if isinstance(rule, (Pullback, Composition)):
            found[function] = inspect.signature(rule.function)
        elif isinstance(rule, Elementwise) and not isinstance(function, cupy.ufunc):
            is_told = not isinstance(original, np.ufunc)
            found[function] = inspect.signature(original) if is_told else inspect.Signature()
    return found


def test_every_difference_is_listed(ruled):
    found = {
        f"{name_of(function)}: {difference}"
        for function, ours in ruled.items()
        for difference in differences(signature_of(function), ours)
    }
    assert len(ruled) > 200
    listed = {line.strip() for text in HARMLESS.values() for line in text.strip().splitlines()}
    assert found == listed, "\n".join(sorted(found ^ listed))


def test_a_ufunc_has_a_partial_derivative_for_each_input(ruled):
    rules = {f: find_rule(f) for f in REGISTRY.originals if isinstance(f, cupy.ufunc)}
    counts = {f: len(rule.partials) for f, rule in rules.items() if isinstance(rule, Elementwise)}
    assert len(counts) > 50
    assert {f: f.nin for f in counts} == counts


def test_differences_are_seen():
    theirs, ours = lambda a, b, mode="wrap": 0, lambda a, c, *, mode="raise": 0
    assert list(differences(inspect.signature(theirs), inspect.signature(ours))) == [
        "b is read as c",
        "mode='wrap' is taken to be 'raise'",
    ]
