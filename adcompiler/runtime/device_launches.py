"""Takes the steps of a `Kernel` and what its arguments are like, and returns what to launch.

A launch computes arrays of one shape, from whatever has been stored. So there is one launch unless
the results differ in shape, an `unbroadcast` has to sum, or a target shares its memory.
"""

from __future__ import annotations

import collections
import functools
from typing import Any, NamedTuple

import numpy as np

from adcompiler.runtime.device import cupy

C_TYPES: dict[np.dtype[Any], str] = {
    np.dtype(name): spelling
    for name, spelling in {
        "bool": "bool", "int8": "signed char", "int16": "short", "int32": "int",
        "int64": "long long", "uint8": "unsigned char", "uint32": "unsigned int",
        "float32": "float", "float64": "double",
        "complex64": "complex<float>", "complex128": "complex<double>",
    }.items()
}  # fmt: skip
CHAIN = """\
template <typename T> __device__ T chain(T a, T b) {
    T p = a * b;
    return p != p && (a == (T)0 || b == (T)0) ? (T)0 : p;
}
"""
Shape = tuple[int, ...]


@functools.lru_cache(maxsize=4096)
def elementwise_kernel(inputs: str, outputs: str, operation: str, name: str) -> Any:
    """Products are not contracted with sums. A value then has the same bits in every kernel, as it
    must where a pullback computes it again and compares it with a maximum.
    """
    preamble = CHAIN * ("chain(" in operation)
    return cupy().ElementwiseKernel(
        inputs, outputs, operation, name, preamble=preamble, options=("--fmad=false",)
    )


class Step(NamedTuple):
    """One statement. `action` is "compute", "add", or the name of a function of shapes.

    An "add" is named after its target. `text` is the C of the value where nothing is summed.
    """

    action: str
    name: str
    dtype: Any
    text: str
    reads: tuple[str, ...]
    shape: str | None = None


class Argument(NamedTuple):
    """`dtype` is None for a shape, and `memory` is the same for arrays of one allocation."""

    shape: Shape
    dtype: Any = None
    memory: int | None = None


class Launch(NamedTuple):
    inputs: tuple[str, ...]
    outputs: tuple[tuple[str, Any], ...]
    targets: tuple[str, ...]
    shape: Shape
    source: tuple[str, str, str]  # its inputs, outputs and operation, as CuPy takes them


