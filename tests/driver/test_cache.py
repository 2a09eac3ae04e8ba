"""Cached code is found again, and is never used once what it was made from has changed."""

import errno
import itertools
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import adcompiler as ad
from adcompiler.driver import cache

both_back_ends = pytest.mark.parametrize("backend", ["numpy", "native"])

HELPER = "def power(v):\n    return v ** {}\n"
MAIN = """
import json, sys
import numpy as np
import adcompiler as ad
from adcompiler.driver import kernels
from helper import power

def loss(x):
    y = np.zeros(len(x))
    for i in range(len(x)):
        y[i] = power(x[i])
    return np.sum(y)

from adcompiler.backends.llvm import machine

compile_, compiled = machine.object_file, []
machine.object_file = lambda text: compiled.append(text) or compile_(text)
gradient = ad.grad(loss, backend=sys.argv[1])(np.array([1.0, 2.0, 3.0]))
report = {"gradient": gradient.tolist(), "by_llvm": len(compiled), "runs": kernels.COUNTS.runs}
print(json.dumps(report | vars(ad.cache_info()) | {"has_llvm": "llvmlite.binding" in sys.modules}))
"""


class Project:
    """A script and its helper, which run in a new process each time, with one disk cache."""

    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache"
        (folder / "main.py").write_text(MAIN)
        self.edit(2)

    def edit(self, exponent):
        (self.folder / "helper.py").write_text(HELPER.format(exponent))

    def start(self, backend, preamble=""):
        environment = {**os.environ, "ADCOMPILER_CACHE_DIR": str(self.cache)}
        command = [sys.executable, "-B", "-c", f"{preamble}\nimport main", backend]
        options = {"env": environment, "cwd": self.folder, "capture_output": True, "text": True}
        return subprocess.run(command, **options)

    def run(self, backend, preamble=""):
        done = self.start(backend, preamble)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@both_back_ends
def test_a_second_process_compiles_nothing_until_a_helper_is_edited(project, backend):
    first, second = project.run(backend), project.run(backend)
    assert first["gradient"] == second["gradient"] == [2, 4, 6]
    assert first["compiled"] > 0 and first["disk_hits"] == 0
    assert second["compiled"] == second["by_llvm"] == 0 and second["disk_hits"] > 0
    for native in (first["by_llvm"], second["runs"], second["has_llvm"]):
        assert bool(native) == (backend == "native")
    project.edit(3)
    assert project.run(backend)["gradient"] == [3, 12, 27]


DAMAGE = {
    "truncated": lambda data: data[: len(data) // 2],
    "altered": lambda data: data.replace(b" * ", b" + ").replace(b"ELF", b"ELK"),
    "one bit": lambda data: data[:-99] + bytes(byte ^ 1 for byte in data[-99:-98]) + data[-98:],
    "garbage": lambda data: b"\xff\x00" * 50,
}


@both_back_ends
@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_entries_are_rebuilt(project, backend, damage):
    project.run(backend)
    for path in filter(os.path.isfile, project.cache.rglob("*")):
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    after = project.run(backend)
    assert after["gradient"] == [2, 4, 6]
    assert after["compiled"] > 0
    assert project.run(backend)["compiled"] == 0


def test_another_processor_compiles_its_own_code(project):
    older = "from adcompiler.backends.llvm import machine as m; t = m.Target(m.host().triple)"
    assert project.run("native")["by_llvm"] == 1
    after = project.run("native", f"{older}; m.host = lambda: t")
    assert (after["gradient"], after["by_llvm"]) == ([2, 4, 6], 1)
    assert project.run("native")["by_llvm"] == 0


@both_back_ends
def test_a_cache_that_cannot_be_made_stays_in_memory(project, backend):
    project.cache.write_text("a file, where the directory should be")
    assert project.run(backend)["gradient"] == [2, 4, 6]


def test_a_directory_that_others_can_write_to_is_not_used(project):
    project.cache.mkdir()
    project.cache.chmod(0o777)
    assert project.run("numpy")["gradient"] == [2, 4, 6]
    assert list(project.cache.iterdir()) == []


posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and limits on files")
EIGHT_PROCESSES = """
import os, adcompiler
children = []
while len(children) < 7 and (child := os.fork()):
    children.append(child)
import atexit
atexit.register(lambda: child and [os.waitpid(other, 0) for other in children])
"""
# A write beyond the limit fails as on a full disk, or else ends the process with a signal.
SMALL_FILES = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))"
KILLED = f"{SMALL_FILES}; import signal; signal.signal(signal.SIGXFSZ, signal.SIG_DFL)"


