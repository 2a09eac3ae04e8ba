"""Unedited code is believed however it was compiled, and edited code never is."""

import ast
import itertools
import marshal
import os
import py_compile
import subprocess
import sys

import pytest
from frontend.test_source import imported, slope

import adcompiler as ad
from adcompiler.frontend.bytecode import same_code

BODY = """\
def f(x, y=2.0):
    "A docstring."
    assert x > 0, "a message"
    double, square = lambda v: 2 * v, lambda v: v * v
    total = sum(v * x for v in (1, 2)) + sum(v * y for v in (3, 4) if v or x)
    for k in range(3):
        if k == 1:
            continue
        total -= round(k, ndigits=0) * x
    try:
        total += double(x) - square(x)
    except ValueError:
        total = 0.0
    total *= 1.0
    return total
"""
SLOPE = 3 - 2 + 2 - 4  # at 2

EDITS = [
    ("2 * v", "3 * v"),
    ("2 * v", "2.* v"),
    ("2 * v", "2 + v"),
    ("(1, 2)", "(2, 1)"),
    ("= 0.0", "= -0.0"),
    ("v * x for", "x * v for"),
    ("v * y for", "v * x for"),
    ("v or x", "v and x"),
    ("double(x) - square(x)", "square(x) - double(x)"),
    ("lambda v: 2 * v, lambda v: v * v", "lambda v: v * v, lambda v: 2 * v"),
    ("k == 1", "k != 1"),
    ("if k == 1", "if not k == 1"),
    ("continue", "break"),
    ("continue", "pass"),
    ("        total -=", "    total -="),
    ("    total *=", "        total *="),
    ("ndigits=0", "number=0"),
    ("x, y=2.0", "y, x=2.0"),
    ("(x)\n    except ValueError:\n ", "(x)\n    finally:\n "),
    ("return total", "yield total"),
]


@pytest.mark.parametrize(("old", "new"), EDITS)
def test_no_edit_passes(tmp_path, old, new):
    (path := tmp_path / "model.py").write_text(BODY)
    f = imported(path).f
    path.write_text(BODY.replace(old, new))
    with pytest.raises(ad.SourceError, match="edited"):
        slope(f)


def test_the_reach_of_a_handler_counts():
    inside = "try:\n a(); b()\nexcept E:\n c()\nelse:\n pass"
    outside = "try:\n a()\nexcept E:\n c()\nelse:\n b()"
    texts = (f"a, b, c, E\n{text}" for text in (inside, outside))
    assert not same_code(*(compile(text, "", "exec") for text in texts))


def test_comments_and_spaces_may_be_edited(tmp_path):
    (path := tmp_path / "model.py").write_text(BODY)
    f = imported(path).f
    path.write_text(BODY.replace(" * ", "*").replace("A doc", "The doc").replace("1.0", "1.0 # 1"))
    assert slope(f) == SLOPE


def test_code_with_other_positions_and_jumps(tmp_path):
    """Python keeps an idle step for each line, and threads jumps only within a line."""
    (path := tmp_path / "model.py").write_text(BODY)
    tree, lines = ast.parse(BODY), itertools.count(100)
    for node in ast.walk(tree.body[0]):
        if isinstance(node, (ast.Continue, ast.Try, ast.BoolOp, ast.If)):
            vars(node).update(lineno=(line := next(lines)), end_lineno=line, col_offset=0)
    tree.body[0].body.insert(2, ast.Pass(lineno=99, end_lineno=99, col_offset=0, end_col_offset=1))
    exec(compile(tree, str(path), "exec"), scope := {})
    assert scope["f"].__code__.co_code != imported(path).f.__code__.co_code
    assert slope(scope["f"]) == SLOPE


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="only releases of 3.12 differ in this")
def test_an_empty_part_of_a_format():
    tree = ast.parse(text := "f'{x:{w}}{x:>{w}}'")
    for part in tree.body[0].value.values:
        part.format_spec.values.append(ast.copy_location(ast.Constant(""), part))
    assert same_code(compile(tree, "", "exec"), compile(text, "", "exec"))


@pytest.mark.parametrize("level", [0, 1, 2])
def test_assertions_are_as_they_were_compiled(tmp_path, level):
    text = "def f(x):\n    'Doc.'\n    assert x > 0\n    return x * (3 if __debug__ else 5)\n"
    (path := tmp_path / "model.py").write_text(text)
    py_compile.compile(path, compiled := tmp_path / "model.pyc", optimize=level)
    exec(marshal.loads(compiled.read_bytes()[16:]), scope := {})
    assert slope(scope["f"]) == (5 if level else 3)
    if level:
        assert slope(scope["f"], -1.0) == 5
    else:
        with pytest.raises(AssertionError):
            slope(scope["f"], -1.0)


def run(folder, *words, **variables):
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **variables}
    options = {"cwd": folder, "env": environment, "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, *words], **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_code_without_columns(tmp_path):
    (path := tmp_path / "model.py").write_text(BODY)
    run(tmp_path, "-c", "import model", PYTHONNODEBUGRANGES="1")
    f = imported(path).f
    assert {column for _, _, column, _ in f.__code__.co_positions()} == {None}
    assert slope(f) == SLOPE
    program = "import model, adcompiler as ad; print(ad.grad(model.f, backend='numpy')(2.0))"
    assert float(run(tmp_path, "-X", "no_debug_ranges", "-c", program)) == SLOPE


TEST = """
import adcompiler as ad, pytest

def test_slope():
    assert ad.grad(f, backend="numpy")(2.0) == {}
    with pytest.raises(AssertionError):
        ad.grad(f, backend="numpy")(-2.0)
"""


def test_pytests_hook_for_assertions_that_pass(tmp_path):
    (tmp_path / "test_model.py").write_text(BODY + TEST.format(SLOPE), newline="\r\n")
    words = ["-m", "pytest", "-q", "-o", "enable_assertion_pass_hook=true"]
    assert "1 passed" in run(tmp_path, *words, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
