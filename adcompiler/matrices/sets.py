"""Sets of a call's inputs, each known by a number, and the unions that rules make of them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from adcompiler.matrices.graph import ONE, Graph, joined


class Sets:
    """Zero is the empty set, and one to `inputs` are the inputs. Arrays hold them as floats."""

    def __init__(self, inputs: int) -> None:
        self.inputs = self.count = inputs
        self.parts: list[tuple[Any, Any]] = []  # the targets and the sources of edges
        self.single: list[float] = []  # the same of the last few, in turn

    def linked(self, count: int, targets: Any, sources: Any) -> np.ndarray:
        """So many new sets. That at each position in `targets` takes in the set beside it."""
        targets, sources = (part.ravel() for part in np.broadcast_arrays(targets, sources))
        is_used = sources > 0
        self.add(targets[is_used] + (self.count + 1), sources[is_used])
        self.count += count
        return np.arange(self.count - count + 1.0, self.count + 1)

    def add(self, targets: Any, sources: Any) -> None:
        self.parts += [(self.single[::2], self.single[1::2]), (targets, sources)]
        self.single = []

    def union(self, *given: Any) -> Any:
        """Element by element, broadcast."""
        if all(type(part) is float for part in given):
            if len(members := {*given} - {0.0}) < 2:
                return max(given, default=0.0)
            self.count += 1
            self.single += [end for member in members for end in (self.count, member)]
            return float(self.count)
        shape = np.broadcast_shapes(*map(np.shape, given))
        parts = [np.broadcast_to(part, shape) for part in given if np.any(part)]
        if len(parts) < 2:
            return parts[0] if parts else np.zeros(shape)
        return self.over(np.stack(parts), 0)[0]

    def over(self, numbers: Any, axis: Any = None) -> np.ndarray:
        """Along some axes, which stay with length one."""
        numbers = np.asarray(numbers)
        axes = np.arange(numbers.ndim) if axis is None else np.ravel(axis) % max(numbers.ndim, 1)
        shape = [1 if i in axes else length for i, length in enumerate(numbers.shape)]
        positions = np.arange(count := math.prod(shape)).reshape(shape)
        return self.linked(count, positions, numbers).reshape(shape)

    def all_of(self, *given: Any) -> float:
        return self.union(*(self.over(part).item() for part in given))

    def running(self, numbers: np.ndarray, axis: int) -> np.ndarray:
        """Each with those before it along an axis."""
        numbers = np.moveaxis(numbers, axis, -1)
        positions = np.arange(numbers.size).reshape(numbers.shape)
        before = np.where(np.arange(numbers.shape[-1]) > 0, positions + self.count, 0)
        made = self.linked(numbers.size, positions[..., None], np.stack([numbers, before], -1))
        return np.moveaxis(made.reshape(numbers.shape), -1, axis)

    def through(self, graph: Graph, given: np.ndarray) -> np.ndarray:
        """Those of a graph's outputs, from those of its inputs."""
        numbers = np.concatenate([given, np.arange(graph.nodes - graph.inputs) + self.count + 1])
        is_used = numbers[graph.sources] > 0
        self.add(numbers[graph.targets[is_used]], numbers[graph.sources[is_used]])
        self.count += graph.nodes - graph.inputs
        return numbers[graph.nodes - graph.outputs :]

    def graph(self, rows: np.ndarray) -> Graph:
        self.add((), ())
        targets, sources = (joined(*ends) - 1 for ends in zip(*self.parts, strict=True))
        edges = targets, sources, np.full(len(targets), ONE, np.int32)
        return Graph(self.inputs, 0, self.count, *edges).giving(rows.astype(np.int32) - 1)
