"""Run the conformance cases on the device: python tests/gpu/cases.py [FILE ...] [-k WORD]."""

import argparse
import dataclasses
import importlib.util
import re
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1] / "conformance"))

import harness
import numpy as np
from moving import MODES, Trip, host_facing, is_on_device, to_device, to_host, translated
from verdicts import (
    Absent,
    add_options,
    assert_no_more_transfers,
    counted,
    noting,
    plain_call,
    report,
    verdict,
)

import adcompiler as ad

FILES = {path.stem: path for path in sorted(Path(harness.__file__).parent.glob("cases/*.py"))}

# For each reason, the cases whose gradients may make more transfers than their plain calls.
MORE_TRANSFERS = {
    "a look at what the call overwrote": ["faithful.solve_in_place_is_not_in_place"],
    "the check for repeated eigenvalues or singular values": [
        "hazards.eigenvalues_repeat_to_rounding_error",
        "programs.hubbard_chain_mean_field",
        "reported.leading_singular_triplet_of_rank_one_matrix",
        "reported.matrix_function_at_repeated_eigenvalue",
    ],
    "a cotangent goes back to where a differentiated value was fetched from": [
        "fields_physical.lift_by_discrete_vortices",
        "fields_physical.reflectance_of_a_coating",
        "libraries.median_and_geometric_mean",
    ],
    "the case gives `back` a cotangent on the host": ["hazards.back_called_twice_after_writes"],
    "a solver's equations are checked and solved on the host": [
        "solvers.bracketed_root_with_extra_arguments",
        "solvers.integral_with_an_active_limit",
        "solvers.newton_started_at_its_root",
    ],
}
# For each reason, the cases that take no part although their plain calls return.
LEFT_OUT = {
    "it differentiates `odeint`, which CuPy lacks, and its stated value does not call that": [
        "further.second_derivative_through_odeint"
    ],
    "beside its point, the plain call builds an array from a list of the device's numbers": [
        "edges.rotation_returns_the_identity_at_zero"
    ],
    "its rule multiplies a cotangent of the host by an array of the device": [
        "nested.custom_rule",
        "nested.custom_rule_in_forward_mode_and_nested",
    ],
    "the Cholesky factor of an indefinite matrix is undefined": [
        "language.library_errors_choose_the_fallback",
        "reported.handler_runs_after_part_of_try_body",
    ],
}


def load(stem, mode):
    """A file's cases, from a copy of its module whose globals are as that mode has them."""
    spec = importlib.util.spec_from_file_location(f"cases_{stem}_{mode}", FILES[stem])
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    before, scope = len(harness.CASES), vars(module)
    spec.loader.exec_module(module)
    cases, harness.CASES[before:] = harness.CASES[before:], []
    on_host = {name: value for name, value in scope.items() if not name.startswith("__")}
    on_device = translated(on_host, mode)
    scope.update(on_device)

    def building_on_host(build):
        def built(rng):
            scope.update(on_host)
            try:
                return build(rng)
            finally:
                scope.update(on_device)

        return built

    return [dataclasses.replace(case, build=building_on_host(case.build)) for case in cases]


def check(case, name, in_full):
    for reason, names in LEFT_OUT.items():
        if name in names:
            raise Absent(reason)
    first, second = case.draws()
    oracle = dataclasses.replace(second, plain=host_facing(case.plain))
    with plain_call():
        trip = Trip()
        case.plain(*trip.there(first.args()))
        wanted, plain_counts = counted(case.plain, *to_device(second.args()))
        if not (trip.owners or is_on_device(wanted)):
            raise ValueError("nothing is on the device")
        if not np.isfinite(float(wanted)):
            raise ValueError("the result is not finite")
    try:
        if case.plain is not case.function:  # its own calls of adcompiler are part of the measure
            with noting("the function itself:"):
                case.function(*to_device(first.args()))
                wanted, plain_counts = counted(case.function, *to_device(second.args()))
        differentiated = ad.value_and_grad(case.function)
        with noting("value_and_grad:"):
            differentiated(*to_device(first.args()))  # what it keeps must not show in the second
            args = to_device(second.args())
            (value, gradient), counts = counted(differentiated, *args)
            if case.plain is case.function:
                assert is_on_device(value) == is_on_device(wanted), f"the value is a {type(value)}"
            _assert_placed(gradient, second)
            gradient = to_host(gradient)
            _assert_right(oracle, to_host(value), gradient, to_host(args))
        if in_full:
            with noting("pullback:"):
                _check_pullback(second, float(wanted), gradient)
            with noting("jvp:"):
                _check_tangent(second, float(wanted), gradient)
    except ad.ADError as error:
        home = re.escape(Path(case.function.__code__.co_filename).name)
        if case.may_refuse and re.search(rf'{home}(:|", line )\d+', str(error)):
            return
        raise
    if not any(name in names for names in MORE_TRANSFERS.values()):
        numbers = sum(not isinstance(d, np.ndarray) for _, d in harness._leaves(gradient))
        assert_no_more_transfers(counts, plain_counts, numbers)


