import io
import linecache
import math
import pdb
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.integrate import RK45

import adcompiler as ad

X = np.array([1.0, 2.0, 3.0])
CALLS = []


def smooth(rate, x):
    y = np.zeros(len(x))
    for i in range(1, len(x)):
        y[i] = rate * y[i - 1] + x[i]
    return np.sum(y**2)


def median_of(values):
    ordered = sorted(set(values))
    return ordered[len(ordered) // 2]


def dynamic(x):
    CALLS.insert(0, x)
    squares = []
    squares.append(median_of(x) ** 2)
    total = math.fsum(x) + squares[0]
    return total * x.flat[0]


def executed_text(function, *args):
    """The text of the generated module whose pullback runs for this call."""
    files = []

    def watch(frame, event, _):
        if event == "call" and frame.f_code.co_name.endswith("_pullback"):
            files.append(frame.f_code.co_filename)

    function(*args)
    sys.setprofile(watch)
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return "".join(linecache.getlines(*files))


def test_the_module_is_what_the_numpy_back_end_executes():
    source = ad.source(smooth, 0.5, X, backend="numpy")
    assert isinstance(source, ad.Source) and source.dynamic_lines == []
    assert str(source) == executed_text(ad.grad(smooth, backend="numpy"), 0.5, X)
    assert source.forward in str(source) and source.pullback in str(source)
    assert source.ir.startswith("function smooth\n")


def test_the_function_is_not_run_and_its_arguments_are_untouched():
    def overwrites(x):
        x[0] = x[1] ** 2
        return np.sum(x)

    x = X.copy()
    ad.source(overwrites, x)
    ad.source(dynamic, x)
    assert CALLS == [] and list(x) == [1, 2, 3]


def test_native_text_exists_only_for_loops_that_may_be_native():
    for backend in ("auto", "native"):
        assert "kernel forward(" in ad.source(smooth, 0.5, X, backend=backend).native
    assert ad.source(smooth, 0.5, X, backend="numpy").native is None
    assert ad.source(lambda x: math.sin(x), 0.5, backend="native").native is None


def test_each_dynamic_line_is_a_cause_and_not_a_consequence():
    lines = ad.source(dynamic, X).dynamic_lines
    assert {filename for filename, _, _ in lines} == {__file__}
    reasons = {linecache.getline(__file__, lineno).strip(): reason for _, lineno, reason in lines}
    expected = {
        "CALLS.insert(0, x)": "list",
        "ordered = sorted(set(values))": "set",
        "total = math.fsum(x) + squares[0]": "math.fsum",
        "return total * x.flat[0]": "'flat'",
    }
    assert list(reasons) == list(expected)
    for line, words in expected.items():
        assert words in reasons[line]


def test_the_general_form_is_a_module_that_names_its_dynamic_lines():
    source = ad.source(dynamic, X)
    exec(str(source), module := {})
    assert {"dynamic_forward", "dynamic_pullback"} <= set(module)
    assert "tape.call(" in source.forward and "tape.run_backward()" in source.pullback
    assert source.native is None
    for _, lineno, reason in source.dynamic_lines:
        assert f"# test_source.py:{lineno} is dynamic: {reason}\n" in str(source)


def test_a_written_argument_that_overlaps_another_is_dynamic():
    def accumulate(scale, out, x):
        out[0] = scale * x[1]
        return np.sum(out * x)

    shared = X.copy()
    assert ad.source(accumulate, 2.0, shared, X).dynamic_lines == []
    [(_, _, reason)] = ad.source(accumulate, 2.0, shared, shared[::-1]).dynamic_lines
    assert "share memory" in reason


def test_mistakes():
    with pytest.raises(TypeError, match="missing a required argument: 'x'"):
        ad.source(smooth, 0.5)
    with pytest.raises(ad.SourceError, match=r"numpy\.sin has a rule"):
        ad.source(np.sin, 0.5)
    with pytest.raises(ad.SourceError):
        ad.source(eval("lambda x: x * x"), 0.5)


def test_a_notebook_shows_each_line_beside_its_derivative():
    def f(x):
        y = np.sin(x)  # </pre><script>alert(1)</script> &amp;
        return np.sum(y * y)

    source, page = ad.source(f, X), ElementTree.fromstring(ad.source(f, X)._repr_html_())
    rows = [["".join(cell.itertext()) for cell in row] for row in page.iter("tr")]
    [*_, (place, users, generated)] = (row for row in rows if "np.sin" in row[1])
    assert place == f"test_source.py:{f.__code__.co_firstlineno + 1}" and "np.cos(x)" in generated
    assert users == "y = np.sin(x)  # </pre><script>alert(1)</script> &amp;"
    code = [line for line in (source.forward + source.pullback).splitlines() if "#" not in line]
    assert "\n".join(row[2] for row in rows).splitlines() == code
    assert {part.tag for part in page.iter()} == {"div", "table", "tr", "td", "pre", "span"}
    assert "is dynamic: a set or a dict has a key" in ad.source(median_of, X)._repr_html_()


def test_pdb_steps_through_generated_source():
    gradient, screen = ad.grad(smooth, backend="numpy"), io.StringIO()
    gradient(0.5, X)

    class Debugger(pdb.Pdb):
        user_call = user_return = user_exception = lambda *_: None

        def user_line(self, frame):
            if frame.f_code.co_name == "smooth_pullback":
                super().user_line(frame)

    keys = io.StringIO("list\ncontinue\n")
    Debugger(stdin=keys, stdout=screen, nosigint=True, readrc=False).runcall(gradient, 0.5, X)
    for line in ad.source(smooth, 0.5, X, backend="numpy").pullback.splitlines()[:4]:
        assert line in screen.getvalue()


def test_loops_that_stay_on_numpy_say_why():
    def filtered(x):
        for _ in range(len(x)):
            x = np.fft.fft(x).real
            for i in range(len(x)):
                x[i] = x[i] ** 2
        return np.sum(x)

    def laid_out(x):
        for _ in range(len(x)):
            x = 2 * x.T
        x.reshape(-1)[0] = 1
        return np.sum(x)

    first, source = filtered.__code__.co_firstlineno, ad.source(filtered, X)
    [(filename, lineno, reason)] = source.numpy_loops
    assert source.native and (filename, lineno) == (__file__, first + 1)
    assert "numpy.real may give a view" in reason and f"test_source.py:{first + 2}" in reason
    [(_, _, reason)] = ad.source(laid_out, np.ones((2, 2))).numpy_loops
    assert "order" in reason
    assert ad.source(smooth, 0.5, X).numpy_loops == []


def test_a_while_loop_that_an_untyped_object_ends():
    def stepped(rate):
        solver = RK45(lambda t, y: -rate * y, 0.0, [1.0], 1.0)
        while solver.status == "running":
            solver.step()
        return solver.y[0]

    (line,) = ad.source(stepped, 1.0).dynamic_lines
    assert line.lineno == stepped.__code__.co_firstlineno + 1
