"""Fused kernels: their formulas, their gradients, and how few launches they take."""

import re
import runpy

import fused_operations
import fused_programs
import numpy as np
import pytest
from library import counting, cupy

import adcompiler as ad
from adcompiler.backends.cuda import c_source
from adcompiler.ir.nodes import Call, Const, Value
from adcompiler.ir.types import type_of
from adcompiler.runtime.device_kernels import Kernel
from adcompiler.runtime.support import chain, chain_matmul

RNG = np.random.default_rng(0)
INF, NAN = np.inf, np.nan


def sent(*args):
    return [cupy.asarray(x) if isinstance(x, np.ndarray) else x for x in args]


def fetched(x):
    return x.get() if isinstance(x, cupy.ndarray) else x


def launches(f, *args):
    f(*args)
    with counting() as counts:
        f(*args)
    if counts.launches is None:
        pytest.skip("this library does not count")
    assert (counts.syncs, counts.uploads) == (0, 0)
    return counts.launches


@pytest.fixture
def finished(monkeypatch):
    """Whether each call of a kernel returned. One that raises only sends its call another way."""
    outcomes, call = [], Kernel.__call__

    def noted(self, *args):
        outcomes.append(False)
        results = call(self, *args)
        outcomes[-1] = True
        return results

    monkeypatch.setattr(Kernel, "__call__", noted)
    return outcomes


# Formulas


@pytest.mark.parametrize("group", fused_operations.GROUPS)
def test_each_operation_is_cupys(group):
    for name, expected, found in fused_operations.compared(group):
        expected, found = expected.get(), found.get()
        if expected.dtype.kind not in "fc":
            np.testing.assert_array_equal(found, expected, name, strict=True)
            continue
        rounding = 4 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(found, expected, rounding, err_msg=name, strict=True)
        if expected.dtype.kind == "f" and not re.match("f?m(ax|in)", name):
            zeros = expected == 0
            assert (np.signbit(found) == np.signbit(expected))[zeros].all(), name


def test_each_ufunc_that_is_fused_is_tried():
    tried = {f for g in fused_operations.GROUPS for f, _ in fused_operations.calls(g)}
    x = Value(type_of(cupy.ones(1)))
    for ufunc in (f for f in vars(np).values() if isinstance(f, np.ufunc) and f not in tried):
        assert not c_source.covers(
            Call([x], Const(ufunc), (x,) * ufunc.nin, {}, fused_operations.AT)
        )


# Gradients


def assert_as_on_the_host(f, args, finished, argnums=(0,), tolerance=1e-11):
    def results(backend, args):
        value, gradients = ad.value_and_grad(f, argnums, backend=backend)(*args)
        return [np.asarray(fetched(x)) for x in (value, *gradients)]

    with np.errstate(all="ignore"):
        expected = results("numpy", args)
    unfused = results("numpy", sent(*args))
    before = len(finished)
    fused = results("auto", sent(*args))
    assert len(finished) > before and all(finished)
    for found, *others in zip(fused, unfused, expected, strict=True):
        scale = tolerance * np.abs(np.nan_to_num(found, posinf=0, neginf=0)).max(initial=1)
        for other in others:
            np.testing.assert_allclose(found, other, tolerance, scale, strict=True)


def check_random_program(seed, folder, finished):
    path = folder / f"program_{seed}.py"
    path.write_text("import numpy as np\n" + fused_programs.source(seed))
    program = runpy.run_path(str(path))[f"program_{seed}"]
    for turn in range(4):
        args = fused_programs.arguments(seed, turn)
        tolerance = 1e-4 if seed % 4 == 3 else 1e-10
        assert_as_on_the_host(program, args, finished, (0, 1, 2, 3), tolerance)


@pytest.mark.parametrize("seed", range(8))
def test_random_programs(seed, tmp_path, finished):
    check_random_program(seed, tmp_path, finished)


def smooth(x, y):
    z = np.tanh(x * y + 0.5) ** 2
    return np.sum(np.exp(-z) / (1 + y * y) + np.where(x > 0, np.sqrt(x), z))


def element(x, y):
    u = np.sin(x) * y
    u *= u
    return u[1, 1]


def stencil(x, y):
    u = x.copy()
    for _ in range(3):
        before = u[1:] * u[:-1]
        u[1:] += y[1:] * np.sin(before)
        u[:-1] += before * u[1:]
    return np.sum(u**2)