@posix
def test_eight_processes_fill_one_cache(project):
    done = project.start("numpy", EIGHT_PROCESSES)
    assert (done.stderr, done.stdout.count('"gradient": [2.0, 4.0, 6.0]')) == ("", 8)
    assert project.run("numpy")["compiled"] == 0
    assert not list(project.cache.glob("tmp-*"))


@posix
def test_a_process_that_is_killed_while_it_writes(project):
    no_core = "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    assert project.start("numpy", f"{KILLED}; {no_core}").returncode == -signal.SIGXFSZ
    [unfinished] = project.cache.iterdir()
    assert unfinished.stat().st_size == 200
    os.utime(unfinished, (0, 0))
    assert project.run("numpy")["gradient"] == [2, 4, 6]
    assert not unfinished.exists()


@posix
def test_a_full_disk(project):
    assert project.run("native", SMALL_FILES)["gradient"] == [2, 4, 6]
    assert list(project.cache.iterdir()) == []


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ADCOMPILER_CACHE_DIR", str(tmp_path / "cache"))
    return cache.directory()


def stored(name):
    return cache.fetch(cache.digest(name), ".py", lambda: name.encode() * 1000)


def path_of(folder, name):
    stored(name)
    return folder / f"adc_{cache.digest(name)}.py"


def test_no_flipped_bit_and_no_other_entry_is_believed(folder):
    path, other = path_of(folder, "a"), path_of(folder, "b")
    whole = path.read_bytes()
    for position in range(0, len(whole), 37):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        assert stored("a")[0] == b"a" * 1000
    path.write_bytes(other.read_bytes())
    assert stored("a")[0] == b"a" * 1000


def test_a_read_only_cache_is_still_read(folder, monkeypatch):
    def refuse(*args, **kwargs):  # a file's mode does not stop root
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    kept = stored("a")
    for name in ("open", "utime", "unlink"):
        monkeypatch.setattr(os, name, refuse)
    assert stored("a") == kept and stored("b") == (b"b" * 1000, False)
    assert ad.grad(lambda x: 3 * x * x)(1.0) == 6.0
    assert list(folder.iterdir()) == [path_of(folder, "a")]


def test_past_the_size_limit_the_least_recently_used_go(folder, monkeypatch):
    monkeypatch.setenv("ADCOMPILER_CACHE_MB", "0.003")
    monkeypatch.setattr(cache, "_WRITES", itertools.count(1))
    old, used, new = (path_of(folder, name) for name in "abc")
    (foreign := folder / "notes.txt").write_bytes(bytes(9000))
    for age, path in enumerate([used, old, new]):
        os.utime(path, (age, age))
    stored("b")
    monkeypatch.setattr(cache, "_WRITES", itertools.count())
    latest = path_of(folder, "d")
    assert set(folder.iterdir()) == {used, new, latest, foreign}


def test_a_long_process_keeps_to_the_size_limit(folder, monkeypatch):
    monkeypatch.setenv("ADCOMPILER_CACHE_MB", "0.03")
    for number in range(200):
        stored(f"{number:03}")
    assert 0 < len(list(folder.iterdir())) <= 10 + 32
    monkeypatch.setenv("ADCOMPILER_CACHE_MB", "1 GB")
    with pytest.warns(UserWarning, match="ADCOMPILER_CACHE_MB is '1 GB'"):
        assert all(stored(f"x{number}")[1] for number in range(32))


