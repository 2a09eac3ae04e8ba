"""Decorators that turn a program of four numbers into a test of its gradient."""

import harness
import numpy as np
import pytest

import adcompiler as ad
from adcompiler.driver.general_forms import TapeCompiler
from adcompiler.driver.options import Options
from adcompiler.locations import Location
from adcompiler.structures.arguments import Arguments
from adcompiler.tape.recording import Recording

POINT = (0.6, 1.7, 0.9, 1.3)


class Declined(TapeCompiler):
    """Keeps loops on the general path too."""

    def typed_loop(self, tape, function, number, args):
        return None


def on_tape(function, private):
    def value_and_grad(x):
        compiler, where = Declined(Options("numpy", "rewrite")), Location.of_code(function.__code__)
        run = Recording(compiler, function, Arguments((x,), [0]), {}, private, lambda: where)
        nodes = run.nodes([run.result])
        if private:
            run.pull(nodes, [2.0])
        return run.result, run.pull(nodes, [1.0])[0]

    return value_and_grad


def modes(function):
    """The tape as it rewinds the program's arrays, as it keeps copies, and the public call."""
    public = ad.value_and_grad(function, backend="numpy")
    return on_tape(function, private=False), on_tape(function, private=True), public


def check(function, expect=None):
    wanted = None if expect is None else np.array(expect, float)
    case = harness.Case(function, lambda rng: (np.array(POINT),), function, wanted, False, 1e-6)
    for differentiated in modes(function):
        args = case.args()
        assert harness.fault(case, *differentiated(*args), args) is None


def right(function):
    """The gradient agrees with finite differences."""
    return gives()(function)


def gives(*gradient):
    """The gradient is this, where a convention sets it apart from finite differences."""

    def decorate(function):
        def test():
            check(function, gradient or None)

        return test

    return decorate


def refused(words=""):
    """The plain call runs, and the gradient is an error that names a line of the test's file."""

    def decorate(function):
        def test():
            function(np.array(POINT))
            for differentiated in modes(function):
                with pytest.raises(ad.ADError, match=words or None) as caught:
                    differentiated(np.array(POINT))
                assert caught.value.filename == function.__code__.co_filename

        return test

    return decorate