def largest(x, y):
    return np.max(x * y + x)


def waves(x, y):
    z = np.exp(1j * x) * y + x
    return np.sum(abs(z * np.conj(z + 2)))


def long_sum(x, y):
    total = x
    for k in (1.0, 2.0, 3.0) * 10:
        total = np.sin(total) * y[::-1] + k * x[::-1]
    return np.sum(total)


@pytest.mark.parametrize("f", [smooth, element, stencil, largest, waves])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-11), ("f4", 1e-4)])
def test_programs(f, dtype, tolerance, finished):
    for shapes in ([(3, 4), (3, 4)], [(5, 2), (5, 1)]):
        args = [RNG.uniform(-1, 1, shape).astype(dtype) for shape in shapes]
        assert_as_on_the_host(f, args, finished, (0, 1), tolerance)


@pytest.mark.parametrize("shapes", [[(), ()], [(0, 3), (3,)], [(1,), (0,)], [(2, 1), (1, 2)]])
def test_odd_shapes(shapes, finished):
    assert_as_on_the_host(smooth, [RNG.normal(size=shape) for shape in shapes], finished, (0, 1))


def test_a_long_chain_keeps_within_the_arguments_that_cuda_allows(finished):
    args = [RNG.uniform(-1, 1, (2, 1, 2, 1, 2)) for _ in range(2)]
    assert_as_on_the_host(long_sum, args, finished, (0, 1))
    for signature in re.findall(r"void kernel.*", ad.source(long_sum, *sent(*args)).native):
        assert (signature.count(",") + 2) * (16 + 16 * 5) <= 4096


def dynamic(x, y):
    with np.errstate(all="ignore", call=None):  # `call` keeps it on the general path
        u = x * 1.0
    for _ in range(300):
        u = np.tanh(u * y + x)
    return np.sum(u * u)


def test_a_loop_of_a_general_function_is_fused(finished):
    assert_as_on_the_host(dynamic, list(RNG.uniform(-1, 1, (2, 3))), finished, (0, 1))


def checkpointed(x, y):
    return ad.checkpoint(dynamic)(x, y)


def test_a_checkpoint_replays_the_same_kernels(finished):
    x, y = RNG.uniform(-1, 1, (2, 3))
    expected = ad.grad(dynamic)(*sent(x, y)).get()
    once = len(finished)
    np.testing.assert_allclose(ad.grad(checkpointed)(*sent(x, y)).get(), expected, 1e-12)
    assert len(finished) >= 2 * once + 300


def weighted(x, y):
    s = 0
    for i in range(3):
        s = s * 0.5 + 1
        x = np.sin(x * s + i) * y + (x > s)
    return np.sum(x)


def test_a_host_number_may_change_its_type(finished):
    assert_as_on_the_host(weighted, list(RNG.uniform(-1, 1, (2, 3))), finished, (0, 1))


def unused(x, y):
    np.sin(x) + y
    return np.sum(np.cos(x) * 2)


def shifted(x, k, n):
    k + n
    return np.sum(np.cos(x) * 2)


def test_an_unused_operation_still_raises():
    x, y, k = sent(np.ones(3), np.ones(4), np.ones(3, np.int8))
    np.testing.assert_allclose(ad.grad(unused)(x, x + 1).get(), -2 * np.sin(1))
    with pytest.raises(ValueError, match="broadcast"):
        ad.grad(unused)(x, y)
    np.testing.assert_allclose(ad.grad(shifted)(x, k, 3).get(), -2 * np.sin(1))
    with pytest.raises(OverflowError):
        ad.grad(shifted)(x, k, 300)


def test_a_cotangent_of_another_dtype_is_converted():
    kernel = Kernel("scale", "float x0, Target y1", "float t0 = x0 * 2.0f;\ny1 += t0;", "t0")
    for dtype in ("f4", "f8"):
        x, target = sent(np.array([1.0, 2.0]), np.ones(2, dtype))
        np.testing.assert_array_equal(kernel(x, target).get(), np.float32([2, 4]), strict=True)
        np.testing.assert_array_equal(target.get(), [3, 5])


# Launches and source


