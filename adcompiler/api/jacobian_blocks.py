"""A dense Jacobian as a block for each float of the result, and each leaf of the arguments."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from adcompiler.driver.edge_calls import Linearisation
from adcompiler.errors import MissingRuleError
from adcompiler.runtime.device import is_array, namespace
from adcompiler.tape.core import Tape
from adcompiler.tape.walks import Walk


def cut_up(matrix: np.ndarray, ys: Sequence[Any], xs: Sequence[Any]) -> list[list[Any]]:
    """The blocks of a matrix that nothing else holds, for real leaves."""
    blocks, top = [], 0
    for y in map(np.asarray, ys):
        row, left = [], 0
        for x in xs:
            own = np.asarray(x)
            part = matrix[top : top + y.size, left : left + own.size]
            part = part.astype(own.dtype, copy=part.shape != matrix.shape)
            shape, left = y.shape + own.shape, left + own.size
            row.append(part.reshape(shape) if shape or is_array(x) else type(x)(part[0, 0]))
        blocks.append(row)
        top += y.size
    return blocks


class Blocks:
    """Those of a recorded call, from a tangent for each column or a cotangent for each row."""

    def __init__(self, tape: Tape | None, run: Linearisation) -> None:
        self.tape, self.run, self.walk = tape, run, Walk(tape)
        self.xs, self.ys = run.arguments.leaves, run.outputs

    def by_mode(self, mode: str) -> list[list[Any]]:
        rows = sum(np.size(y) * (1 + np.iscomplexobj(y)) for y in self.ys)
        if mode == "forward" or (mode == "auto" and sum(map(np.size, self.xs)) <= rows):
            try:
                return self._forward()
            except MissingRuleError:
                if mode == "forward":
                    raise
        return self._reverse()

    def joined(self, blocks: list[list[Any]]) -> Any:
        """As one matrix, in which a complex number has two rows."""
        call, width = self.walk.call, sum(map(np.size, self.xs))
        strips = [namespace(*self.xs).zeros((0, width), np.result_type(np.float16, *self.xs))]
        for y, row in zip(self.ys, blocks, strict=True):
            pairs = zip(row, self.xs, strict=True)
            parts = [call(np.reshape, block, (np.size(y), np.size(x))) for block, x in pairs]
            parts = [self.walk.beside(part, strips[0]) for part in parts]
            strip = call(np.concatenate, parts, 1) if parts else np.zeros((np.size(y), 0))
            if np.iscomplexobj(y):
                strip = call(np.stack, [call(np.real, strip), call(np.imag, strip)], 1)
            strips.append(call(np.reshape, strip, (np.size(y) * (1 + np.iscomplexobj(y)), width)))
        return call(np.concatenate, strips)

    def _forward(self) -> list[list[Any]]:
        columns = [
            [self.run.push(self.tape, seeds) for seeds in _units(self.xs, position, 1.0)]
            for position in range(len(self.xs))
        ]
        return [
            [
                self._block([c[i] for c in found], -1, y, x)
                for x, found in zip(self.xs, columns, strict=True)
            ]
            for i, y in enumerate(self.ys)
        ]

    def _reverse(self) -> list[list[Any]]:
        blocks = []
        for position, y in enumerate(self.ys):
            blocks.append(real := self._rows(position, 1.0))
            if np.iscomplexobj(y):
                imaginary = (self.walk.call(np.multiply, 1j, b) for b in self._rows(position, 1j))
                real[:] = (self.walk.call(np.add, *b) for b in zip(real, imaginary, strict=True))
        return blocks

    def _rows(self, position: int, unit: complex) -> list[Any]:
        pull, y = self.run.pull, np.real(self.ys[position])
        rows = [pull(self.tape, seeds) for seeds in _units(self.ys, position, unit)]
        return [self._block([row[i] for row in rows], 0, y, x) for i, x in enumerate(self.xs)]

    def _block(self, parts: list[Any], axis: int, y: Any, x: Any) -> Any:
        """It has the precision of `x`, in either mode."""
        shape, dtype = np.shape(y) + np.shape(x), np.result_type(x, 1j if np.iscomplexobj(y) else 1)
        if not parts:
            return namespace(x).zeros(shape, dtype)
        block = self.walk.call(np.reshape, self.walk.call(np.stack, parts, axis), shape)
        if shape or is_array(x):
            return self.walk.cast(self.walk.beside(block, x), dtype)
        return self.walk.like(block, dtype.type(0) if dtype.kind == "c" else x)


def _units(leaves: list[Any], position: int, unit: complex) -> Iterator[list[Any]]:
    """For each element of one leaf, seeds for all the leaves that are zero but there."""
    leaf = leaves[position]
    for index in np.ndindex(np.shape(leaf)):
        seed = namespace(leaf).zeros(np.shape(leaf), np.result_type(leaf))
        seed[index] = unit
        yield [seed if i == position else None for i in range(len(leaves))]
