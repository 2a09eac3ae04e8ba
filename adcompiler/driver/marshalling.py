"""Passes Python's numbers and arrays to a kernel, which takes and returns only words."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from adcompiler.backends.llvm.machine import Loaded
from adcompiler.backends.llvm.symbols import number_format
from adcompiler.ir.nodes import Function, calls
from adcompiler.ir.types import (
    FLOAT,
    INT,
    TEXT,
    Array,
    Flavour,
    Handle,
    Scalar,
    is_complex,
    is_either,
    is_inexact,
    type_of,
)
from adcompiler.loops.alternatives import KINDS, holder
from adcompiler.loops.scalarise import Layout
from adcompiler.ops.wording import literal_in, word_for
from adcompiler.runtime import layout
from adcompiler.runtime.buffer import Buffer
from adcompiler.runtime.edges import Site, add_count
from adcompiler.runtime.speculation import Abandoned, require
from adcompiler.runtime.workspace import SPARES, Needs, Workspace
from adcompiler.tape.once import is_generator
from adcompiler.typed.facts import Facts

_SERIALS = itertools.count()
_POINTER_IN = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_CLASSES = [
    type(k.dtype.type(0).item()) if k.flavour is Flavour.PYTHON else k.dtype.type for k in KINDS
]
_POSITIONS: dict[Any, int] = {kind: position for position, kind in enumerate(KINDS)}
_PLAIN: dict[Any, tuple[type, float]] = {
    INT: (int, 2**62),
    FLOAT: (float, math.inf),
    Scalar(FLOAT.dtype): (np.float64, math.inf),
}

Held = tuple[Workspace, list[np.ndarray], list[Any]]  # the memory of a run, its inputs and shadows


class Machine:
    """A kernel's machine code. It takes the shadows of the inputs at `shadowed`.

    After its results it gives a count for each of `edges`.
    """

    def __init__(
        self,
        loaded: Loaded,
        needs: tuple[int, int, float],
        shadowed: list[int],
        edges: list[Site],
        has_steps: bool,
    ) -> None:
        self.loaded, self.shadowed, self.serial = loaded, shadowed, next(_SERIALS)
        self.forward, self.pullback = loaded.function("forward"), loaded.function("pullback")
        self.has_steps, self.is_on_disk = has_steps, False
        self.notes: Any = None
        self.needs = Needs(ctypes.addressof(loaded.table), *needs)
        self.edges, self.counts = edges, struct.Struct(f"={len(edges)}q")

    def __del__(self, spares: Any = SPARES.blocks) -> None:
        spares.pop(getattr(self, "serial", None), None)


class Prepared(NamedTuple):
    """The code for arrays of certain shapes and strides, and the words that follow from those."""

    code: Machine
    geometry: list[int]
    packing: struct.Struct


class Pullback(functools.partial[Sequence[Any]]):
    """That of one run of a kernel."""

    @property
    def saved_bytes(self) -> int:
        return int(self.args[1][0].blocks.saved_bytes)


def format_of(kind: Scalar | Array | Handle) -> str:
    if isinstance(kind, Array):
        return f"QQ{1 + 2 * kind.ndim}q"
    return number_format(holder(kind).dtype) + "q" * is_either(kind)


def _cotangents(kinds: Sequence[Any]) -> struct.Struct:
    return struct.Struct("=" + "".join("dd" if is_complex(kind) else "d" for kind in kinds))


class Signature:
    """What a kernel takes and gives. `arrays` and `numbers` are positions among its `inputs`."""

    def __init__(self, kernel: Function, facts: Facts) -> None:
        params, results = kernel.body.params, kernel.body.yields
        self.inputs: list[Any] = [param.type for param in params]
        self.outputs: list[Any] = [result.type for result in results]
        self.arrays = [i for i, kind in enumerate(self.inputs) if isinstance(kind, Array)]
        self.numbers = [i for i in range(len(params)) if i not in self.arrays]
        self.seeds, self.wanted = (
            [item.type for item in items if isinstance(item.type, Scalar) and facts.is_active(item)]
            for items in (results, params)
        )
        self.results = struct.Struct("=" + "".join(map(format_of, self.outputs)))
        self.readers = [*map(_reader, self.outputs)]
        # The class, if any, whose values are passed as they are, and the bound of their sizes.
        self.plain = [(i, *_PLAIN.get(self.inputs[i], (None, 0))) for i in self.numbers]
        literals = (text for op in calls(kernel.body.ops) if (text := literal_in(op)) is not None)
        self.texts = {word_for(text): (text, None) for text in literals}
        self.are_real = not any(map(is_complex, self.wanted))
        self.seeding, self.pulled = _cotangents(self.seeds), _cotangents(self.wanted)

    def prepared(
        self, code: Machine, arrays: list[np.ndarray], layouts: Sequence[Layout]
    ) -> Prepared:
        geometry: list[int] = []
        for array, (lengths, is_dense, *_) in zip(arrays, layouts, strict=True):
            require(
                array.flags.aligned and not any(step % array.itemsize for step in array.strides)
            )
            geometry += (n for n, known in zip(array.shape, lengths, strict=True) if not known)
            geometry += () if is_dense else (step // array.itemsize for step in array.strides)
        numbers = "".join(format_of(self.inputs[i]) for i in self.numbers)
        words = f"{len(arrays)}Q{len(geometry)}q{len(code.shadowed)}Q"
        return Prepared(code, geometry, struct.Struct(f"={numbers}{words}"))

    def run(
        self, prepared: Prepared, args: Sequence[Any], arrays: list[np.ndarray], shadows: list[Any]
    ) -> tuple[Any, ...]:
        """The forward pass: its pullback, and then its results."""
        code = prepared.code
        held = self.launch(code.forward, prepared, args, arrays, shadows)
        if code.edges:
            counts = code.counts.unpack_from(held[0].blocks.exchange, self.results.size)
            for site, count in zip(code.edges, counts, strict=True) if any(counts) else ():
                if count:
                    add_count(site, count)
        return Pullback(self._pull, code, held), *self.results_of(held)

    def launch(
        self,
        entry: Any,
        prepared: Prepared,
        args: Sequence[Any],
        arrays: list[np.ndarray],
        shadows: list[Any],
    ) -> Held:
        (code, geometry, packing), numbers = prepared, list[Any]()
        blocks = (workspace := Workspace(code.serial, code.needs)).blocks
        if self.texts:
            blocks.objects.update(self.texts)
        for position, cls, bound in self.plain:
            if type(value := args[position]) is cls and abs(value) <= bound:
                numbers.append(value)
            else:
                numbers += as_words(value, self.inputs[position], blocks.objects)
        data, ends = layout.addresses(arrays), layout.addresses(shadows)
        if entry(blocks.address, packing.pack(*numbers, *data, *geometry, *ends)):
            raise Abandoned
        return workspace, arrays, shadows

    def results_of(self, held: Held) -> list[Any]:
        returned = iter(self.results.unpack_from(held[0].blocks.exchange))
        return [read(returned, held) for read in self.readers]

    def _pull(self, code: Machine, held: Held, *seeds: Any) -> Sequence[Any]:
        blocks, parts = held[0].blocks, list[float]()
        for seed, kind in zip(seeds, self.seeds, strict=True):
            parts += (seed.real, seed.imag) if kind.dtype.kind == "c" else (seed.real,)
        if code.pullback(blocks.address, self.seeding.pack(*parts)):
            raise Abandoned
        found = self.pulled.unpack_from(blocks.exchange)
        if self.are_real:
            return found
        words = iter(found)
        return [_number(words, kind) for kind in self.wanted]


def as_words(value: Any, kind: Scalar | Handle, objects: dict[int, Any]) -> Sequence[Any]:
    """An object is kept in `objects`. A generator's word is what the instruction `Draw` takes."""
    if isinstance(kind, Handle):
        bits, pair = getattr(value, "_bit_generator", None), None
        if is_generator(kind.cls):
            pair = (ctypes.c_void_p * 2)(
                bits and _POINTER_IN(bits.capsule, b"BitGenerator"), id(value)
            )
        word = ctypes.addressof(pair) if pair else word_for(value) if kind == TEXT else id(value)
        objects[word] = value, pair
        return (word,)
    tag: tuple[int, ...] = ()
    if is_either(kind):
        require((own := type_of(value)) in kind.alternatives)
        tag = (_POSITIONS[own],)
    dtype = holder(kind).dtype
    if isinstance(value, (int, np.integer)):
        require(abs(int(value)) <= 2 ** (53 if dtype.kind in "fc" else 62))
    if dtype.kind == "c":
        return value.real, value.imag, *tag
    return (value.real if dtype.kind == "f" else int(value)), *tag


