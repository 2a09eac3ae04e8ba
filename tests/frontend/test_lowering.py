import argparse
import asyncio
import contextlib
import inspect
import json.decoder
import statistics
from pathlib import Path

import pytest
from frontend.sweep import functions_in

import adcompiler as ad
from adcompiler.frontend.lower import lower
from adcompiler.ir.nodes import Loop, Try, calls, walk
from adcompiler.ir.simplify import simplify
from adcompiler.ir.verifier import verify
from adcompiler.runtime import intrinsics

TESTS = Path(__file__).parents[1]
FILES = [
    TESTS / "conformance/cases/language.py",
    TESTS / "tape/test_control.py",
    *(Path(module.__file__) for module in (argparse, contextlib, json.decoder, statistics)),
]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_every_function_lowers_to_well_formed_ir(path):
    codes = [function.__code__ for function in functions_in(path)]
    assert codes
    for code in codes:
        if not code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
            verify(simplify(verify(lower(code))))


def test_a_plain_loop_keeps_its_variables_out_of_cells():
    def f(x):
        total = 0.0
        for value in x:
            if value < 0:
                break
            total += value
        return total

    ops = list(walk(simplify(lower(f.__code__)).body.ops))
    assert sum(isinstance(op, Loop) for op in ops) == 1
    assert not any(isinstance(op, Try) for op in ops)
    assert intrinsics.new_cell not in [op.function for op in calls(ops)]


def test_operations_carry_their_line():
    def f(x):
        y = x + 1
        return y * 2

    first = f.__code__.co_firstlineno
    assert [op.at.location.lineno for op in calls(lower(f.__code__).body.ops)] == [
        first + 1,
        first + 2,
    ]


def test_deleted_variable_is_unbound():
    def f(x):
        y = x
        if x > 0:
            del y
        return y

    assert ad.pullback(f, -1.0)[0] == -1.0
    with pytest.raises(UnboundLocalError):
        ad.pullback(f, 1.0)


def test_a_refused_line_is_an_error_only_if_it_runs():
    def f(x):
        if x > 0:
            try:
                x = 2 * x
            except* ValueError:
                x = 0.0
        return x

    assert ad.pullback(f, -1.0)[0] == -1.0
    with pytest.raises(ad.UnsupportedError) as caught:
        ad.pullback(f, 1.0)
    assert caught.value.lineno == f.__code__.co_firstlineno + 2


def test_async_function_runs_on_constants_only():
    async def double(v):
        return 2 * v

    assert ad.pullback(lambda x: x * asyncio.run(double(3.0)), 1.0)[1](1.0) == (6.0,)
    with pytest.raises(ad.UnsupportedError, match="async"):
        ad.pullback(lambda x: asyncio.run(double(x)), 1.0)
