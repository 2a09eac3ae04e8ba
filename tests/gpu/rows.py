"""Run the rows of rules on the device: python tests/gpu/rows.py [TABLE ...] [-k WORD] [--all]."""

import argparse
import importlib
import sys
import types
from pathlib import Path

if __name__ == "__main__":
    sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("conformance", "rules")]

import numpy as np
import table
from library import IS_REAL
from moving import MODES, is_on_device, to_device, to_host, translated
from verdicts import (
    ABSENT,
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
from adcompiler.runtime.naming import dotted_name

FOLDER = Path(table.__file__).parent
WITHOUT_MIRROR = [
    f"scipy_{x}" for x in ["integrals", "minima", "objects", "solvers", "sparse", "spectra"]
]
TABLES = [path.stem.removeprefix("rows_") for path in sorted(FOLDER.glob("rows_*.py"))]
TABLES = [name for name in TABLES if name not in WITHOUT_MIRROR]

# For each reason, the functions whose gradients may make more transfers than their plain calls.
MORE_TRANSFERS = {
    "CuPy uploads a named window's coefficients, which the rule asks for again": [
        "scipy.signal.istft",
        "scipy.signal.stft",
    ],
    "the kernel's length follows from sigma, which these rows put on the device": [
        "scipy.ndimage.gaussian_filter",
        "scipy.ndimage.gaussian_filter1d",
    ],
    "the check for repeated eigenvalues or singular values": [
        "numpy.linalg.eig",
        "numpy.linalg.eigh",
        "numpy.linalg.eigvals",
        "numpy.linalg.eigvalsh",
        "numpy.linalg.lstsq",
        "numpy.linalg.svd",
        "numpy.polyfit",
    ],
    "a cotangent goes back to where a differentiated value was fetched from": [
        "numpy.fromiter",
        "numpy.ndarray.tolist",
    ],
    "the rule reads what the plain call does, or uploads it, a second time": [
        "numpy.arange",
        "numpy.atleast_3d",
        "numpy.lib.stride_tricks.sliding_window_view",
    ],
    "a look at what the call overwrote": ["adcompiler.rules.numpy.quantiles.median"],
    "the check for dependent columns": ["numpy.linalg.qr"],
}

# For each reason, parts of the titles of rows that take no part although their plain calls return.
LEFT_OUT = {}
if IS_REAL:
    LEFT_OUT["CuPy's atomic extremes round to single precision"] = ["maximum.at", "minimum.at"]
    LEFT_OUT["threads race where the operand is the target"] = ["effects.add+add.at+stack"]
if table.is_too_new("2.2"):
    LEFT_OUT["this NumPy takes a list of CuPy's arrays, and CuPy does not"] = ["arrays.trim_zeros:"]


class Binding:
    """Copies of the tables' functions, which see their globals and cells as one mode has them."""

    def __init__(self, mode):
        self.mode, self.scopes, self.copies = mode, {}, {}

    def __call__(self, value):
        return translated(value, self.mode, self._copy)

    def _copy(self, function):
        if Path(function.__code__.co_filename).parent != FOLDER:
            return function
        if function not in self.copies:
            is_new = function.__module__ not in self.scopes
            scope = self.scopes.setdefault(function.__module__, {})
            cells = tuple(types.CellType() for _ in function.__closure__ or ())
            copy = self.copies[function] = types.FunctionType(
                function.__code__, scope, closure=cells
            )
            copy.__defaults__, copy.__kwdefaults__ = self(
                (function.__defaults__, function.__kwdefaults__)
            )
            for cell, old in zip(cells, function.__closure__ or (), strict=True):
                cell.cell_contents = self(old.cell_contents)
            for name, value in function.__globals__.items() if is_new else ():
                scope[name] = value if name.startswith("__") else self(value)
        return self.copies[function]


def _moved(args):
    return to_device(table._copies(args))


def _like(values, model):
    """A copy of a cotangent, each part on the device if that part of `model` is."""
    if isinstance(values, (tuple, list)):
        parts = [_like(part, like) for part, like in zip(values, model, strict=True)]
        return getattr(values, "_make", type(values))(parts)
    return to_device(np.array(values)) if values is not None and is_on_device(model) else values


def _assert_same_value(found, plain, tolerance):
    assert type(found) is type(plain), f"a {type(found)} in place of a {type(plain)}"
    if isinstance(plain, (tuple, list)):
        for part, expected in zip(found, plain, strict=True):
            _assert_same_value(part, expected, tolerance)
    elif plain is not None:  # atomic sums have no fixed order, so the last digits may differ
        found, plain = np.asarray(to_host(found)), np.asarray(to_host(plain))
        np.testing.assert_allclose(found, plain, tolerance / 100, tolerance / 100, strict=True)


def _assert_close(gradients, expected, args, tolerance):
    for k, (gradient, arg) in enumerate(zip(gradients, args, strict=True)):
        assert is_on_device(gradient) == isinstance(arg, np.ndarray), f"{k} is a {type(gradient)}"
    table._assert_close(to_host(list(gradients)), expected, args, tolerance)


def _on_device(value):
    is_nested = isinstance(value, (tuple, list))
    return any(map(_on_device, value)) if is_nested else is_on_device(value)


def check(row, call, variant, args, steps, mode="cupy"):
    tolerance = row.slack * table.TOLERANCE[np.float32 if "single" in variant else np.float64]

    def on_host(*args):
        return to_host(call(*_moved(args)))

    with plain_call():
        plain, plain_counts = counted(call, *_moved(args))
        if not _on_device([plain, *_moved(args)]):
            raise ValueError("nothing is on the device")
        weights = table._weights(on_host(*args), np.random.default_rng(1))
        expected = table._finite_differences(on_host, args, weights)
        if not all(np.all(np.isfinite(slopes)) for slopes in expected):
            raise ValueError("it has no finite differences")
        seed = _like(weights, plain)
        loss = table._as_users_function(call, len(args), seed)
        wanted, loss_counts = counted(loss, *_moved(args))
    rng, spent = np.random.default_rng(2), []
    direction = [table._weights(arg, rng) for arg in args]

    def pulled(seed, *args):
        y, back = ad.pullback(call, *args)
        return y, back(seed)

    with noting("pullback:"):
        try:
            pulled(_like(weights, plain), *_moved(args))
        except ad.NonFiniteError as error:
            if "phase" in str(error):  # LAPACK fixes a complex vector's, and cuSOLVER need not
                raise Absent("it depends on a phase") from error
            raise
        (y, gradients), counts = counted(pulled, _like(weights, plain), *_moved(args))
        _assert_same_value(y, plain, tolerance)
        _assert_close(gradients, expected, args, tolerance)
        spent.append(("pullback:", counts, plain_counts))
    if "value_and_grad" in steps:
        with noting("value_and_grad:"):
            differentiated = ad.value_and_grad(loss, tuple(range(len(args))))
            differentiated(*_moved(args))
            (value, gradients), counts = counted(differentiated, *_moved(args))
            assert is_on_device(value) == is_on_device(wanted), f"the value is a {type(value)}"
            np.testing.assert_allclose(float(value), float(wanted), *[tolerance / 100] * 2)
            _assert_close(gradients, expected, args, tolerance)
            spent.append(("value_and_grad:", counts, loss_counts))
    if "jvp" in steps:
        with noting("jvp:"):
            short = _like([v / 1024 for v in direction], _moved(args))  # it fits in half precision
            y, dy = ad.jvp(call, _moved(args), short)
            _assert_same_value(y, plain, tolerance)
            assert _on_device(dy) == _on_device(seed), f"the tangent is a {type(dy)}"
            scale = sum(np.sum(np.abs(g * v)) for g, v in zip(expected, direction, strict=True))
            is_half = getattr(dy, "dtype", None) == np.float16
            bound = (np.finfo(np.float16).eps.item() if is_half else tolerance) * max(scale, 1)
            slope = 1024 * float(table._paired(to_host(dy), weights))
            np.testing.assert_allclose(slope, table._paired(expected, direction), 0, bound)
    if "hvp" in steps and row.twice and variant in ("real", "complex"):
        with noting("hvp:"):
            _check_second_order(call, args, seed, direction, 20 * tolerance)
    excused = {name for names in MORE_TRANSFERS.values() for name in names}
    if not excused & set(map(dotted_name, row.covers)):
        numbers = sum(not is_on_device(x) for x in _moved(args))
        for step, *counts in spent:
            with noting(step):  # given a number alone, NumPy's function runs on the host
                assert_no_more_transfers(*counts, numbers * (2 if mode == "dispatch" else 1))


def _check_second_order(call, args, seed, direction, tolerance):
    def loss(args):
        with np.errstate(all="ignore", call=None):  # `call` keeps it on the tape, which runs rules
            score = table._paired(call(*args), seed)
        return score + score * score / 8

    def gradient_at(step):
        moved = table._copies(args)
        for k, v in enumerate(direction):
            moved[k] += step * v
        return to_host(ad.grad(loss)(to_device(moved)))

    pairs = zip(gradient_at(table.STEP), gradient_at(-table.STEP), strict=True)
    expected = [(ahead - behind) / (2 * table.STEP) for ahead, behind in pairs]
    found = ad.hvp(loss)(_moved(args), _like(direction, _moved(args)))
    _assert_close(found, expected, args, tolerance)


def _sampled(number, mode, variants):
    """For a short run: the variants to try until one takes part, and the steps after `pullback`.

    Those steps compile, which is slow, so neighbouring rows share them out.
    """
    if mode == "cupy":
        return variants, [("value_and_grad",), ("jvp",), ("value_and_grad",), ()][number % 4]
    start = 1 + number % max(len(variants) - 1, 1)
    return variants[start:] + variants[:start], {1: ("value_and_grad",), 3: ("hvp",)}.get(
        number % 8, ()
    )


def verdicts(name, mode, word="", in_full=False):
    bound = Binding(mode)
    for number, row in enumerate(importlib.import_module(f"rows_{name}").ROWS):
        if word not in (title := f"{name}.{row}"):
            continue
        reasons = [why for why, parts in LEFT_OUT.items() if any(part in title for part in parts)]
        if reasons:
            yield f"{title} [{mode}]", ABSENT, reasons[0], None
            continue
        variants, steps = list(row.cases()), ("value_and_grad", "jvp", "hvp")
        if not in_full:
            variants, steps = _sampled(number, mode, variants)
        for variant, args in variants:
            found = verdict(check, row, bound(row.call), variant, args, steps, mode)
            yield f"{title} [{mode}, {variant}]", *found
            if not in_full and found[0] != ABSENT:
                break


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"default: {' '.join(TABLES)}")
    parser.add_argument(
        "--all", action="store_true", help="every step and variant, not CI's sample"
    )
    add_options(parser, MODES)
    options = parser.parse_args()
    names = [Path(name).stem.removeprefix("rows_") for name in options.tables] or TABLES
    runs = [(name, mode) for name in names for mode in MODES if options.mode in (None, mode)]
    return report((v for run in runs for v in verdicts(*run, options.k, options.all)), options)


if __name__ == "__main__":
    sys.exit(main())
