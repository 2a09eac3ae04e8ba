"""Each program must finish in machine code, and agree with finite differences."""

import math

import harness
import numpy as np
import pytest

import adcompiler as ad
from adcompiler.driver.kernels import COUNTS

PROGRAMS = []


def program(*shape, dtype=np.float64, view=lambda x: x):
    def record(function):
        def build(rng):
            x = rng.uniform(0.5, 1.5, shape)
            x = x + 1j * rng.uniform(0.5, 1.5, shape) if np.dtype(dtype).kind == "c" else x
            return (view(x.astype(dtype)),)

        tolerance = 1e-2 if dtype is np.float32 else 1e-6
        case = harness.Case(function, build, function, None, False, tolerance)
        PROGRAMS.append(pytest.param(case, id=function.__name__))
        return function

    return record


@program(9)
def slices_of_every_kind(x):
    total = 0.0
    for i in range(-11, 12, 3):
        total += np.sum(np.sin(x[i:]) * x[i:]) + x[:i:2].sum() * x[i::-3].sum() + x[-2:i:-1].sum()
    return total


@program(7)
def negative_indices_and_steps(x):
    total = 1.0
    for i in range(6, -8, -3):
        total = math.sin(total) * x[i] + x[-1]
    return total


@program(8)
def overlapping_updates(x):
    a = x.copy()
    for _ in range(3):
        a[1:] += 0.1 * a[:-1]
        a[:] = np.sin(a[::-1])
        a[:-2] *= a[2:]
        a -= 0.2 * a[0]
    return a @ x


@program(7, 6)
def stencil(k):
    u = np.sin(k)
    for _ in range(4):
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        u[1:-1, 1:-1] += 0.1 * k[1:-1, 1:-1] * laplacian
        u[:, 0] = u[:, 1]
    return np.sum(u**2)


@program(8)
def buffers_swapped_and_written_afterwards(x):
    old, new = x.copy(), np.zeros(8)
    for _ in range(5):
        new[1:-1] = old[1:-1] + 0.3 * np.tanh(old[2:] - old[:-2])
        old, new = new, old
    old[0] = old[1] * new[2]
    return np.sum(old * new)


@program(8)
def read_before_the_loop_overwrites(x):
    a = np.cos(x)
    before = np.sum(a * a * x)
    for i in range(8):
        a[i] = x[i] ** 2
    return before * a.sum()


@program(8)
def written_after_the_loop_reads(x):
    a, total = np.cos(x), 0.0
    for i in range(8):
        total += a[i] * a[i - 1]
    a[:] = x
    return total * a.sum()


@program(9)
def array_carried_from_a_constant(x):
    state = np.ones(9)
    for i in range(6):
        if i % 3:
            state = np.tanh(state * x) + np.roll(state, 2)
    return state @ x


@program(3)
def array_that_grows(x):
    row = x[:1]
    for i in range(6):
        row = np.concatenate([row, np.array([x[i % 3] * row[-1]])])
    return np.sum(np.sin(row))


@program(6, 5, view=lambda x: x.T[::-1, ::2])
def strided_input_and_broadcasting(x):
    total = 0.0
    for i in range(len(x)):
        total += np.sum(np.sin(x * x[i] + x[:, :][i, 0] * x[:, 1, None]).mean(axis=0) ** 2)
    return total


@program(6, 5)
def reductions(x):
    total = 0.0
    for row in x:
        total += row.max() * np.min(row) + np.prod(row) + row.std(ddof=1) + np.linalg.norm(row)
        total += row[np.argmax(row) - 1] * np.cumsum(row)[2] + np.sum(np.diff(row) ** 2)
        if np.any(row > 1.3) and not np.all(row > 0.6):
            total += np.max(x, axis=0, keepdims=True)[0, 1]
    return total


@program(5, 5)
def linear_algebra(x):
    total = 0.0
    for i in range(2):
        a = x + i * np.eye(5)
        total += np.linalg.det(a) + np.sum(np.linalg.solve(a, x[i]))
        total += np.trace(np.linalg.inv(a) @ x)
    return total


@program(2, 2)
def small_matrices(x):
    state = np.eye(2)
    for _ in range(4):
        state = np.linalg.inv(state @ x.T + 3 * np.eye(2)) + np.outer(x[0], state[1])
    return np.linalg.det(state)


@program(4, 3)
def small_vectors_with_a_variable_index(x):
    total = 0.0
    for i in range(4):
        d = np.cross(x[i], x[i - 1]) + 1
        d -= np.round(d)
        e = d * x[0]
        for k in range(3):
            total += e[k] * d[k] ** 2
    return total


