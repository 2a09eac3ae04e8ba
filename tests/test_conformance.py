"""Every conformance case, on both back ends, judged by finite differences."""

import inspect
import linecache
import re
from pathlib import Path

import numpy as np
import pytest
from run import judge, load

import adcompiler as ad
from adcompiler.api.seeds import float_leaves
from adcompiler.driver import kernels
from adcompiler.structures.arguments import Arguments

FILES = sorted((Path(__file__).parent / "conformance/cases").glob("*.py"))
CASES = {f"{path.stem}.{case.function.__name__}": case for path in FILES for case in load(path)}
CORE = {name.removeprefix("core."): CASES[name] for name in CASES if name.startswith("core.")}

LOOPING = [
    name
    for name, case in CORE.items()
    if re.search(r"^    (for|while) ", inspect.getsource(case.function), re.MULTILINE)
]
FIRST_WRITES = {
    "zeros_then_element_and_slice_writes": "table[0] = x",
    "augmented_assignment": "y += x",
    "swap_variables_and_elements": "y[i], y[i + 1] = y[i + 1], y[i] * a",
}

pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered in sqrt")


def verdict_on(case, **options):
    return judge(case, lambda f: ad.value_and_grad(f, **options), ad.ADError)


SLOW = "edges.stepper_starts_at_rest"  # each probe follows SciPy's steps on the tape


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("name", [name for name in CASES if name != SLOW])
def test_case(name, backend):
    verdict, reason = verdict_on(CASES[name], backend=backend)
    assert verdict == "right", reason


@pytest.mark.slow
def test_the_slow_case_once():
    case = CASES[SLOW]
    assert ad.grad(case.function)(*case.args()) == pytest.approx(case.expect, case.tolerance)


@pytest.mark.parametrize("name", [name for name in CASES if name != SLOW])
def test_tangent_agrees_with_the_gradient(name):
    case, rng = CASES[name], np.random.default_rng(0)
    try:
        value, gradient = ad.value_and_grad(case.function, backend="numpy")(*case.args())
    except ad.ADError:
        assert case.may_refuse
        return
    first, *rest = case.args()
    # Where an integer is differentiated as a float, the gradient has the place of its tangent.
    arguments = Arguments((first,), [0])
    (first,) = (
        arguments.with_leaves(arguments.leaves)
        if arguments.converted or type(first) is int
        else (first,)
    )
    direction = ad.tree_map(
        lambda d: rng.normal(size=(*np.shape(d), 2)) @ [1, 1j * np.iscomplexobj(d)], gradient
    )
    direction = ad.tree_map(lambda d, v: v if np.iscomplexobj(d) else v.real, gradient, direction)
    y, slope = ad.jvp(
        case.function, (first, *rest), (direction, *[None] * len(rest)), backend="numpy"
    )
    terms = [
        np.real(np.conj(d) * v)
        for d, v in zip(float_leaves(gradient), float_leaves(direction), strict=True)
    ]
    size = sum(np.sum(np.abs(term)) for term in terms)
    assert y == pytest.approx(value, case.tolerance)
    assert slope == pytest.approx(
        sum(map(np.sum, terms)), abs=case.tolerance * (size + 1e-6), nan_ok=True
    )


def test_the_cases_are_found():
    assert (len(CORE), len(LOOPING)) == (27, 7)


@pytest.mark.parametrize("name", CORE)
def test_core_case_has_no_dynamic_line(name):
    case = CORE[name]
    assert ad.source(case.function, *case.args(), backend="numpy").dynamic_lines == []


@pytest.mark.parametrize("name", LOOPING)
def test_core_loop_runs_as_machine_code_only_on_the_native_back_end(name):
    case, before = CORE[name], kernels.COUNTS.runs
    ad.grad(case.function, backend="numpy")(*case.args())
    assert kernels.COUNTS.runs == before
    ad.grad(case.function, backend="native")(*case.args())
    assert kernels.COUNTS.runs > before


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("name", FIRST_WRITES)
def test_core_write_is_rejected_at_its_line(name, backend):
    function, args = CORE[name].function, CORE[name].args
    options = {"backend": backend, "mutation": "reject"}
    with pytest.raises(ad.MutationError) as by_grad:
        ad.grad(function, **options)(*args())
    with pytest.raises(ad.MutationError) as by_pullback:
        ad.pullback(function, *args(), **options)
    with pytest.raises(ad.MutationError) as by_source:
        ad.source(function, *args(), **options)
    for error in (by_grad.value, by_pullback.value, by_source.value):
        assert error.filename == function.__code__.co_filename
        assert linecache.getline(error.filename, error.lineno).strip() == FIRST_WRITES[name]


@pytest.mark.parametrize("name", [name for name in CORE if name not in FIRST_WRITES])
def test_core_case_without_a_write_is_not_rejected(name):
    assert verdict_on(CORE[name], backend="numpy", mutation="reject") == ("right", "")