class Plan:
    """`tasks` are launches, and steps for CuPy's own calls. `shapes` has that of every name."""

    def __init__(
        self,
        steps: list[Step],
        results: list[str],
        given: dict[str, Argument],
        declared: dict[str, Any],
    ) -> None:
        self.given, self.declared = given, declared
        self.steps = {step.name: step for step in steps if step.action != "add"}
        self.shapes = {name: argument.shape for name, argument in given.items()}
        self.turn: dict[str, int] = collections.defaultdict(int)
        # In each turn some steps are launched, and then others are called.
        self.launched: dict[int, list[Step]] = collections.defaultdict(list)
        self.called: dict[int, list[Step]] = collections.defaultdict(list)
        self.stored = set(given)
        self._schedule(steps, results)
        self.tasks: list[Launch | Step] = []
        self.ready = set(given)
        for turn in sorted({*self.launched, *self.called}):
            by_shape: dict[Shape, list[Step]] = collections.defaultdict(list)
            for step in self.launched[turn]:
                by_shape[self.shapes[step.name]].append(step)
            self.tasks += [self._launch(shape, roots) for shape, roots in by_shape.items()]
            self.tasks += self.called[turn]
            self.ready.update(step.name for step in self.called[turn])

    def _schedule(self, steps: list[Step], results: list[str]) -> None:
        read = {self.given[n].memory for step in steps for n in step.reads if n in self.given}
        free_from: dict[int | None, int] = collections.defaultdict(int)  # for each allocation
        first = last = 0
        for position, step in enumerate(steps):
            if step.action == "shape_of":
                self.shapes[step.name] = self.shapes[step.reads[0]]
                continue
            turn = max([first, *(self.turn[name] for name in step.reads)])
            if step.action != "add":
                self.shapes[step.name], self.turn[step.name] = self._shape(step), turn
                if step.action == "unbroadcast" and not self._keeps_shape(step):
                    self._store(step.name)
                    self.turn[step.name] = turn = turn + 1
                elif step.name in results:
                    self._store(step.name)
            elif (memory := self.given[step.name].memory) not in read and self._fits(step):
                turn = max(turn, free_from[memory])
                self.launched[turn].append(step)
                free_from[memory] = turn + 1
            else:
                # What was computed from the target's memory cannot be computed again after this.
                later = [n for s in steps[position:] if s.action != "shape_of" for n in s.reads]
                for name in later:
                    if name in self.shapes:
                        self._store(name)
                turn = max(turn, last)
                self.called[turn].append(step)
                first = turn + 1
            last = max(last, turn)

    def _shape(self, step: Step) -> Shape:
        """This raises for operands that do not broadcast, even if nothing uses the step."""
        shapes = [self.shapes[name] for name in step.reads]
        if step.shape is None:
            return _broadcast(shapes)
        wanted = self.shapes[step.shape]
        if step.action == "broadcast_to" and _broadcast([*shapes, wanted]) != wanted:
            raise ValueError("an array cannot be broadcast to this shape")
        return wanted

    def _keeps_shape(self, step: Step) -> bool:
        return self.shapes[step.name] == self.shapes[step.reads[0]]

    def _fits(self, add: Step) -> bool:
        """Whether a kernel can add to this target, one thread to an element."""
        target, (value,) = self.given[add.name], add.reads
        dtype = self.steps[value].dtype if value in self.steps else self.declared[value]
        fits = _broadcast([target.shape, self.shapes[value]]) == target.shape
        return fits and target.memory is not None and target.dtype == dtype

    def _store(self, name: str) -> None:
        if name in self.stored:
            return
        self.stored.add(name)
        step = self.steps[name]
        if step.action in ("compute", "zeros"):
            self.launched[self.turn[name]].append(step)
        else:
            self._store(step.reads[0])
            self.called[self.turn[name]].append(step)

    def _launch(self, shape: Shape, roots: list[Step]) -> Launch:
        adds = [step for step in roots if step.action == "add"]
        made = [step for step in roots if step.action != "add"]
        needed = {*(step.name for step in made), *(step.reads[0] for step in adds)}
        for name, step in reversed(self.steps.items()):
            if name in needed and name not in self.ready:
                needed.update(step.reads)
        inputs = [name for name in self.shapes if name in needed and name in self.ready]
        parameters, lines = [], []
        for name in inputs:
            wanted, actual = self._dtypes(name)
            parameters.append(f"{actual.name} {name}{'_given' * (actual != wanted)}")
            if actual != wanted:
                lines.append(f"{C_TYPES[wanted]} {name} = ({C_TYPES[wanted]}){name}_given;")
        for name, step in self.steps.items():
            if name in needed and name not in self.ready:
                lines.append(f"{C_TYPES[step.dtype]} {name} = {step.text};")
        lines += [f"{step.name}_out = {step.name};" for step in made]
        lines += [f"{step.name} += {step.reads[0]};" for step in adds]
        outputs = [f"{step.dtype.name} {step.name}_out" for step in made]
        outputs += [f"{self.given[step.name].dtype.name} {step.name}" for step in adds]
        self.ready.update(step.name for step in made)
        return Launch(
            tuple(inputs),
            tuple((step.name, step.dtype) for step in made),
            tuple(step.name for step in adds),
            shape,
            (", ".join(parameters), ", ".join(outputs), "\n".join(lines)),
        )

    def _dtypes(self, name: str) -> tuple[Any, Any]:
        """The dtype that the C takes a stored array to have, and the one that it has."""
        if name in self.given:
            return self.declared[name], self.given[name].dtype
        step = self.steps[name]
        if step.action in ("compute", "zeros"):
            return step.dtype, step.dtype
        actual = self._dtypes(step.reads[0])[1]
        if step.action == "unbroadcast" and not self._keeps_shape(step):
            actual = np.add.reduce(np.zeros(1, actual)).dtype
        return step.dtype, actual


def _broadcast(shapes: list[Shape]) -> Shape:
    result: list[int] = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        lengths = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        if len(lengths) > 1:
            raise ValueError("operands could not be broadcast together")
        result.append(lengths.pop() if lengths else 1)
    return tuple(result)
