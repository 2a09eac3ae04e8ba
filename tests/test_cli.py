import re
import subprocess
import sys

import pytest

from adcompiler.cli.commands import main

MODEL = """
import dataclasses
import pickle

import numpy as np
import numpy.typing as npt

import adcompiler as ad

print("loading")
SIZE = 3


def smooth(rate, x):
    y = np.zeros(len(x))
    for i in range(1, len(x)):
        y[i] = rate * y[i - 1] + x[i]
    return np.sum(y**2)


def calls_smooth(a, b, steps, scale=2.0):
    for _ in range(steps):
        a = scale * smooth(a, b)
    return a


def annotated(w: npt.NDArray[np.float32], pair: "tuple[float, int]", *, m: np.ndarray):
    return np.sum(m[0, 0] * w) * pair[0] ** pair[1]


@dataclasses.dataclass
class Spring:
    stiffness: float

    def energy(self, x):
        return self.stiffness * x**2

    @ad.differentiable
    def force(self, x):
        return self.stiffness * x**3


def with_callback(x, callback: callable):
    return callback(x)


def listed(x: list, y: "tuple[float, ...]"):
    return x[0] * y[2]


def product(pair):
    return pair[0] * pair[1]


def opaque(x):
    return pickle.loads(pickle.dumps(x))


def failing(x):
    return x / 0


def cube(x):
    return x**3


ad.elementwise_rule(cube, lambda y, x: 2 * x**2)
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command beside model.py, and gives its status, its output and its errors."""
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "broken.py").write_text("import numpy\nnumpy.missing\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def command(*words):
        try:
            status = main(words)
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return command


def test_the_dump_is_a_module_without_what_the_target_prints(run):
    status, text, errors = run("dump", "model.py:smooth", "--args", "-0.5,np.ones(SIZE)")
    assert (status, errors) == (0, "loading\n")
    exec(text, module := {})
    assert module["smooth_forward"](0.5, [1.0, 2.0, 3.0])[0] == 20


@pytest.mark.parametrize(
    "part, start",
    [("forward", "def smooth_forward("), ("pullback", "def smooth_pullback("), ("ir", "function")],
)
def test_show(run, part, start):
    words = ("--args", "0.5, np.ones(3)", "--backend", "numpy", "--show", part)
    assert run("dump", "model.py:smooth", *words)[1].startswith(start)


def test_show_native(run):
    assert "    # model.py:" in run("dump", "model.py:smooth", "--show", "native")[1]
    assert "No loop" in run("dump", "model.py:product", "--show", "native")[1]
    assert "dynamic lines" in run("dump", "model.py:opaque", "--show", "native")[1]


def test_argnums(run):
    assert run("dump", "model.py:smooth")[1].endswith("return d_rate\n")
    assert "return d_rate, " in run("dump", "model.py:smooth", "--argnums", "0,1")[1]
    assert run("dump", "model.py:Spring.energy")[1].endswith("return d_stiffness\n")
    assert run("dump", "model.py:Spring.force")[1].endswith("return d_x\n")


@pytest.mark.parametrize(
    "name, assumed",
    [
        ("smooth", "1.0, np.ones(32)"),
        ("calls_smooth", "1.0, np.ones(32), 32"),
        ("annotated", "np.ones(32, np.float32), (1.0, 32), m=np.ones((32, 32))"),
        ("listed", "[1.0, 1.0, 1.0], (1.0, 1.0, 1.0)"),
        ("Spring.energy", "Spring(stiffness=1.0), 1.0"),
    ],
)
def test_the_header_gives_the_arguments_that_were_assumed(run, name, assumed):
    words = ("dump", f"model.py:{name}", "--backend", "numpy")
    header, _, module = run(*words)[1].partition("\n")
    assert header == f'# Types are assumed to be those of --args "{assumed}"'
    assert "dynamic" not in module
    assert run(*words, "--args", assumed)[1] == module


@pytest.mark.parametrize(
    "name, text",
    [
        ("smooth", "0.5, np.ones(3)"),
        ("smooth", "(0.5, np.ones(3))"),
        ("smooth", "0.5, x=np.ones(3)"),
        ("product", "(2.0, 3.0)"),
        ("Spring.force", "Spring(2.0), 3.0"),
    ],
)
def test_check_passes(run, name, text):
    status, output, _ = run("check", f"model.py:{name}", "--args", text)
    assert status == 0 and "agree" in output


@pytest.mark.parametrize(
    "command, status, words",
    [
        ("dump model.py:smooth --mutation reject", 1, "y[i] = rate * y[i - 1] + x[i]"),
        ("dump model.py:cube", 1, "has a rule"),
        ("check model.py:cube --args 2.0", 1, "finite differences give 12"),
        ("check model.py:opaque --args 2.0", 1, "MissingRuleError"),
        ("check model.py:failing --args 2.0", 2, "return x / 0"),
        ("check model.py:smooth", 2, "--args"),
        ("check model.py:cube --args 2.0 --order 0", 2, "positive integer"),
        ("", 2, "usage"),
        ("dump model.py", 2, "file.py:function"),
        ("dump absent.py:f", 2, "no file absent.py"),
        ("dump absent:f", 2, "No module named 'absent'"),
        ("dump broken.py:f", 2, "broken.py:2"),
        ("dump model.py:absent", 2, "has no absent"),
        ("dump model.py:SIZE", 2, "not a function"),
        ("dump model.py:with_callback", 2, "Give the arguments with --args"),
        ("dump model.py:smooth --args 0.5", 2, "missing a required argument: 'x'"),
        ("dump model.py:smooth --args 0.5,,", 2, "not a list of Python expressions"),
        ("dump model.py:smooth --args 0.5,absent", 2, "NameError"),
        ("dump model.py:smooth --args None,None", 2, "holds no float"),
        ("dump model.py:smooth --argnums 2", 2, "argnums names argument 2"),
        ("dump model.py:smooth --argnums x", 2, "integers"),
        ("dump model.py:product -o absent/out.py", 2, "cannot be written"),
    ],
)
def test_mistakes_and_refusals(run, command, status, words):
    found, output, errors = run(*command.split())
    assert (found, output) == (status, "")
    assert words in errors and "Traceback" not in errors


def test_rules(run):
    names = run("rules")[1].splitlines()
    assert {"numpy.sin", "numpy.linalg.solve", "math.exp"} <= set(names)
    assert run("rules", "linalg")[1].splitlines() == [name for name in names if "linalg" in name]


@pytest.mark.parametrize("target", ["package.inner:Model.loss", "package/inner.py:Model.loss"])
def test_a_method_in_a_package_through_python_dash_m(tmp_path, target):
    (package := tmp_path / "package").mkdir()
    (package / "__init__.py").write_text("POWER = 3\n")
    (package / "inner.py").write_text(
        "from . import POWER\nclass Model:\n    def loss(self, x):\n        return x**POWER\n"
    )
    command = [sys.executable, "-m", "adcompiler", "dump", target, "--argnums", "1"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "def loss_pullback(" in done.stdout


def test_a_terminal_gets_the_same_text_in_colour(run, monkeypatch, tmp_path):
    plain = run("dump", "model.py:smooth", "--backend", "numpy")[1]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    coloured = run("dump", "model.py:smooth", "--backend", "numpy")[1]
    assert coloured != plain == re.sub("\x1b.*?m", "", coloured)
    run("dump", "model.py:smooth", "--backend", "numpy", "-o", "saved.py")
    assert (tmp_path / "saved.py").read_text() == plain
    monkeypatch.setenv("NO_COLOR", "1")
    assert run("dump", "model.py:smooth", "--backend", "numpy")[1] == plain


def test_a_fault_is_not_blamed_on_the_user(run, monkeypatch):
    monkeypatch.setattr("adcompiler.driver.fallback.Fault.strict", False)
    monkeypatch.setattr("adcompiler.frontend.lower.parameter_names", None)
    with pytest.raises(TypeError) as caught:
        run("dump", "model.py:product", "--args", "(1.0, 2.0),")
    assert "fault in adcompiler" in caught.value.__notes__[0]


@pytest.mark.parametrize("part", ["module", "pullback", "native"])
def test_the_dump_says_what_is_slow_and_why(run, tmp_path, part):
    (tmp_path / "slow.py").write_text(
        "import numpy as np\n"
        "def dynamic(x):\n    return max(set(x))\n"
        "def looping(x):\n    for _ in range(len(x)):\n        x = 2 * x.T\n"
        "    x.reshape(-1)[0] = 1\n    return x.sum()\n"
    )
    notes = {
        "dynamic": "# slow.py:3 is dynamic: a set or a dict has a key",
        "looping": "# slow.py:5 is a loop that is not native: ",
    }
    for name, note in notes.items():
        text = run("dump", f"slow.py:{name}", "--args", "np.ones((2, 2))", "--show", part)[1]
        assert text.count(note) == 1


def test_export_writes_a_module_for_assumed_or_given_arguments(run, tmp_path):
    assert run("export", "model.py:smooth", "-o", "slope.py")[:2] == (0, "")
    text = (tmp_path / "slope.py").read_text()
    assert text.startswith("# Types are assumed") and "import adcompiler" not in text
    exec(text, module := {})
    assert module["grad"](0.5, module["np"].array([1.0, 2.0, 3.0])) == 16

    words = "--args", "0.5, np.ones(3)", "--argnums", "0,1", "--derivative", "hessian"
    exec(run("export", "model.py:smooth", *words)[1], module := {})
    assert module["hessian"](0.5, module["np"].array([1.0, 2.0, 3.0]))[0][0] == 8


def test_export_of_a_line_that_needs_the_tape_is_a_refusal(run, tmp_path):
    (tmp_path / "sets.py").write_text("def f(x):\n    return x.sum() / len(set(x))\n")
    status, text, errors = run("export", "sets.py:f", "--args", "np.ones(3)")
    assert (status, text) == (1, "")
    assert errors.startswith("UnsupportedError") and "sets.py:2" in errors


def test_profile_prints_a_table_beside_the_source(run):
    words = "--args", "0.5, np.ones(SIZE)", "--backend", "numpy"
    status, text, _ = run("profile", "model.py:smooth", *words)
    assert status == 0 and re.search(r"numpy \[\d\] +y\[i\] = rate \* y\[i - 1\]", text)
    assert run("profile", "model.py:smooth")[0] == 2
