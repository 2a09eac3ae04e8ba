"""Syntax of newer Pythons, and syntax that the frontend has never met."""

import ast
import sys
import textwrap

import numpy as np
import pytest
from frontend.test_source import imported
from tape.verdicts import check

import adcompiler as ad
from adcompiler.frontend import source, syntax


def needs(minor):
    return pytest.mark.skipif(sys.version_info < (3, minor), reason=f"needs Python 3.{minor}")


@pytest.fixture
def module_of(tmp_path):
    def load(text):
        (path := tmp_path / "model.py").write_text(textwrap.dedent(text))
        return imported(path)

    return load


@needs(14)
def test_template_strings(module_of):
    text = """
    from string.templatelib import Interpolation

    def weighted(template):
        total = 0.0
        for part in template:
            match part:
                case Interpolation(value, "x[1] ** 2", "r", ">3"):
                    total += 5 * value
                case Interpolation(value, _, None, ""):
                    total += value
        return total

    def f(x):
        template = t"a {x[0]} b" + t"{x[1] ** 2!r:>{1 + 2}}{x[2]=}"
        assert template.strings == ("a ", " b", "x[2]=", "") and "Template" in str(template)
        return weighted(template) * template.values[2] * template.interpolations[0].value
    """
    f = module_of(text).f
    assert f(np.array([1.0, 2.0, 3.0])) == 63
    check(f)


@needs(15)
@pytest.mark.parametrize(
    "expression",
    [
        "sum([*row for row in rows])",
        "sum(*row for row in rows if row)",
        "np.prod([*(v * x) for v in x])",
        "sum({**{k: row[0], 2: row[1]} for k, row in enumerate(rows)}.values())",
        "x[0] * sum({*range(n) for n in (3, 5)})",
        "next(*(v * v for v in row) for row in rows)",
    ],
)
def test_unpacking_in_comprehensions(module_of, expression):
    rows = "rows = [[x[0], x[1] ** 2], (x[2] * x[3], x[0])]"
    check(module_of(f"import numpy as np\ndef f(x):\n {rows}\n return {expression}").f)


@needs(15)
@pytest.mark.parametrize("first_use", ["here", "as an attribute"])
def test_lazy_imports(module_of, tmp_path, monkeypatch, first_use):
    (tmp_path / "lazily.py").write_text("lazy from math import tau\nLIMIT = None\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lazily", raising=False)
    text = """
    lazy import lazily, not_installed
    lazy from lazily import LIMIT
    lazy from math import sin

    def here(x):
        if x > 5:
            return not_installed.f(x)
        return sin(x) if LIMIT is None else x

    def attribute(x):
        return lazily.tau * x
    """
    module = module_of(text)
    f, slope = (module.here, np.cos(2.0)) if first_use == "here" else (module.attribute, 2 * np.pi)
    assert [ad.grad(f, backend="numpy")(2.0) for _ in range(4)] == pytest.approx([slope] * 4)


PROGRAM = """
def f(x, takes):
    if takes:
        {}
    def inner():
        return y if takes else x
    return inner() * x
"""


@pytest.mark.parametrize(
    ("statement", "forgotten"),
    [
        ("y = x % 2", "Mod"),
        ("y = [x][0]", "List"),
        ("y = x; y[0] += 1", "Subscript"),
        ("y = x; del y.real", "Attribute"),
        ("y, z = x, x", "Tuple"),
        ("for y in x: pass", "For"),
        ("match x:\n         case float(): y = x", "MatchClass"),
        ("y = float(x, base=2)", "keywords"),
    ],
)
def test_unknown_syntax_is_refused_where_it_runs(module_of, monkeypatch, statement, forgotten):
    monkeypatch.setattr(syntax, "_KNOWN_NODES", syntax._KNOWN_NODES - {forgotten})
    monkeypatch.setattr(syntax, "_KNOWN_FIELDS", syntax._KNOWN_FIELDS - {forgotten})
    f = module_of(PROGRAM.format(statement)).f
    assert ad.grad(f)(3.0, False) == 6.0
    with pytest.raises(ad.UnsupportedError, match=forgotten) as caught:
        ad.grad(f)(3.0, True)
    assert (caught.value.filename, caught.value.lineno) == (f.__code__.co_filename, 4)


def test_a_node_that_gast_has_never_met(module_of, monkeypatch):
    class Pipeline(ast.expr):
        _fields = ("stages",)

    class Future(ast.NodeTransformer):
        def visit_List(self, node):
            return ast.copy_location(Pipeline(node.elts), node)

    monkeypatch.setattr(source, "converted", lambda node: syntax.converted(Future().visit(node)))
    f = module_of(PROGRAM.format("[y := x]")).f
    assert ad.grad(f)(3.0, False) == 6.0
    with pytest.raises(ad.UnsupportedError, match="`Pipeline`"):
        ad.grad(f)(3.0, True)


def test_an_async_generator_expression_is_refused_where_it_runs():
    def f(x, stream):
        return x * x if stream is None else (x async for _ in stream)

    assert ad.grad(f)(3.0, None) == 6.0
    with pytest.raises(ad.UnsupportedError, match="async"):
        ad.pullback(f, 3.0, ())
