import contextlib
import doctest
import functools
import importlib.util
import linecache
import os
import subprocess
import sys
import warnings
import zipfile
import zipimport

import numpy as np
import pytest

import adcompiler as ad


def slope(function, x=2.0):
    return ad.pullback(function, x)[1](1.0)[0]


def imported(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.fixture
def model(tmp_path):
    (path := tmp_path / "model.py").write_text("def f(x):\n    return 3.0 * x\n")
    return path


def test_edited_file_is_refused(model):
    f = imported(model).f
    model.write_text("def f(x):\n    return 5.0 * x\n")
    with pytest.raises(ad.SourceError, match="edited") as caught:
        slope(f)
    assert (caught.value.filename, caught.value.lineno) == (str(model), 1)
    assert "reload the module" in caught.value.remedy


def test_an_edit_after_the_first_derivative_spares_the_whole_file(model):
    model.write_text("def f(x):\n    return 3.0 * x\ndef g(x):\n    return 4.0 * x\n")
    module = imported(model)
    assert slope(module.f) == 3.0
    model.write_text("def f(x):\n    return 3.0 * x\ndef g(x):\n    return 60.0 * x\n")
    linecache.clearcache()
    assert slope(module.g) == 4.0


def test_an_edit_that_keeps_the_size_and_the_time(model):
    f, status = imported(model).f, model.stat()
    model.write_text("def f(x):\n    return 5.0 * x\n")
    os.utime(model, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(ad.SourceError, match="edited"):
        slope(f)


def test_edited_file_whose_old_text_is_remembered(model):
    f = imported(model).f
    linecache.getlines(str(model))
    model.write_text("def f(x):\n    return 50.0 * x\n")
    assert slope(f) == 3.0


def test_reloaded_file_gives_the_new_derivative(model):
    assert slope(imported(model).f) == 3.0
    model.write_text("def f(x):\n    return 50.0 * x\n")
    assert slope(imported(model).f) == 50.0


def test_edit_below_the_function_does_no_harm(model):
    f = imported(model).f
    model.write_text(model.read_text() + "\nOTHER = 1\n")
    assert slope(f) == 3.0


@pytest.mark.parametrize(
    "change", [lambda path: path.unlink(), lambda path: path.write_text("def (")]
)
def test_removed_or_broken_file(model, change):
    f = imported(model).f
    change(model)
    with pytest.raises(ad.SourceError):
        slope(f)


def test_module_in_a_zip_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "models.zip", "w") as archive:
        archive.writestr("zipped.py", "\f\n# \u2028\r\ndef f(x):\r\n    return x * x\n")
    spec = zipimport.zipimporter(str(tmp_path / "models.zip")).find_spec("zipped")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    assert slope(module.f) == 4.0


def test_notebook_cell(monkeypatch):
    text, name = "import math\ndef f(x):\n    return math.exp(x - 2)\n", "<cell 1>"
    monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
    exec(compile(text, name, "exec"), scope := {})
    assert slope(scope["f"]) == 1.0


def test_lambdas_on_one_line():
    double, square, outer = lambda x: 2 * x, lambda x: x * x, lambda x: (lambda y: x * y * y)(x)
    assert (slope(double), slope(square), slope(outer)) == (2.0, 4.0, 12.0)


def test_constant_lambdas_on_one_line():
    outside = lambda x: 2, lambda x: -3, lambda x: 2.5, lambda x: 2

    def f(x):
        inside = lambda x: 5, lambda x: 7, lambda x: 5, lambda x: x
        return sum(k * g(x) * x for k, g in enumerate([*outside, *inside], 1))

    assert ad.grad(f)(1.0) == 2 - 6 + 7.5 + 8 + 25 + 42 + 35 + 16


def test_file_in_another_encoding(tmp_path):
    text = "# coding: latin-1\ndef f(é):\n    return len('ü') * é * é\n"
    (path := tmp_path / "latin.py").write_bytes(text.encode("latin-1"))
    assert slope(imported(path).f) == 4.0


def test_comments_that_are_not_utf_8(model):
    f = imported(model).f
    model.write_bytes(model.read_bytes() + "# Größe".encode("cp1252"))
    assert slope(f) == pytest.approx((f(2 + 1e-6) - f(2 - 1e-6)) / 2e-6)


def test_function_made_from_a_string():
    made = eval("lambda x: 2 * x")
    with pytest.raises(ad.SourceError, match="cannot be found") as caught:
        slope(lambda x: made(x))
    assert "lambda x: made(x)" in str(caught.value) and "in a file" in caught.value.remedy
    assert slope(lambda x: x * made(3.0)) == 6.0


CLEAN = """\
def f(rate):  # über
    unit, total = "µm", 0.0
    for größe in (1.0, 2.0):
        total += len(unit) * größe * \\
            rate ** 2
    pair = "é", lambda: rate, "ü", lambda: 2 * rate
    return total + pair[3]() + len('''a
    b'''.strip("a\\n\\t ")) * rate
"""
FORMS = {
    "clean": CLEAN.encode(),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "tabs": CLEAN.replace("    ", "\t").encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "coding": f"#!/bin/python\n# -*- coding: cp1252 -*-\n{CLEAN}".encode("cp1252"),
    "form feed": f"\f\n# \x1c \x85 \u2028\n{CLEAN}".encode(),
    "no last newline": CLEAN.rstrip().encode(),
    "unnormalised names": CLEAN.replace("rate", "\ufb01\u00b5").encode(),
}


@pytest.mark.parametrize("path", ["typed", "general"])
@pytest.mark.parametrize("form", FORMS)
def test_files_as_editors_save_them(tmp_path, form, path):
    (file := tmp_path / "modèle 1.py").write_bytes(FORMS[form])
    f = imported(file).f
    assert slope(f if path == "typed" else lambda x: sorted([f(x)], key=id)[0]) == 27.0


@pytest.mark.parametrize("form", FORMS)
def test_such_files_in_a_zip_file(tmp_path, form):
    with zipfile.ZipFile(tmp_path / "models.zip", "w") as archive:
        archive.writestr("zipped.py", FORMS[form])
    spec = zipimport.zipimporter(str(tmp_path / "models.zip")).find_spec("zipped")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    assert slope(module.f) == 27.0


def test_a_message_marks_the_right_one_of_two_that_are_alike():
    _, second = lambda x: np.array(x).data, lambda x: np.array(x).data
    with pytest.raises(ad.UnsupportedError) as caught:
        slope(second)
    line, marks = caught.value.where[0].excerpt()
    assert marks.index("^") == line.rindex("np.array(x).data")


def test_the_warnings_of_the_import_are_not_repeated(model):
    model.write_text("def f(x):\n    return x * len('\\d') * (2 is 2)\n")
    with pytest.warns((SyntaxWarning, DeprecationWarning)):
        f = imported(model).f
    with warnings.catch_warnings(record=True, action="always") as shown:
        before = list(warnings.filters)
        assert slope(f) == slope(lambda x: sorted([f(x)], key=id)[0]) == 2.0
        assert shown == [] and warnings.filters == before


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args):
        return 2 * function(*args)

    return wrapper


