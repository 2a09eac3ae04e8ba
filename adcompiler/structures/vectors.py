"""Lists of floats and arrays as one real vector, for solvers' linear algebra and for probes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from adcompiler.runtime.device import is_array, is_device, to_device, to_host


class Layout:
    """Where each leaf lies in the vector. A complex number takes two places, side by side."""

    def __init__(self, leaves: Sequence[Any]) -> None:
        self.leaves = leaves
        self.kinds = [complex if np.iscomplexobj(leaf) else float for leaf in leaves]
        sizes = (np.size(x) * (1 + (k is complex)) for x, k in zip(leaves, self.kinds, strict=True))
        ends = [0, *itertools.accumulate(sizes)]
        self.spans, self.size = list(map(slice, ends, ends[1:])), ends[-1]

    @property
    def eps(self) -> float:
        """The precision of the least precise leaf."""
        kinds: Any = (getattr(leaf, "dtype", np.dtype(float)) for leaf in self.leaves)
        return float(
            max([np.finfo(float).eps, *(np.finfo(k).eps for k in kinds if k.kind in "fc")])
        )

    def joined(self, parts: Sequence[Any]) -> np.ndarray:
        """A part that is None is zero."""
        vector = np.zeros(self.size)
        for span, kind, part in zip(self.spans, self.kinds, parts, strict=True):
            if part is None:
                continue
            part = to_host(part)
            part = part.ravel() if isinstance(part, np.ndarray) else part
            if kind is complex:
                vector[span] = np.array(part, complex, ndmin=1).view(float)
            else:
                vector[span] = part.real
        return vector

    def split(self, vector: np.ndarray) -> list[Any]:
        """New objects, each of its leaf's kind and precision."""
        parts = []
        for span, kind, leaf in zip(self.spans, self.kinds, self.leaves, strict=True):
            part = vector[span].copy().view(kind).reshape(np.shape(leaf))
            part = part.astype(np.result_type(leaf, 0.0), copy=False)
            if is_device(leaf):
                part = to_device(part)
            elif not isinstance(leaf, np.ndarray):
                part = type(leaf)(part) if type(leaf) in (float, complex) else part[()]
            parts.append(part)
        return parts


def neighbourhood(layout: Layout, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The scale of each entry, and a direction of about that length in which no two move alike.

    A zero grows and all else shrinks, which stays inside most domains.
    """
    point = np.nan_to_num(layout.joined(layout.leaves), nan=0, posinf=0, neginf=0)
    scale = np.abs(point)
    for span in layout.spans:
        scale[span][point[span] == 0] = min(scale[span].max(initial=0) or 1, 1)
    sizes = np.random.default_rng(seed).uniform(0.5, 1.5, layout.size)
    return scale, np.where(point > 0, -sizes, sizes) * scale


def moved(layout: Layout, step: np.ndarray) -> list[Any]:
    """The leaves after a step, each laid out as it is."""
    found = []
    for leaf, part in zip(layout.leaves, layout.split(step), strict=True):
        total = leaf.copy(order="K") if is_array(leaf) else leaf
        total -= 0 - part  # adding a zero would make a negative zero positive
        found.append(total)
    return found
