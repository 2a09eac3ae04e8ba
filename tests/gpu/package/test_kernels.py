"""NVRTC compiles our kernels, in the complete source that CuPy makes of them, with no driver."""

import json
import os
import subprocess
import sys
from pathlib import Path

import cupy
import numpy as np
import pytest
from cupy._core import _carray, _kernel, _scalar, core
from cupy.cuda import compiler

ARRAY, INDEXER, SCALAR = 1, 2, 3  # CuPy's kinds of argument
# What CuPy adds once it has asked the driver for the architecture.
LAST_OPTIONS = ("-ftz=true", "-arch=sm_80", "--device-as-default-execution-space")


@pytest.fixture(scope="module")
def launched():
    """Without a device the real package can make no array, so the stand-in runs the programs."""
    command = [sys.executable, str(Path(__file__).with_name("launched.py"))]
    settings = {"ADCOMPILER_TEST_CUPY": "", "ADCOMPILER_BACKEND": "auto"}
    return json.loads(subprocess.check_output(command, env=os.environ | settings))


def complete_source(args, kwargs, ranks):
    """What `ElementwiseKernel` compiles for arguments of these ranks. None is that of a number."""
    kernel = cupy.ElementwiseKernel(*args, **kwargs)
    *parameters, _ = kernel.params
    ranks = ranks + [0] * (len(parameters) - len(ranks))
    pairs = list(zip(parameters, ranks, strict=True))
    ndim = max(rank or 0 for p, rank in pairs if not p.raw)
    described = [
        _kernel._ArgInfo(SCALAR, _scalar.CScalar, np.dtype(p.dtype), 0, True, True)
        if rank is None
        else _kernel._ArgInfo(ARRAY, cupy.ndarray, p.dtype, rank if p.raw else ndim, not ndim, True)
        for p, rank in pairs
    ]
    described.append(_kernel._ArgInfo(INDEXER, _carray.Indexer, None, ndim, True, True))
    return _kernel._get_elementwise_kernel_code(
        tuple(described),
        _kernel._TypeMap(()),
        kernel.params,
        kernel.operation,
        kernel.name,
        kernel.preamble,
    )


@pytest.fixture
def compiled(monkeypatch):
    """CuPy adds its headers and options. It is stopped where it would load the result."""

    def note(source, options, **ignored):
        adders = (f"add_{name}_include_dirs" for name in ("runtime", "cupy"))
        for add in filter(None, (getattr(core, name, None) for name in adders)):  # from CuPy 14.3
            options = add(options)
        given[:] = source, options

    def compile_(source, options=(), method="cubin"):
        core.compile_with_cache(source, tuple(options))
        program = compiler._NVRTCProgram(given[0], "kernel.cu", method=method)
        return program.compile((*given[1], *LAST_OPTIONS))[0]

    given = []
    monkeypatch.setattr(compiler, "_compile_module_with_cache", note)
    return compile_


@pytest.mark.parametrize(
    ("group", "fewest"), [("operations", 25), ("products", 12), ("workloads", 15)]
)
def test_kernels_compile(launched, compiled, group, fewest):
    kernels = launched["kernels"][group]
    assert len(kernels) >= fewest
    for args, kwargs, ranks in kernels:
        binary = compiled(complete_source(args, kwargs, ranks), kwargs["options"])
        assert binary.startswith(b"\x7fELF") and args[3].encode() in binary


def test_the_source_that_is_shown_compiles(launched, compiled):
    assert all(launched["sources"])
    for source in launched["sources"]:
        assert compiled(source)


def test_no_product_is_contracted_with_a_sum(launched, compiled):
    _, kwargs, _ = launched["kernels"]["workloads"][0]
    source = complete_source(["float64 x", "float64 y", "y = x * x + x;", "sum"], kwargs, [1])
    assert b"fma." in compiled(source, method="ptx")
    assert b"fma." not in compiled(source, kwargs["options"], method="ptx")


@pytest.mark.parametrize(
    "operation", ["y = expp(x);", "y = z;", "x = y;", "y = chain(x, 1.0f);", "y = (x;"]
)
def test_broken_c_is_refused(launched, compiled, operation):
    _, kwargs, _ = launched["kernels"]["products"][0]

    def source(text):
        return complete_source(["float64 x", "float64 y", text, "broken"], kwargs, [1])

    assert compiled(source("y = chain(x, 1.0);"))
    with pytest.raises(compiler.CompileException):
        compiled(source(operation))
