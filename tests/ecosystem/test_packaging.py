"""What is built from the checkout works outside it, with neither Numba nor SciPy at hand."""

import importlib.util
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = """
import importlib.util, pathlib, sys
import numpy as np
import adcompiler as ad

def product(x):
    y = x.copy()
    for i in range(1, len(y)):
        y[i] *= y[i - 1]
    return y[-1] + np.linalg.det(np.diag(x))

assert not importlib.util.find_spec("numba") and not importlib.util.find_spec("scipy")
package = pathlib.Path(ad.__file__).parent
assert package.is_relative_to(sys.prefix) and (package / "py.typed").exists()
print(ad.grad(product, backend="native")(np.array([2.0, 3.0, 4.0])).round(9).tolist())
assert "llvmlite.binding" in sys.modules
print(*sorted(str(path.relative_to(package)) for path in package.rglob("*.py")))
"""


def run(*command, cwd):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A repository with just what a build reads, so that no build leaves files in the real one."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("adcompiler", "rules"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    run("git", "init", "--quiet", cwd=folder)
    run("git", "add", ".", cwd=folder)
    settings = ("user.name=test", "user.email=test@example.com", "commit.gpgsign=false")
    run("git", *(word for s in settings for word in ("-c", s)), "commit", "-qm", "All", cwd=folder)
    return folder


def wheel_from_the_source_distribution(checkout):
    run(sys.executable, "-m", "build", "--no-isolation", cwd=checkout)
    return next(checkout.glob("dist/*.whl"))


def repository(checkout):
    return f"git+{checkout.as_uri()}"


@pytest.mark.parametrize("source", [wheel_from_the_source_distribution, repository])
def test_installed_package(source, checkout, tmp_path):
    venv.create(tmp_path, symlinks=True)
    paths = sysconfig.get_paths("venv", {"base": tmp_path, "platbase": tmp_path})
    options = ("--no-deps", "--no-build-isolation", "--no-compile", "--target", paths["purelib"])
    run(sys.executable, "-m", "pip", "install", *options, source(checkout), cwd=tmp_path)
    for name in ("numpy", "gast", "astor", "pygments", "llvmlite"):
        home = Path(importlib.util.find_spec(name).origin).parent
        for folder in filter(Path.exists, (home, home.with_suffix(".libs"))):
            Path(paths["purelib"], folder.name).symlink_to(folder)
    (tmp_path / "program.py").write_text(PROGRAM)
    python = Path(paths["scripts"], "python")
    gradient, files = run(python, "-I", "program.py", cwd=tmp_path).splitlines()
    assert gradient == "[24.0, 16.0, 12.0]"
    wanted = [path.relative_to(ROOT / "adcompiler") for path in ROOT.glob("adcompiler/**/*.py")]
    wanted += [path.relative_to(ROOT) for path in ROOT.glob("rules/**/*.py")]
    assert files.split() == sorted(map(str, wanted))
    assert "numpy.linalg.det" in run(python, "-I", "-m", "adcompiler", "rules", "det", cwd=tmp_path)