@program(6)
def gather_and_scatter_with_repeats(x):
    rows, a = np.array([4, 0, 4, -1, 2]), np.zeros(6)
    for i in range(3):
        a[rows] += x[rows] * x[i] + np.arange(5)
        a[[0, i]] = a[[i, 4]] * x[5]
    return np.sum(np.sin(a))


@program(5, 6)
def masks_and_mixed_indices(x):
    a, rows, total = x.copy(), np.array([3, 0, 3]), 0.0
    for i in range(3):
        total += np.sum(np.sin(a[a > 1.1])) + np.sum(a[rows, 1:] ** 2) + a[:, rows][i, 2]
        a[a < 0.7] = x[i, 0] ** 2
        a[x[:, i] > 1, 2:4] *= x[0, 4:]
        total += a[..., [1, -1]].prod() + a[i, rows] @ x[0, :3]
    return total


@program(7)
def joins_scans_and_a_step_that_varies(x):
    total = 0.0
    for step in range(-3, 4, 2):
        for i in range(3, 3 + 3 * np.sign(step), step):
            both = np.vstack([np.hstack([x[1:], x[i]]), np.flip(x) * np.linspace(0, x[i], 7)])
            total += np.sum(np.sin(np.cumsum(both, axis=0) @ np.diag(x))) + np.cumprod(both[0])[3]
    return total


@program(6)
def writes_by_library_functions(x):
    a, b = np.zeros((6, 6)), np.ones(6)
    for i in range(3):
        a[i].fill(x[i] ** 2)
        np.copyto(b, a[:, i] * b + x)
        np.multiply(b, x, out=a[5 - i])
    return np.sum(np.sin(a))


@program(12)
def reshaped_views(x):
    a = x * x
    for i in range(3):
        grid = a.reshape(3, -1)
        grid[i] *= grid.T[:, i - 1]
        a[i] += grid[2, 1] * (x * x).reshape(2, 6)[1, i]
    return np.sum(np.sin(a))


@program(6, dtype=np.float32)
def single_precision(x):
    y, total = np.zeros(6, np.float32), 0.0
    for i in range(6):
        y[i] = 0.5 * y[i - 1] + np.sin(x[i]) ** 2
        total += y[i] / 3
    return total + y.sum()


@program(6, dtype=np.complex128)
def complex_numbers(z):
    w, total = z.copy(), 0.0
    for i in range(6):
        w[i] = np.exp(0.1j * w[i - 1]) * z[i] / (2 + z[i] ** 2)
        total += abs(w[i]) + w[i].imag * z[i].real
    return total


