import csv
import datetime
import decimal
import fractions
import importlib
import io
import json
import logging
import math
import os
import queue
import sys
import tempfile
import threading
import warnings

import mpmath
import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.sparse.linalg
import scipy.special
import scipy.stats
from tape.verdicts import POINT, check, modes, refused, right

import adcompiler as ad

READERS = {
    "float": lambda text: float(text),
    "complex": lambda text: complex(text).real,
    "float64": lambda text: np.float64(text),
    "array": lambda text: np.array([text], dtype=float)[0],
    "astype": lambda text: np.array([text]).astype(float)[0],
    "loadtxt": lambda text: np.loadtxt(io.StringIO(text))[()],
    "json": lambda text: json.loads(f'{{"v": {text}}}')["v"],
    "decimal": lambda text: float(decimal.Decimal(text)),
    "fraction": lambda text: float(fractions.Fraction(text)),
    "eval": lambda text: eval(text, {}),
    "map": lambda text: next(map(float, [text])),
    "fill": lambda text: ((a := np.zeros(1)).fill(text), a[0])[1],
    "element": lambda text: ((a := np.zeros(1)).__setitem__(0, text), a[0])[1],
}
WRITERS = {
    "str": lambda v: str(v),
    "percent": lambda v: "%.17g" % v,  # noqa: UP031
    "format": lambda v: "{}".format(v),  # noqa: UP032
    "method": lambda v: float(v).__repr__(),
    "json": lambda v: json.dumps(v),
    "array": lambda v: np.array2string(np.array(v)),
    "print": lambda v: (print(v, file=(out := io.StringIO())), out.getvalue())[1],
    "csv": lambda v: (csv.writer(out := io.StringIO()).writerow([v]), out.getvalue())[1],
    "error": lambda v: str(ValueError(v)),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_parsed_text(read):
    refused()(lambda x: x[1] * read(f"{x[0]}"))()


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_written_text(write):
    check(lambda x: x[1] * bool(write(x[0])))
    refused("text")(lambda x: x[1] * float(write(x[0])))()


@right
def test_literals_are_parsed_after_printing(x):
    label = f"{x[0]:.3f}"
    zeros = np.zeros(2, dtype="float64") + np.pad(x[:1], (0, 1), "edge")
    return min(x[1], float("inf")) * float("1e-3") * len(label) + zeros[1]


@refused("text")
def test_through_a_file(x):
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := os.path.join(folder, "state.npy"), x)
        return np.load(path)[0] * x[1]


ESCAPES = {
    "decimal": lambda v: float(decimal.Decimal(v)),
    "fraction": lambda v: float(fractions.Fraction(v)),
    "mpmath": lambda v: float(mpmath.sin(float(v))),
    "hex": lambda v: float.fromhex(float(v).hex()),
    "timedelta": lambda v: (datetime.timedelta(days=1) * float(v)).total_seconds(),
    "queue": lambda v: ((q := queue.Queue()).put(v), q.get())[1],
    "thread": lambda v: (threading.Thread(target=math.sin, args=(v,)).start(), v)[1],
    "frompyfunc": lambda v: np.frompyfunc(lambda t: t * v, 1, 1)(2.0),
    "ufunc": lambda v: scipy.special.pro_cv(1, 2, v),
    "nditer": lambda v: sum(np.nditer(np.array([v]), ["buffered"], op_dtypes=complex)).real,
    "brute": lambda v: scipy.optimize.brute(lambda t: (t[0] - v) ** 2, [(0, 2)])[0],
    "quad_vec": lambda v: scipy.integrate.quad_vec(lambda t: t * v, 0, 1)[0],
    "lsqr": lambda v: scipy.sparse.linalg.lsqr(np.eye(2), np.array([v, 1.0]))[0][0],
}


@pytest.mark.parametrize("escape", ESCAPES.values(), ids=ESCAPES)
def test_escapes(escape):
    refused()(lambda x: escape(x[0]))()


@right
def test_solver_on_constants(x):
    root = scipy.optimize.brentq(lambda t: t * t - 2, 0, 2)
    return root * x[0] * fractions.Fraction(1, 3) + scipy.optimize.rosen(x)


@right
def test_library_code_with_generated_helpers(x):
    return scipy.stats.expon.logpdf(x, scale=x[0]).sum() + scipy.stats.skew(x)


STATE = {}


@refused("callback reaches")
def test_callback_that_reads_a_global_by_name(x):
    STATE["level"] = x[0]
    return scipy.optimize.brentq(lambda t: t - globals()["STATE"]["level"], 0, 2)


def test_generator_made_outside_reads_an_active_global():
    def f(x, outside):
        STATE["level"] = x
        return next(outside)

    for outside in (STATE["level"] * k for k in (2, 3)), map(lambda k: STATE["level"] * k, [2]):
        with pytest.raises(ad.UnsupportedError, match="made outside"):
            ad.pullback(f, 1.0, outside, argnums=0)


INSTALLED = """
import numpy as np
CONFIG, SCRATCH = {}, np.ones(4)

class Defaults:
    gain = 1.0

def simulate():
    return CONFIG["rate"] ** 2

def gain():
    return Defaults.gain * 3

def refill(value):
    SCRATCH[:] = value
"""


def test_installed_package_with_state(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "installed_model.py").write_text(INSTALLED)
    monkeypatch.syspath_prepend(folder)
    package = importlib.import_module("installed_model")
    monkeypatch.delitem(sys.modules, "installed_model")

    def f(x):
        package.CONFIG["rate"], package.Defaults.gain = x[0], x[1]
        package.refill(2.0)
        total = np.sum(package.SCRATCH * x)
        package.refill(5.0)
        return total + package.simulate() * package.gain()

    check(f)


def test_function_without_source():
    exec("def double(v): return 2 * v", scope := {})
    check(lambda x: scope["double"](3.0) * x[0])
    refused("cannot be found")(lambda x: scope["double"](x[0]))()


@refused("computed inside")
def test_logging_handler_that_computes(x):
    class Doubler(logging.Handler):
        def emit(self, record):
            self.last = 2 * record.args[0]

    logger = logging.Logger("model")
    logger.addHandler(handler := Doubler())
    logger.error("%s", x[0])
    return handler.last


def noisy(x):
    print("loss", round(x[0], 2), x[:2], [x[1]])
    logging.getLogger("model").warning("at %.1f", x[0])
    warnings.warn(f"large: {x[1]}", stacklevel=1)
    deprecated(x)
    np.testing.assert_allclose(x, x)
    return x[0] * np.random.default_rng(0).random() + np.max(np.log(x - 1), initial=0, where=x > 1)


def deprecated(x):
    warnings.warn("old", DeprecationWarning, stacklevel=2)


def test_side_effects_are_those_of_the_plain_call(capsys, caplog):
    def effects(function):
        caplog.clear()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            function(np.array(POINT))
        warned = [(str(w.message), w.filename, w.lineno) for w in caught]
        logged = [(r.getMessage(), r.pathname, r.lineno, r.funcName) for r in caplog.records]
        return capsys.readouterr().out, warned, logged

    for differentiated in modes(noisy):
        assert effects(differentiated) == effects(noisy)