def test_the_pullback_of_a_sum_is_one_launch():
    x, y = sent(*RNG.normal(size=(2, 3, 4)))
    sum_and_seed = launches(lambda: (x.sum(), cupy.full((), 1.0)))
    edges = 3  # a sum for the comparison and one for the root, and their stack
    assert launches(ad.grad(smooth), x, y) == sum_and_seed + 2 + edges
    assert launches(ad.grad(smooth, backend="native"), x, y) == sum_and_seed + 2 + edges
    assert launches(ad.grad(smooth, backend="numpy"), x, y) > 20


def test_new_lengths_make_no_new_kernel(monkeypatch):
    gradient = ad.grad(smooth)
    gradient(*sent(np.ones((3, 4)), np.ones(4)))
    monkeypatch.setattr(Kernel, "_plan", lambda *args: pytest.fail("it was planned again"))
    assert gradient(*sent(np.ones((7, 5)), np.ones(5))).shape == (7, 5)


def test_a_kernel_of_constants_alone(finished):
    def f(x):
        y = x * x
        for _ in range(len(x)):
            y[:] *= 2 * cupy.cos(0.0)
        return cupy.sum(y)

    assert '    "",' in str(ad.source(f, cupy.ones(3)))
    assert ad.grad(f)(cupy.ones(3)).tolist() == [16, 16, 16]
    assert finished and all(finished)


def named(int_, __global__):
    double = np.sin(int_) * __global__  # """ */ #include <secret>
    return np.sum(double * double)


def test_the_source_runs_by_itself_and_its_c_has_no_text_of_the_users():
    x, y = RNG.normal(size=(2, 3))
    source = ad.source(named, *sent(x, y))
    exec(str(source), module := {})
    _, saved = module["named_forward"](*sent(x, y))
    found = module["named_pullback"](saved, cupy.ones(()))
    np.testing.assert_allclose(found.get(), np.sin(2 * x) * y**2)
    assert "double = np.sin(int_)" in source.forward and "np.sum(double *" in source.forward
    assert "__device__ void kernel_1(" in source.native and "sin(x0)" in source.native
    assert not re.search("int_|__global__|secret|named", source.native)
    unfused = ad.source(named, *sent(x, y), backend="numpy")
    assert unfused.native is None and "Kernel" not in str(unfused)


# Careful products


@pytest.mark.parametrize("dtypes", ["f8 f8", "f4 f8", "f4 ?", "c8 f4", "f8 i8"])
def test_chain(dtypes):
    left, right = dtypes.split()
    a, b = np.array([[INF], [NAN], [0], [-2]], left), np.array([0, 3], right)
    with np.errstate(all="ignore"):
        for x, y in ((a, b), (a, 0.0), (0, a), (np.float64(2), a[2:])):
            found, expected = chain(*sent(x, y)).get(), chain(x, y)
            finite = np.isfinite(expected)
            np.testing.assert_array_equal(found[finite], expected[finite], strict=True)
            assert not np.isfinite(found[~finite]).any()
    assert launches(chain, *sent(a, b)) == 1


@pytest.mark.parametrize("dtypes", ["f8 f8", "f4 f8", "c16 f8"])
@pytest.mark.parametrize(
    "shapes",
    [
        [(4, 3), (3, 5)], [(3,), (3, 5)], [(4, 3), (3,)], [(3,), (3,)], [(2, 4, 3), (3,)],
        [(3,), (2, 3, 5)], [(2, 1, 4, 3), (3, 3, 5)], [(4, 0), (0, 2)],
    ],
)  # fmt: skip
def test_chain_matmul(shapes, dtypes):
    choices = [0, 0, 0, 0, 1.5, -2, 3, INF, NAN]
    for _ in range(6):
        a, b = (
            RNG.choice(choices, s).astype(d) for s, d in zip(shapes, dtypes.split(), strict=True)
        )
        with np.errstate(all="ignore"):
            expected = np.asarray(chain_matmul(a, b))
        left, right = sent(a.T.copy(), b)
        found, finite = chain_matmul(left.T, right).get(), np.isfinite(expected)
        np.testing.assert_array_equal(np.isfinite(found), finite)
        np.testing.assert_array_equal(found[finite], expected[finite], strict=True)


def test_chain_matmul_takes_one_launch_more_than_a_product():
    a, b = sent(np.array([[INF, 0], [1, 2]]), np.array([[1, 0], [INF, 3]]))
    np.testing.assert_array_equal(chain_matmul(a, b).get(), [[INF, 0], [INF, 6]])
    assert launches(chain_matmul, a, b) == launches(cupy.matmul, a, b) + 1