@program(6)
def integers_and_masks(x):
    counts, seen, total = np.zeros(4, int), np.zeros(6, bool), 0
    for i in range(12):
        counts[int(3 * x[i // 2]) % 4] += 1
        seen[i % 6] = not seen[i % 6]
        total += counts[i % 4] * np.sum(np.where(seen, x**2, x)) + 2**i % 5 * max(x[0], x[i % 6])
    return total


@program(5)
def special_functions(x):
    total = 0.0
    for v in x:
        total += math.lgamma(v) + math.erf(v) * math.atan2(v, 2) + math.log(v, 3) + v**v
        total += np.maximum(v, 1.0) * np.logaddexp(v, 0.3) + np.clip(v, 0.7, 1.2) + abs(1 - v) % 0.4
    return total


@program(6)
def zero_cancels_a_discarded_nan(x):
    total = 0.0
    for i in range(3):
        total += np.sum(np.where(x > 1, np.sqrt(x - 1), x[i]))
    return total


class Rod:
    def __init__(self, heat):
        self.heat, self.log = heat, []

    def step(self, rate):
        for i in range(1, len(self.heat)):
            self.heat[i] += rate * np.sin(self.heat[i - 1])


@program(20)
def loop_in_a_method_beside_dynamic_lines(x):
    rod = Rod(x * x)
    for rate in sorted([x[0], x[1]]):
        rod.step(rate)
        rod.log.append(str(len(rod.log)))
    return rod.heat @ x


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("case", PROGRAMS)
def test_program(case):
    differentiated = ad.value_and_grad(case.function, backend="native")
    for draw in case.draws():
        before, args = COUNTS.runs, draw.args()
        value, gradient = differentiated(*args)
        assert COUNTS.runs > before
        assert harness.fault(draw, value, gradient, args) is None


def test_ties_split_evenly():
    def f(x):
        total = 0.0
        for row in x:
            total += row.max()
        return total

    x = np.array([[1.0, 3.0, 3.0, 0.0, 3.0], [2.0, 2.0, 1.0, 0.0, 0.0]])
    expected = [[0, 1 / 3, 1 / 3, 0, 1 / 3], [0.5, 0.5, 0, 0, 0]]
    np.testing.assert_allclose(ad.grad(f, backend="native")(x), expected)


def walk(x, n, divisor, shift):
    total = 0.0
    for i in range(n):
        total += x[i] + i / divisor + math.log(shift - i) + np.sum(x[:2] * x[i : i + 2 + shift % 2])
    return total


@pytest.mark.parametrize(
    ("args", "error"),
    [
        ((0, 0.0, 100), None),
        ((9, 1.0, 100), IndexError),
        ((3, 0.0, 100), ZeroDivisionError),
        ((3, 1.0, 2), ValueError),
        ((3, 1.0, 101), ValueError),
    ],
)
def test_exceptions_are_those_of_the_plain_call(args, error):
    gradient = ad.grad(walk, backend="native")
    if error is None:
        assert not gradient(np.ones(8), *args).any()
        return
    with pytest.raises(error) as caught:
        gradient(np.ones(8), *args)
    lines = [entry.lineno + 1 for entry in caught.traceback if entry.name == "walk"]
    assert lines == [walk.__code__.co_firstlineno + 3]


def test_integers_do_not_wrap():
    def f(x, n):
        count = 1
        for _ in range(n):
            count = count * 3 + 1
        return x * count

    gradient = ad.grad(f, backend="native")
    for n in (10, 39, 40, 41, 90):
        assert gradient(1.0, n) == float((3 ** (n + 1) - 1) // 2)


def test_an_axis_that_turns_out_to_have_length_one_is_broadcast():
    def f(x):
        total = 0.0
        for i in range(len(x)):
            total += np.sum(x[i : i + 1] * x)
        return total

    x = np.arange(6.0)
    np.testing.assert_allclose(ad.grad(f, backend="native")(x), np.full(6, 2 * x.sum()))


def test_a_raising_errstate_selects_numpy():
    def f(x):
        total = 0.0
        for v in x:
            total += np.log(v)
        return total

    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        ad.grad(f, backend="native")(np.zeros(5))


def test_back_runs_again_on_a_native_loop():
    def f(x):
        y = x.copy()
        for i in range(1, len(y)):
            y[i] *= y[i - 1]
        return y

    x = np.linspace(1.0, 2.0, 6)
    y, back = ad.pullback(f, x, backend="native")
    expected = np.tril(np.outer(y, 1 / x))
    x[:] = y[:] = 0
    np.testing.assert_allclose([back(row)[0] for row in np.eye(6)], expected)


def test_auto_leaves_a_short_loop_in_python_and_compiles_a_long_one():
    def f(x, n):
        total = 0.0
        for i in range(n):
            total += x * (i % 2)
        return total

    gradient, before = ad.grad(f), COUNTS.runs
    assert gradient(1.0, 10) == 5
    assert COUNTS.runs == before
    assert gradient(1.0, 200_000_000) == 100_000_000
    assert COUNTS.runs == before + 1


def write_through_a_ravel_that_is_a_copy(x):
    total = 0.0
    for _ in range(2):
        columns = x.T * 2
        columns.ravel()[0] = 0.0
        total += np.sum(columns**2)
    return total


def read_a_real_part_after_a_write(x):
    z, total = x[0] + 1j, 0.0
    for i in range(6):
        real = z.real
        z[i] *= x[1, i]
        total += real @ x[2]
    return total


def overlapping_copy_of_a_length_known_on_one_side(x):
    a = x[0] * x[1]
    for _ in range(2):
        a[1:4] = a[:3] * np.array([1.0, 2.0, 3.0])
    return a @ x[3]


@pytest.mark.parametrize(
    "function",
    [
        write_through_a_ravel_that_is_a_copy,
        read_a_real_part_after_a_write,
        overlapping_copy_of_a_length_known_on_one_side,
    ],
)
def test_views_are_those_that_numpy_gives(function):
    case = harness.Case(
        function, lambda rng: (rng.normal(size=(5, 6)),), function, None, False, 1e-6
    )
    args = case.args()
    assert harness.fault(case, *ad.value_and_grad(function, backend="native")(*args), args) is None
