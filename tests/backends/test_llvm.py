"""The loop IR and its machine code: other targets, lifetimes, and a want of LLVM or of memory."""

import gc
import subprocess
import sys
import textwrap
import weakref

import numpy as np
import pytest
from fuzz.judge import private_cache, watched
from llvmlite import binding

import adcompiler as ad
from adcompiler.backends.llvm import machine
from adcompiler.driver import machines
from adcompiler.ir.nodes import calls
from adcompiler.ir.verifier import MalformedIR
from adcompiler.loops import instructions as ir
from adcompiler.loops.wellformed import verify_loops
from adcompiler.runtime.workspace import SPARES


def of_every_kind(x, matrix, counts):
    """It has a tape, an undo log, BLAS, a ufunc, C's and our functions, and a callback."""
    y, z, total = x.copy(), 1j, 0
    for i in range(len(x)):
        y[:] = np.sin(matrix @ y) * np.arctan(y)
        y[i] *= y[i - 1] ** x[i]
        z = z * x[i] / (z + 2)
        total += round(float(x[i]), 1) * y[i] * (counts[i] // 3) + np.float32(x[i])
    return total + abs(z)


ARGS = np.linspace(1, 2, 8), np.eye(8), np.arange(8, dtype=np.int32)


def captured(module, name):
    """What a function of the native tier is given while `of_every_kind` compiles."""
    original, seen = getattr(module, name), []
    with private_cache(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, name, lambda *args: seen.append(args[0]) or original(*args))
        ad.grad(lambda *args: of_every_kind(*args), backend="native")(*ARGS)
        ad.clear_cache()
    return seen[0]


@pytest.mark.parametrize(
    ("triple", "magic"),
    [
        ("aarch64-unknown-linux-gnu", b"\x7fELF"),
        ("arm64-apple-darwin", b"\xcf\xfa\xed\xfe"),
        ("x86_64-pc-windows-msvc", b"\x64\x86"),
        ("aarch64-pc-windows-msvc", b"\x64\xaa"),
    ],
)
def test_it_compiles_for_other_machines(triple, magic):
    text = captured(machine, "object_file")
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    assert machine.object_file(text, machine.Target(triple)).startswith(magic)


def test_the_verifier_finds_a_missing_cast():
    forward, _ = captured(machines, "module_text")
    assert verify_loops(forward) is forward
    store = next(op for op in calls(forward.body.ops) if isinstance(op.function, ir.Store))
    store.args = (*store.args[:2], ir.word(1))
    with pytest.raises(MalformedIR, match="Store"):
        verify_loops(forward)


def test_the_listing_shows_the_users_lines_and_the_instructions():
    text = ad.source(of_every_kind, *ARGS, backend="native").native
    forward, pullback = text.split("kernel pullback")
    assert "y[i] *= y[i - 1] ** x[i]" in forward and "for i in range(0, x_n0, 1)" in forward
    for word in (
        "check",
        "load",
        "store",
        "independent",
        "callback builtins.round",
        "numpy.matmul",
    ):
        assert word in forward
    assert "accumulate d_x[" in pullback and "contract" in pullback


def test_machine_code_is_freed_with_its_function(tmp_path):
    (path := tmp_path / "model.py").write_text(
        "def f(x):\n    t = 0.0\n    for v in x:\n        t = t * v + 1\n    return t\n"
    )
    exec(compile(path.read_text(), str(path), "exec"), scope := {})
    with watched() as (runs, _):
        ad.grad(scope["f"], backend="native")(np.ones(9))
    [code] = runs[0].code.kernels[0].machines.values()
    engine, serial = weakref.ref(code.loaded.engine), code.serial
    del code, runs[:], scope
    gc.collect()
    gc.collect()
    assert engine() is None and serial not in SPARES.blocks


PROGRAM = """
import sys
import numpy as np
import adcompiler as ad
from adcompiler.driver.kernels import COUNTS

def f(x):
    total = 0.0
    for v in x:
        total += v * v
    return total

def ran_natively():
    before = COUNTS.runs
    assert gradient(np.ones(9)).tolist() == [2] * 9
    return COUNTS.runs > before

gradient = ad.grad(f, backend="native")
"""


def run(tmp_path, text):
    (path := tmp_path / "program.py").write_text(PROGRAM + textwrap.dedent(text))
    with private_cache():
        done = subprocess.run([sys.executable, path], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_an_interrupt_during_the_import_of_llvm_is_not_final(tmp_path):
    text = """
        class Interrupter:
            seen = set()

            def find_spec(self, name, path, target=None):
                if name.startswith("llvmlite") and name not in self.seen:
                    self.seen.add(name)
                    raise KeyboardInterrupt

        sys.meta_path.insert(0, Interrupter())
        for attempt in range(99):
            try:
                assert ran_natively() and attempt > 10
                break
            except KeyboardInterrupt:
                pass
        assert ran_natively()
    """
    run(tmp_path, text)


@pytest.mark.skipif(sys.platform != "linux", reason="reads its own size from /proc")
@pytest.mark.parametrize("is_loaded", [False, True])
def test_too_little_memory_for_llvm_neither_fails_the_call_nor_lasts(tmp_path, is_loaded):
    text = f"""
        import resource
        {"import llvmlite.binding" * is_loaded}
        ad.grad(f, backend="numpy")(np.ones(9))
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        limits = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (size + (16 << 20), limits[1]))
        assert not ran_natively()
        resource.setrlimit(resource.RLIMIT_AS, limits)
        assert ran_natively()
    """
    run(tmp_path, text)