X = np.array([1.0, 2.0, 3.0])
WEIGHTS = np.ones(3)
SCALE = 1.0


def term(v, power=2):
    return v**power


def weighted(x):
    total = 0.0
    for i in range(len(x)):
        total += SCALE * WEIGHTS[i] * term(x[i])
    return total


def sine(v, power=2):
    return np.sin(v)


@pytest.fixture(params=["numpy", "native"])
def gradient(request):
    """The gradient of `weighted`, already compiled."""
    function = ad.grad(weighted, backend=request.param)
    assert_allclose(function(X), 2 * X)
    return function


def test_rebinding_a_global_function(gradient, monkeypatch):
    for replacement, slope in ((sine, np.cos(X)), (np.exp, np.exp(X)), (term, 2 * X)):
        monkeypatch.setitem(globals(), "term", replacement)
        assert_allclose(gradient(X), slope)


def test_replacing_the_code_of_a_helper(gradient, monkeypatch):
    monkeypatch.setattr(term, "__code__", sine.__code__)
    assert_allclose(gradient(X), np.cos(X))


def test_changing_the_default_of_a_helper(gradient, monkeypatch):
    monkeypatch.setattr(term, "__defaults__", (3,))
    assert_allclose(gradient(X), 3 * X**2)


def test_changing_global_data_compiles_nothing(gradient, monkeypatch):
    before = ad.cache_info()
    monkeypatch.setitem(globals(), "WEIGHTS", weights := np.array([4.0, 5.0, 6.0]))
    assert_allclose(gradient(X), 2 * X * [4, 5, 6])
    weights[1] = -1
    monkeypatch.setitem(globals(), "SCALE", 0.5)
    assert_allclose(gradient(X), X * [4, -1, 6])
    assert ad.cache_info().compiled == before.compiled


def test_changing_the_type_of_a_global(gradient, monkeypatch):
    for weights in (np.array([4, 5, 6]), [4.0, 5.0, 6.0], {0: 4.0, 1: 5.0, 2: 6.0}):
        monkeypatch.setitem(globals(), "WEIGHTS", weights)
        assert_allclose(gradient(X), 2 * X * [4, 5, 6])


def test_registering_and_replacing_a_rule(gradient, monkeypatch):
    def ruled(v):
        return v**2

    monkeypatch.setitem(globals(), "term", ruled)
    assert_allclose(gradient(X), 2 * X)
    for slope in (7.0, 8.0):
        ad.elementwise_rule(ruled, lambda y, v, slope=slope: slope)
        assert_allclose(gradient(X), [slope] * 3)


def test_closures_of_one_function_keep_their_own_data():
    def scaled(factor):
        return ad.grad(lambda x: np.sum(factor * x))

    assert [scaled(factor)(X)[0] for factor in (2.0, 3.0, np.array([4.0]), 5)] == [2, 3, 4, 5]


def test_counters_and_clearing(tmp_path, monkeypatch):
    monkeypatch.setenv("ADCOMPILER_CACHE_DIR", str(folder := tmp_path / "cache"))
    gradient = ad.grad(lambda x: np.sum(x**3), backend="numpy")

    def counted(x):
        before = ad.cache_info()
        assert_allclose(gradient(x), 3 * x**2)
        after = ad.cache_info()
        return tuple(getattr(after, name) - count for name, count in vars(before).items())

    assert list(vars(ad.cache_info())) == ["compiled", "memory_hits", "disk_hits"]
    assert counted(X) == (1, 0, 0)
    assert counted(np.ones(100)) == (0, 1, 0)
    assert counted(np.ones((2, 2))) == (1, 0, 0)
    (folder / "notes.txt").write_text("not ours")
    ad.clear_cache()
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]
    assert counted(X) == (1, 0, 0)