def _number(words: Iterator[Any], kind: Any) -> Any:
    return complex(next(words), next(words)) if kind.dtype.kind == "c" else next(words)


def from_words(kind: Scalar | Handle, words: Iterator[Any], objects: dict[int, Any]) -> Any:
    if isinstance(kind, Handle):
        return objects[next(words)][0]
    value = _number(words, holder(kind))
    position = next(words) if kind.flavour is Flavour.EITHER else _POSITIONS[kind]
    return _CLASSES[position](value if KINDS[position].dtype.kind == "c" else value.real)


def _reader(kind: Any) -> Callable[[Iterator[Any], Held], Any]:
    """It makes a result of type `kind` from the next words that a forward pass has returned."""
    if isinstance(kind, Array):
        return functools.partial(_array, kind)
    if isinstance(kind, Handle) or is_complex(holder(kind)):
        return lambda words, held: from_words(kind, words, held[0].blocks.objects)
    if is_either(kind):
        return lambda words, _: _of_class(next(words), next(words))
    cls = _CLASSES[_POSITIONS[kind]]
    return lambda words, _: cls(next(words))


def _of_class(number: float, position: int) -> Any:
    return _CLASSES[position](number)


def _array(kind: Array, returned: Iterator[Any], held: Held) -> Buffer:
    workspace, arrays, shadows = held
    data, shadow, offset, *rest = itertools.islice(returned, 3 + 2 * kind.ndim)
    size, shape = kind.dtype.itemsize, tuple(rest[: kind.ndim])
    strides = tuple(step * size for step in rest[kind.ndim :])
    # The result lies in one of the inputs, or else in the workspace.
    base = next((array for array in arrays if layout.address(array) == data), workspace)
    array = layout.array_at(base, data + offset * size, kind.dtype, shape, strides)
    if not (shadow and is_inexact(kind)):
        return Buffer.adopt(array) if is_inexact(kind) else Buffer.constant(array)
    owner = workspace, shadows
    return Buffer(
        array, layout.array_at(owner, shadow + offset * size, kind.dtype, shape, strides), []
    )
