"""Faults that a conformance case cannot show. Where `or_refused` stands, an error will do."""

import contextlib
import ctypes
import dataclasses
import functools
import math
import subprocess
import sys
import textwrap
import threading
import time

import numpy as np
import pytest
import scipy.optimize

import adcompiler as ad
from adcompiler.driver import kernels


def or_refused():
    return contextlib.suppress(ad.ADError)


# With default settings the answer changes from one call to the next, once machine code takes over.


def assert_steady(function, *args):
    gradient, plain = ad.value_and_grad(function), function(*args)
    before, deadline = kernels.COUNTS.runs, time.monotonic() + 60
    while kernels.COUNTS.runs < before + 10:
        assert gradient(*args)[0] == pytest.approx(plain, rel=1e-9)
        assert time.monotonic() < deadline, "it never ran as machine code"


def test_default_back_end_keeps_its_answer():
    def energy(scale, points):
        total = 0.0
        for i in range(len(points)):
            for j in range(len(points)):
                gap = abs(points[i] * scale - points[j] * scale)
                if gap > 0:
                    total += 1 / gap
        return total

    assert_steady(energy, 2.1, np.random.default_rng(0).random(30))


# A lazy attribute that an earlier call filled takes the gradient from the parameter behind it.


def test_second_gradient_through_a_cached_property():
    class Spring:
        def __init__(self, stiffness):
            self.stiffness = stiffness

        @functools.cached_property
        def frequency(self):
            return math.sqrt(self.stiffness)

    spring, gradient = Spring(4.0), ad.grad(lambda spring: spring.frequency)
    assert gradient(spring).stiffness == 0.25
    with or_refused():
        assert gradient(spring).stiffness == 0.25


# Integers among the parameters get no gradient.


def test_integer_in_a_parameter_dict():
    def energy(p):
        return p["stiffness"] * p["stretch"] ** 2

    with or_refused():
        assert ad.grad(energy)({"stiffness": 3, "stretch": 2}) == {"stiffness": 4, "stretch": 12}


# A tangent is given for an integer, and is dropped.


def test_tangent_of_an_integer_argument():
    with contextlib.suppress(ad.ADError, TypeError):
        assert ad.jvp(lambda x, y: x * y, (3, 2.0), (1.0, 0.0))[1] == 2


# `grad` takes an integer as a float, and `tree_map` then leaves it out of the update.


def test_descent_moves_an_integer_in_a_float_field():
    @dataclasses.dataclass
    class Line:
        slope: float
        offset: float

    line = Line(1, 2.0)
    gradient = ad.grad(lambda line: line.slope * line.offset)(line)
    assert gradient.slope == 2
    with contextlib.suppress(ad.ADError, TypeError):
        assert ad.tree_map(lambda p, g: p - 0.25 * g, line, gradient).slope == 0.5


# Leaves that hold floats, but are not NumPy's arrays, get None.


def test_jax_array_in_a_parameter_dict():
    jnp = pytest.importorskip("jax.numpy")

    def loss(p):
        return np.sum(np.asarray(p["weights"]) ** 2) * p["scale"]

    with or_refused():
        gradient = ad.grad(loss)({"weights": jnp.array([1.0, 2.0]), "scale": 1.0})
        assert np.array_equal(gradient["weights"], [2, 4])


# A pandas leaf gets an object of its class whose insides are None.


def test_series_in_a_parameter_dict():
    pd = pytest.importorskip("pandas")

    def loss(p):
        return np.sum(p["rates"].to_numpy() ** 2) * p["scale"]

    with or_refused():
        gradient = ad.grad(loss)({"rates": pd.Series([1.0, 2.0]), "scale": 1.0})
        assert list(gradient["rates"]) == [2, 4]


# An array whose memory belongs to a Cython memory view makes the call hang.


def assert_finishes(folder, program):
    path = folder / "model.py"
    path.write_text(textwrap.dedent(program))
    subprocess.run([sys.executable, str(path)], check=True, timeout=20)


def test_constant_matrix_from_a_rotation_finishes(tmp_path):
    program = """
        import adcompiler as ad
        import numpy as np
        from scipy.spatial.transform import Rotation

        def height(point):
            return (Rotation.from_euler("z", 0.3).as_matrix() @ point)[1]

        ad.grad(height)(np.ones(3))
    """
    assert_finishes(tmp_path, program)


# A Jacobian applies a hook or not, by whether the result is longer than the argument.


def test_jacobian_rows_do_not_depend_on_their_number():
    def repeated(x, count):
        return np.ones(count) * ad.hook(x, lambda d: -d).sum()

    with or_refused():
        jacobian = ad.jacobian(repeated)
        assert np.array_equal(jacobian(np.ones(2), 1)[0], jacobian(np.ones(2), 3)[0])


# A solver's callback draws from the global generator more often than in the plain call.


def assert_same_draws(function, draw, seed):
    seed(0)
    function(0.7)
    wanted = draw()
    seed(0)
    with or_refused():
        ad.grad(function)(0.7)
        assert draw() == wanted


def test_root_finder_leaves_the_global_generator_as_the_plain_call_does():
    def cube_root(a):
        def residual(t):
            return t**3 - a + 1e-14 * np.random.randn()

        return scipy.optimize.brentq(residual, 0, 2)

    assert_same_draws(cube_root, np.random.rand, np.random.seed)


# A checkpoint compares only a sample of what its second run reads.


def test_checkpoint_reads_a_file_that_changed_in_one_place(tmp_path):
    path, table = tmp_path / "table.npy", np.ones(50_000)
    np.save(path, table)
    _, back = ad.pullback(ad.checkpoint(lambda x: np.load(path) * x), np.ones(50_000))
    table[7] = 100
    np.save(path, table)
    with or_refused():
        assert back(np.ones(50_000))[0][7] == 1


# Two arrays that were made before the call share memory in a way that NumPy does not record.


def test_array_shared_through_ctypes():
    written = np.zeros(2)
    pointer = ctypes.cast(written.ctypes.data, ctypes.POINTER(ctypes.c_double))
    read = np.ctypeslib.as_array(pointer, [2])

    def doubled(x):
        written[0] = x
        return 2 * read[0]

    with or_refused():
        assert ad.grad(doubled)(3.0) == 2


# A thread that was running before the call computes with a differentiated value.


def start_worker(job):
    asked, answered = threading.Event(), threading.Event()

    def work():
        if asked.wait(10):
            job()
            answered.set()

    threading.Thread(target=work, daemon=True).start()
    return asked, answered


def test_running_thread_squares_a_shared_number():
    shared = {}
    asked, answered = start_worker(lambda: shared.update(square=shared["x"] ** 2))

    def square(x):
        shared["x"] = x
        asked.set()
        answered.wait(10)
        return shared["square"]

    with or_refused():
        assert ad.grad(square)(3.0) == 6


# One object is in the argument twice.


def test_shared_object_stays_one_object():
    @dataclasses.dataclass
    class Node:
        height: float

    def stretch(bars):
        return bars[1][1].height + (0.0 if bars[0][1] is bars[1][0] else 100.0)

    joint = Node(2.0)
    with or_refused():
        assert ad.value_and_grad(stretch)([(Node(1.0), joint), (joint, Node(4.0))])[0] == 4