@doubled
@doubled
def cube(x):
    return x**3


class Scale:
    def __init__(self, by):
        self.by = by

    def __call__(self, x):
        return self.by * x

    @classmethod
    def square(cls, x):
        return x * x


def asserting(x):
    assert x > 0, "pytest rewrites this"
    return 7 * x


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (cube, 48),
        (cube.__wrapped__, 24),
        (doubled(lambda x: x), 2),
        (functools.partial(lambda a, x, b: a * b * x, 2.0, b=3.0), 6),
        (Scale(5.0), 5),
        (Scale(5.0).__call__, 5),
        (Scale.square, 4),
        (functools.partial(doubled(Scale(5.0))), 10),
        (asserting, 7),
    ],
)
def test_what_is_called_is_what_is_differentiated(function, expected):
    assert ad.grad(function)(2.0) == slope(function) == expected


def test_doctest():
    text = """
    >>> def f(x):
    ...     return 3 * x * x
    >>> ad.grad(f)(2.0), ad.grad(lambda x: x * f(x))(1.0)
    (12.0, 9.0)
    """
    test = doctest.DocTestParser().get_doctest(text, {"ad": ad}, "example", None, 0)
    assert tuple(doctest.DocTestRunner().run(test)) == (0, 2)


CELLS = [
    "import math, adcompiler as ad\n%env A=1\ndef f(x):\n    return math.sin(x - 2) * 3",
    "def g(x):\n    return 2 * f(x)\nprint('first', ad.grad(g)(2.0))",
    "from __future__ import annotations\ndef f(x: Real):\n    return 5 * x",
    "import asyncio\nawait asyncio.sleep(0)\nprint('second', ad.grad(lambda x: x * g(x))(2.0))",
    "%%time\ndef h(x):\n    return 7 * x\nprint('third', ad.grad(h)(2.0))",
    "%time print('fourth', ad.grad(lambda x: 8 * x)(2.0))",
    "%timeit -n 1 -r1 print('fifth', ad.grad(lambda x: x * h(x))(2.0))",
]


def test_ipython_cells(tmp_path):
    pytest.importorskip("IPython")
    program = (
        "from IPython import InteractiveShell\n"
        f"for cell in {CELLS}: InteractiveShell.instance().run_cell(cell, store_history=True)"
    )
    environment = {**os.environ, "IPYTHONDIR": str(tmp_path)}
    command = [sys.executable, "-c", program]
    printed = subprocess.run(command, env=environment, capture_output=True, text=True).stdout
    for line in ("first 6.0", "second 40.0", "third 7.0", "fourth 8.0", "fifth 28.0"):
        assert line in printed, printed


TYPED_IN = (
    "import adcompiler as ad\ndef f(x):\n return 3 * x * x\n\n"
    "print('slope', ad.grad(lambda x: x + f(x))(2.0))\n"
)


@pytest.mark.parametrize("manner", ["-i", "-c"])
def test_the_prompt_has_source_from_python_3_13(manner):
    command = [sys.executable, manner, *[TYPED_IN] * (manner == "-c")]
    done = subprocess.run(command, input=TYPED_IN, capture_output=True, text=True)
    if sys.version_info >= (3, 13):
        assert "slope 13.0" in done.stdout, done.stderr
    else:
        assert "SourceError" in done.stderr and "Define it in a file" in done.stderr


@pytest.mark.skipif(sys.version_info < (3, 13) or os.name != "posix", reason="needs the new REPL")
def test_the_prompt_on_a_terminal(tmp_path):
    import pty

    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "PYTHON_HISTORY": str(tmp_path / "history")}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([sys.executable, "-q"], env=environment, **streams):
        os.close(theirs)
        shown = os.read(ours, 4096)
        os.write(ours, f"{TYPED_IN}exit()\n".encode())
        with contextlib.suppress(OSError):  # raised once the other end is closed
            while part := os.read(ours, 4096):
                shown += part
    os.close(ours)
    assert b"slope 13.0" in shown
