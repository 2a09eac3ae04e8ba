import array

import numpy as np
import pytest
from tape.verdicts import refused, right

import adcompiler as ad


def score(a):
    flat = np.ravel(a)
    return np.sum(np.sin(flat + np.arange(flat.size)))


@right
def test_flat_reads(x):
    a = np.outer(x, x).T
    items = a.flat
    first = next(items) * next(items)
    total = score(a.flat[[3, -1, 3]]) + score(a.flat[9:2:-2]) + a.flat[-2] + x[0].flat[0]
    return first + total + score(np.array(a.flat)) + score(a.flat.copy()) + sum(items) ** 2


@right
def test_flat_writes(x):
    a = np.zeros((3, 3)).T
    a.flat = x
    a.flat[[1, 7, 4]] = [x[0] * x[1], 2.0]
    a.flat[-1] = x[2] ** 2
    a.flat[:2] *= x[2:]
    return score(a)


@right
def test_flat_iterator_made_before_the_array_is_active(x):
    a, total = np.zeros(4), 0.0
    for k, value in enumerate(a.flat):
        a[(k + 1) % 4] = x[k] * (value + 1)
        total += value
    return total + sum(v * index[0] for index, v in np.ndenumerate(a))


@right
def test_written_array_made_read_only(x):
    a = x * 2
    total = score(a * a)
    a[0] = x[3]
    a.flags.writeable = False
    b = a + 1
    b.setflags(write=False)
    return total + score(b)


@right
def test_complex_array_viewed_as_real(x):
    return score(np.abs(np.exp(x.copy().view(complex)))) + score((x * (1 + 2j)).view(float))


@refused()
def test_bits_copied_as_integers(x):
    return score(x.view(np.int64).copy().view(float))


@refused()
def test_field_of_a_structured_array(x):
    records = np.zeros(4, dtype=[("u", float), ("v", float)])
    records["u"][:] = x
    return score(records.copy()["u"])


@refused()
def test_assignment_to_a_record(x):
    records = np.zeros(4, dtype=[("u", float), ("v", float)])
    records[0]["u"] = x[0]
    return score(records["u"])


@refused("memory")
def test_memoryview(x):
    return sum(x.data)


@right
def test_object_array_that_becomes_active(x):
    cells = np.empty(2, object)
    cells[0], cells[1] = np.zeros(2), np.zeros(2)
    cells[0][:] = x[:2]
    return score(np.multiply(cells, 2)[0])


@right
def test_object_array_operator(x):
    cells = np.empty(1, object)
    cells[0] = np.zeros(2)
    cells[0][:] = x[:2]
    return score((cells * 2)[0])


@right
def test_object_array_as_a_container(x):
    cells = np.empty(2, object)
    cells[0], cells[1] = [], np.zeros(2)
    cells[0].append(x[0])
    cells[1][:] = x[2:]
    return cells[0][0] * score(cells[1])


@right
def test_masked_array(x):
    return (np.ma.masked_array([1.0, 2.0, 3.0, 4.0], [0, 1, 0, 0]) * x).sum()


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@right
def test_matrix(x):
    return (x.reshape(2, 2) * np.matrix([[1.0, 2.0], [3.0, 4.0]])).sum()


@refused()
def test_duration(x):
    return np.timedelta64(10**9, "ns") * x[0] / np.timedelta64(1, "s")


@right
def test_constant_in_a_foreign_buffer_changed_after_use(x):
    store = array.array("d", [1.0, 2.0, 3.0, 4.0])
    total = score(np.frombuffer(store) * x)
    store[1] = 9.0
    return total


@refused()
def test_active_values_read_from_a_foreign_buffer(x):
    store = array.array("d", [0.0] * 4)
    np.frombuffer(store)[:] = x
    return store[1]


def test_loader_that_refills_its_buffer():
    def batches():
        buffer = np.empty(2)
        for k in range(3):
            buffer[:] = k, k * k
            yield buffer

    gradient = ad.grad(lambda w, loader: sum(np.sum(w * batch) for batch in loader))
    assert gradient(np.ones(2), batches()).tolist() == [3.0, 5.0]


@right
def test_slice_bound_changed_after_use(x):
    start, a = np.array(1), x * 1
    a[start:] = x[0] ** 2
    start += 1
    return score(a)


@right
def test_view_through_dlpack(x):
    a = np.zeros(4)
    alias = np.from_dlpack(a)
    a[:] = x
    return score(alias)


@refused("made outside")
def test_broadcast_object_over_an_array_that_becomes_active(x):
    a = np.zeros(4)
    pairs = np.broadcast(a, 1)
    a[:] = x
    return sum(u * v for u, v in pairs)


@refused("resized")
def test_constant_resized_after_use(x):
    weights = np.ones(4)
    total = score(weights * x)
    weights.resize((2, 2), refcheck=False)
    return total


class Cursor:
    position = 0

    def __index__(self):
        return self.position


@right
def test_foreign_indices_and_operands_changed_after_use(x):
    cursor, places, weights = Cursor(), array.array("l", [0, 1]), array.array("d", [1, 2, 3, 4])
    total = x[cursor] ** 2 + score(x[places]) + np.dot(x * x, weights) + score(x * weights)
    cursor.position = places[0] = weights[0] = 2
    return total
