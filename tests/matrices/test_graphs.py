"""Products with a graph and sums of terms, against NumPy's, on random ones of each shape."""

import numpy as np
import pytest

from adcompiler.matrices import lanes, sums
from adcompiler.matrices.elimination import Terms
from adcompiler.matrices.graph import Graph, joined
from adcompiler.matrices.lanes import Lanes
from adcompiler.matrices.sums import Sums


def layered(rng, inputs):
    """Layers of dense blocks in turn, with some edges twice, left out, or from further back."""
    edges, first, nodes = [], 0, inputs
    for size in rng.integers(1, 40, 4):
        kinds = [rng.integers(first, nodes, rng.integers(1, 40)) for _ in range(rng.integers(1, 4))]
        for node in range(nodes, nodes + size):
            shared = kinds[node % len(kinds)][: None if rng.random() < 0.9 else -1]
            edges += [(node, s) for s in (*shared, *rng.integers(0, nodes, rng.integers(3)))]
        first, nodes = nodes, nodes + size
    return Graph(
        inputs, size, nodes, *map(joined, np.transpose(edges)), joined(2 + np.arange(len(edges)))
    )


@pytest.mark.parametrize("careful", [False, True])
@pytest.mark.parametrize("width", [1, 9, 17, 32, 100, 2100])
def test_lanes(width, careful, monkeypatch):
    monkeypatch.setattr(lanes, "_LEAST_SHARED", 1)
    monkeypatch.setattr(lanes, "_MOST_AT_ONCE", 20_000)
    rng, packed = np.random.default_rng(width), 0
    for _ in range(12):
        graph = layered(rng, width + 5)
        colours = rng.permutation([*range(width), *rng.integers(-1, width, 5)])
        numbers = np.array([1, 0, *rng.normal(size=len(graph.places))])
        rows = np.zeros((graph.nodes, width))
        rows[: graph.inputs] = colours[:, None] == np.arange(width)
        for target, source, place in zip(*graph[3:], strict=True):
            rows[target] += numbers[place] * rows[source]
        packed += (sweep := Lanes(graph.tidy("numpy"), colours)).packed
        found = sweep.product(numbers, careful)
        np.testing.assert_allclose(found, rows[-graph.outputs :], 1e-9, 1e-10)
    assert (packed > 0) == (width > 16)


def in_passes(rng, targets, sources):
    """Terms in turn, each with a step of its own in each index, and now and then a stray one."""
    parts = []
    for _ in range(rng.integers(1, 6)):
        passes, period = rng.integers(1, 60), rng.integers(1, 5)
        steps = rng.choice([0, 1, 1, 1, 3, -1], (period, 3))
        ranges = np.array([targets, sources, sources])
        firsts = rng.integers(ranges[:, 0] + 60, ranges[:, 1] - 180, (period, 3))
        parts.append((firsts + np.arange(passes)[:, None, None] * steps).reshape(-1, 3))
    return np.concatenate(parts)


@pytest.mark.parametrize("seed", range(20))
def test_sums(seed, monkeypatch):
    monkeypatch.setattr(sums, "_LEAST_SHARED", 1)
    rng, terms, size = np.random.default_rng(seed), Terms(500), 300
    for _ in range(rng.integers(1, 25)):
        older = max(terms.free - 2 * size, 0), terms.free
        terms.parts.append(in_passes(rng, (terms.free, terms.free + size), older).astype(np.int32))
        terms.free += size
    wanted = joined(np.arange(terms.free), rng.integers(0, terms.free, 50))[:: rng.integers(1, 3)]
    values = np.zeros(terms.free)
    values[:500] = 1, 0, *rng.uniform(-0.3, 0.3, 498)
    for d, a, b in np.concatenate(terms.parts):
        values[d] += values[a] * values[b]
    made = Sums(terms, wanted, values[:2], 498)
    (numbers := made.numbers())[:500] = values[:500]
    np.testing.assert_allclose(made.entries(numbers, False), values[wanted], 1e-9, 1e-13)
    numbers[400] = np.nan
    assert made.entries(numbers, False) is None