def _assert_right(oracle, value, gradient, args_after):
    """The oracle is slow to check, so that is done only when it finds a fault."""
    if reason := harness.fault(oracle, value, gradient, args_after):
        with plain_call():
            doubt = harness.oracle_fault(oracle)
        if doubt and "zero everywhere" not in doubt:
            raise Absent(doubt)
        raise AssertionError(reason)


def _assert_placed(gradient, case):
    moved = to_device(case.args())[0]
    for path, _ in harness._leaves(case.args()[0]):
        found, leaf = harness._at(gradient, path), harness._at(moved, path)
        assert is_on_device(found) == is_on_device(leaf), f"gradient {path} is a {type(found)}"


def _check_pullback(case, wanted, gradient):
    first, *rest = to_device(case.args())
    value, back = ad.pullback(lambda x: case.function(x, *rest), first)
    (found,) = back(1.0)
    _assert_placed(found, case)
    found = to_host(found)
    np.testing.assert_allclose(float(value), wanted, case.tolerance, 1e-12)
    for path, _ in harness._leaves(case.args()[0]):
        expected = harness._at(gradient, path)
        bound = case.tolerance * np.max(np.abs(np.nan_to_num(expected)), initial=1e-3)
        np.testing.assert_allclose(harness._at(found, path), expected, 0, bound, strict=True)


def _check_tangent(case, wanted, gradient):
    paths = [path for path, _ in harness._leaves(case.args()[0])]
    if not paths or set(paths) != {path for path, _ in harness._leaves(gradient)}:
        return  # an integer is differentiated as a float, which `jvp` does not do
    rng = np.random.default_rng(0)

    def drawn(d):
        v = rng.normal(size=(*np.shape(d), 2)) @ [1, 1j]
        v = np.asarray(v if np.iscomplexobj(d) else v.real, np.result_type(d))
        return v if isinstance(d, np.ndarray) else v[()]

    direction = ad.tree_map(drawn, gradient)
    terms = [np.real(np.conj(harness._at(gradient, p)) * harness._at(direction, p)) for p in paths]
    args = to_device(case.args())
    value, slope = ad.jvp(case.function, args, (to_device(direction), *[None] * len(args[1:])))
    size = sum(np.sum(np.abs(np.nan_to_num(term))) for term in terms)
    np.testing.assert_allclose(float(value), wanted, case.tolerance, 1e-12)
    bound = case.tolerance * (size + 1e-6)
    np.testing.assert_allclose(float(slope), sum(map(np.sum, terms)), 0, bound)


def verdicts(stem, mode, word="", in_full=False):
    for case in load(stem, mode):
        if word in (name := f"{stem}.{case.function.__name__}"):
            yield f"{name} [{mode}]", *verdict(check, case, name, in_full or mode == "cupy")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help=f"default: {' '.join(FILES)}")
    parser.add_argument("--all", action="store_true", help="pullback and jvp in all three modes")
    add_options(parser, [*MODES, "mixed"])
    options = parser.parse_args()
    stems = [Path(name).stem for name in options.files] or FILES
    modes = [options.mode] if options.mode else [*MODES, *["mixed"] * options.all]
    runs = [(stem, mode) for stem in stems for mode in modes]
    return report((v for run in runs for v in verdicts(*run, options.k, options.all)), options)


if __name__ == "__main__":
    sys.exit(main())
