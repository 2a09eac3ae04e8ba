import importlib.util
import linecache
import zipfile
import zipimport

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
        archive.writestr("zipped.py", "def f(x):\n    return x * x\n")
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


def test_file_in_another_encoding(tmp_path):
    text = "# coding: latin-1\ndef f(é):\n    return len('ü') * é * é\n"
    (path := tmp_path / "latin.py").write_bytes(text.encode("latin-1"))
    assert slope(imported(path).f) == 4.0


def test_function_made_from_a_string():
    with pytest.raises(ad.SourceError, match="cannot be found"):
        slope(eval("lambda x: 2 * x"))
