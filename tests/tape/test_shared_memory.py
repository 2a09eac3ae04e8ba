"""Arrays whose memory NumPy does not own."""

import ctypes

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import adcompiler as ad


def test_constant_in_memory_of_cythons():
    def height(point):
        turned = Rotation.from_euler("z", 0.3).as_matrix() @ point
        with ad.ignore_derivatives():
            first = point[:1]
        return turned[1] + 0 * first[0]

    np.testing.assert_allclose(ad.grad(height)(np.ones(3)), [np.sin(0.3), np.cos(0.3), 0])


def test_memory_of_cythons_is_differentiated_and_written():
    def squares(matrix):
        work = Rotation.identity().as_matrix()
        work[0] = matrix[1] * work[0, 0]
        return np.sum(work.T[:, 0] ** 2)

    matrix = Rotation.from_euler("z", 0.3).as_matrix()
    np.testing.assert_allclose(ad.grad(squares)(matrix), 2 * matrix * [[0], [1], [0]])


class Logarithms:
    base = 10

    def __init__(self):
        self.values = np.zeros(2)
        self.__array_interface__ = self.values.__array_interface__


def test_base_that_is_no_array():
    first, second = np.asarray(Logarithms()), np.asarray(Logarithms())

    def f(x):
        with np.errstate():
            first[:], second[:] = x, 2 * x
        return first @ second

    assert ad.grad(f)(3.0) == 24


def by_pointer(array):
    pointer = ctypes.cast(array.ctypes.data, ctypes.POINTER(ctypes.c_double))
    return np.ctypeslib.as_array(pointer, array.shape)


def by_address(array):
    return np.frombuffer((ctypes.c_double * array.size).from_address(array.ctypes.data))


def written_then_read(x, a, b):
    a[1] = x
    return 2 * b[1]


def read_then_written(x, a, b):
    y = np.sum(x * b)
    a[:] = 7.0
    return y


def written_in_a_loop(x, a, b):
    for i in range(20):
        a[i % 2] += x
    return b.sum()


@pytest.mark.parametrize("alias", [by_pointer, by_address, np.from_dlpack])
@pytest.mark.parametrize("program", [written_then_read, read_then_written, written_in_a_loop])
@pytest.mark.parametrize("order", [1, -1])
def test_write_to_memory_with_two_owners(alias, program, order):
    own = np.ones(2)
    a, b = (own, alias(own))[::order]
    if not a.flags.writeable:
        pytest.skip("this NumPy's DLPack arrays are read-only")
    with pytest.raises(ad.MutationError, match="ctypes or DLPack") as caught:
        ad.grad(program)(3.0, a, b)
    assert caught.value.filename == __file__


def test_memory_read_through_ctypes_itself():
    cells = (ctypes.c_double * 2)()
    array = np.frombuffer(cells)
    for reader in cells, ctypes.cast(array.ctypes.data, ctypes.POINTER(ctypes.c_double)):
        with pytest.raises(ad.ADError):
            ad.grad(written_then_read)(3.0, array, reader)


def test_borrowed_memory_that_is_read_or_has_one_array():
    own, other = np.array([1.0, 2.0]), np.zeros(2)
    alias, work = by_pointer(own), by_pointer(other)

    def f(x):
        with np.errstate():
            work[:] = x * own * alias
        return work.sum()

    assert ad.grad(f)(3.0) == ad.jvp(f, (3.0,), (1.0,))[1] == 5


@pytest.mark.parametrize("view", [np.asarray, lambda mapped: mapped], ids=["plain", "memmap"])
def test_two_maps_of_one_file_are_refused_and_maps_of_two_are_not(tmp_path, view):
    def doubled(x, written, read):
        written[0] = x
        return 2 * read[0] + written[0]

    for name in "ab":
        np.ones(4).tofile(tmp_path / name)
    written, same, other = (view(np.memmap(tmp_path / name, float)) for name in "aab")
    assert ad.value_and_grad(doubled)(3.0, written, other) == (5, 1)
    with pytest.raises(ad.MutationError, match="two maps of one file"):
        ad.grad(doubled)(3.0, written, same)
