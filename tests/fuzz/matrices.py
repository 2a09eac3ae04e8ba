"""Compares a program's sparse and flat matrices with dense ones, and `vmap` with a Python loop.

The dense matrix comes from the NumPy back end, a column at a time, which the other modes judge.
"""

import contextlib
import copy
import warnings
from dataclasses import replace
from unittest import mock

import numpy as np
from fuzz.judge import Rereads, everything_fused, imported, outcome_of
from fuzz.oracle import ARGNUMS, Mismatch, Oracle, agree, arguments, state_of

import adcompiler as ad
from adcompiler.driver.batch_kernels import BatchKernel
from adcompiler.matrices import elimination, lanes, planners, plans, term_runs, tiles

_SAME_LAYOUTS = 5 * 7 * 8 * 11 * 13  # seeds so far apart give other numbers, and the same n
_CALLS = 6
_WAYS = (
    {},
    {(elimination, "_SHALLOW"): 0},  # from both ends
    {(plans, "_MOST_STEPS"): -1000},  # in lanes
    {(term_runs, "_SHORTEST_RUN"): 3},
    {  # in tiles and fans
        (plans, "_MOST_STEPS"): -1000,
        (lanes, "_WIDEST_FOR_FEW"): 0,
        (lanes, "FEWEST_EDGES"): 2,
        (tiles, "FEWEST_EDGES"): 1,
    },
)


def _points(program):
    steps = (0, _SAME_LAYOUTS, 2 * _SAME_LAYOUTS + 5 * 7 * 11 * 13)
    return [replace(program, seed=program.seed + step) for step in steps]


def _tolerance(program):
    return 2e-3 if program.is_single else 1e-7


def _is_sound(program, f):
    """Whether rounding leaves the program's slopes as they are."""
    return Oracle(program, f, 1).slopes is not None


def _plain(function, *args):
    try:
        return function(*args), None
    except Exception as error:
        return None, type(error)


@contextlib.contextmanager
def _watching_plans(way):
    made = []

    def plan(*args):
        made.append(plans.Plan(*args))
        return made[-1]

    with contextlib.ExitStack() as stack:
        for (module, name), value in way.items():
            stack.enter_context(mock.patch.object(module, name, value))
        stack.enter_context(mock.patch.object(planners, "Plan", plan))
        yield made


def _matrices(program, f, backend):
    is_hessian, is_sparse = program.seed % 3 == 2, backend == "numpy" or program.seed % 4 > 0
    kind, settings = (ad.hessian, {"has_aux": True}) if is_hessian else (ad.jacobian, {})
    ours = kind(f, ARGNUMS, flat=True, sparse=is_sparse, backend=backend, **settings)
    dense, words = kind(f, ARGNUMS, flat=True, backend="numpy", **settings), set()
    for point in _points(program):
        wanted, raised = _plain(dense, *(reference := arguments(point)))
        if raised and issubclass(raised, ad.ADError):
            return ["refused"]
        with _watching_plans(_WAYS[program.seed // 12 % len(_WAYS)]) as made:
            found = outcome_of(point, raised, ours, *(args := arguments(point)))[0]
        words.update("lanes" if plan.sweeps else "sums" for plan in made)
        if raised:
            continue
        found, wanted = (found[0], wanted[0]) if is_hessian else (found, wanted)
        found = found.toarray() if is_sparse else found
        sides = [found, *state_of(args)], [wanted, *state_of(reference)]
        if agree(*sides, _tolerance(point)):
            words.add("hessian" if is_hessian else "jacobian")
        elif backend == "numpy" or _is_sound(point, f):
            raise Mismatch("gradient", f"at {point.seed} a matrix is off by {found - wanted}")
    return sorted(words)


def _rows(program):
    """Each call has an x, an s and an idx of its own, and shares the rest."""
    rng, (x, matrix, s, w, idx, n, env) = np.random.default_rng(program.seed), arguments(program)
    x, s = x + rng.uniform(-0.3, 0.3, (_CALLS, len(x))), s + rng.uniform(0, 0.3, _CALLS)
    return x, matrix, s, w, np.array([rng.permutation(idx) for _ in s]), n, env


def _looped(f, x, matrix, s, w, idx, n, env):
    results = [
        f(*row) for row in ((a, matrix, b, w, c, n, env) for a, b, c in zip(x, s, idx, strict=True))
    ]
    return [np.stack(part) for part in zip(*map(_leaves, results), strict=True)]


def _leaves(tree):
    return [x for part in tree for x in _leaves(part)] if type(tree) in (tuple, list) else [tree]


def _on_copies(f):
    """Most programs write to their arguments, and such calls are not independent."""

    def call(x, matrix, s, w, idx, n, env):
        own = copy.copy(env)
        own.v = env.v.copy()
        return f(x.copy(), matrix.copy(), s, w.copy(), idx.copy(), n, own)

    # Code that keeps meeting other callees is no longer compiled, so each has code of its own.
    call.__code__ = call.__code__.replace()
    return call


@contextlib.contextmanager
def _watching_batches():
    finished, rows = [], BatchKernel.rows

    def watched(*args):
        finished.append(rows(*args))
        return finished[-1]

    with mock.patch.object(BatchKernel, "rows", watched):
        yield finished


def _mapped(program, original, backend):
    f = _on_copies(original) if program.seed // 4 % 4 else original

    def taken(backend):
        is_gradient = program.seed // 2 % 2
        return ad.value_and_grad(f, ARGNUMS, has_aux=True, backend=backend) if is_gradient else f

    wanted, raised = _plain(_looped, taken("numpy"), *(reference := _rows(program)))
    if raised and issubclass(raised, ad.ADError):
        return ["refused"]
    mapped = ad.vmap(taken(backend), (0, None, 0, None, 0, None, None), backend=backend)
    with _watching_batches() as finished:
        found, ran = outcome_of(program, raised, mapped, *(args := _rows(program)))
    if raised:
        return ran
    sides = [*_leaves(found), *state_of(args)], [*wanted, *state_of(reference)]
    if agree(*sides, _tolerance(program)):
        return ["vmap", *["vmap in kernels"] * ("kernels" in ran), *["one kernel"] * any(finished)]
    if backend == "numpy" or (
        _is_robust_loop(taken("numpy"), program) and _is_sound(program, original)
    ):
        raise Mismatch("value", f"vmap gives {sides[0]}, not {sides[1]}")
    return []


def _is_robust_loop(f, program):
    """Calls that write to what they share can amplify rounding, each that of the one before."""
    exact, moved = _rows(program), _rows(program)
    for array in (moved[0], moved[1], moved[3], moved[-1].v):
        array *= 1 + 8 * np.finfo(array.dtype).eps
    sides = (_looped(f, *args) + state_of(args) for args in (exact, moved))
    return agree(*sides, _tolerance(program) / 1e3)


def judge_matrices(program, backends=("numpy", "fused")):
    """Raises Mismatch, or says for each back end what was compared."""
    verdicts = {}
    with imported(program) as f, warnings.catch_warnings(action="ignore"):
        for backend in backends:
            chosen = "numpy" if backend == "numpy" else "native"
            with everything_fused(backend == "fused"), contextlib.suppress(Rereads):
                verdicts[backend] = [*_matrices(program, f, chosen), *_mapped(program, f, chosen)]
    return verdicts
