"""A fault is raised in tests. For users it costs only speed, and is not kept on disk."""

import numpy as np
import pytest

import adcompiler as ad
from adcompiler.driver import entry, kernels, machines, marshalling, programs
from adcompiler.driver.fallback import Fault
from adcompiler.driver.general_forms import GENERAL

X = np.array([1.0, 2.0, 3.0])


def squares(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * x[i]
    return total


def is_native():
    """Takes the gradient, which must be right."""
    before = kernels.COUNTS.runs
    assert ad.grad(squares, backend="native")(X).tolist() == [2, 4, 6]
    return kernels.COUNTS.runs > before


def raising(error):
    def fail(*args, **kwargs):
        raise error

    return fail


@pytest.fixture(autouse=True)
def empty_cache():
    ad.clear_cache()


@pytest.mark.parametrize(
    "home, name",
    [(kernels, "kernel_pair"), (machines, "module_text"), (marshalling.Signature, "run")],
)
def test_a_fault_in_a_kernel(monkeypatch, home, name):
    with monkeypatch.context() as patch:
        patch.setattr(home, name, raising(KeyError("a defect")))
        with pytest.raises(Fault, match="a defect"):
            is_native()
        patch.setattr(Fault, "strict", False)
        assert not is_native()
    for in_memory in (entry._FOR_GRADIENTS, GENERAL):
        in_memory.clear()
    assert is_native()


@pytest.mark.parametrize(
    "home, name", [(entry, "specialise_call"), (programs, "reverse"), (kernels, "kernel_pair")]
)
def test_too_little_memory_to_compile_lasts_for_one_call(monkeypatch, home, name):
    with monkeypatch.context() as patch:
        patch.setattr(home, name, raising(MemoryError()))
        assert not is_native()
    assert is_native()


def test_the_users_own_exception_is_no_fault():
    with pytest.raises(IndexError):
        ad.grad(lambda x: x[0] * x[7], backend="native")(X)
