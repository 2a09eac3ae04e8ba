"""The `Kernel` of generated code: a chain of elementwise operations on CuPy's arrays, in CUDA C."""

from __future__ import annotations

import operator
import re
from typing import Any

from adcompiler.runtime.device import IS_DEVICE, cupy, to_device
from adcompiler.runtime.device_launches import (
    C_TYPES,
    Argument,
    Launch,
    Plan,
    Step,
    elementwise_kernel,
)
from adcompiler.runtime.support import unbroadcast

_DTYPES = {spelling: dtype for dtype, spelling in C_TYPES.items()}
_VARIABLE = re.compile(r"\b[xyst]\d+\b")
_MOST_PLANS = 64


class Kernel:
    """Statements on the elements of arrays that broadcast, one to a line.

    Besides C's types, a parameter may be a `Shape`, or a `Target` for `+=`. The functions
    `shape_of`, `zeros`, `broadcast_to` and `unbroadcast` act on whole arrays. They are resolved
    when the shapes are known, and what is left runs as a `cupy.ElementwiseKernel`, or as several.
    """

    def __init__(self, name: str, parameters: str, body: str, results: str) -> None:
        self.name, self.results = name, _VARIABLE.findall(results)
        pairs = (item.strip().rsplit(" ", 1) for item in parameters.split(",") if item)
        self.kinds = {parameter: kind for kind, parameter in pairs}
        self.declared = {parameter: _DTYPES.get(kind) for parameter, kind in self.kinds.items()}
        self.steps = [_parsed(line.strip()) for line in body.strip().splitlines()]
        self.has_targets = "Target" in self.kinds.values()
        self.plans: dict[tuple[Any, ...], tuple[Plan, list[Any]]] = {}

    def __call__(self, *args: Any) -> Any:
        # A plan depends on which lengths are equal and which are one, so lengths are numbered.
        numbers: dict[int, int] = {1: 1}
        memories: dict[int, int] = {}
        values, described = {}, []
        for (name, kind), arg in zip(self.kinds.items(), args, strict=True):
            dtype, memory = self.declared[name], None
            if kind == "Shape":
                shape = tuple(map(operator.index, arg if hasattr(arg, "__iter__") else (arg,)))
            elif IS_DEVICE[type(arg)]:
                shape, dtype = arg.shape, arg.dtype
                if self.has_targets:
                    memory = memories.setdefault(arg.data.mem.ptr, len(memories))
            elif dtype is None:
                raise TypeError("an array of CuPy's is added to one on the host")
            else:
                shape, arg = (), dtype.type(arg)
            values[name] = arg
            numbered = tuple([numbers.setdefault(n, len(numbers) + 1) for n in shape])
            described.append((numbered, dtype, memory))
        plan, kernels = self.plans.get(key := tuple(described)) or self._plan(key)
        xp, lengths = cupy(), [0, *numbers]
        if min(lengths) < 0:
            raise ValueError("negative dimensions are not allowed")

        def shape_of(name: str) -> tuple[int, ...]:
            return tuple([lengths[n] for n in plan.shapes[name]])

        for task, kernel in zip(plan.tasks, kernels, strict=True):
            if isinstance(task, Launch):
                made = {name: xp.empty(shape_of(name), dtype) for name, dtype in task.outputs}
                targets = [values[name] for name in task.targets]
                kernel(*[values[name] for name in task.inputs], *made.values(), *targets)
                values.update(made)
            elif task.action == "add":
                xp.add(values[task.name], values[task.reads[0]], out=values[task.name])
            else:
                reshape = unbroadcast if task.action == "unbroadcast" else xp.broadcast_to
                values[task.name] = reshape(to_device(values[task.reads[0]]), shape_of(task.name))
        results = [values[name] if name in values else shape_of(name) for name in self.results]
        return results[0] if len(results) == 1 else results

    def _plan(self, described: tuple[Any, ...]) -> tuple[Plan, list[Any]]:
        given = {name: Argument(*item) for name, item in zip(self.kinds, described, strict=True)}
        plan = Plan(self.steps, self.results, given, self.declared)
        kernels = [
            elementwise_kernel(*task.source, self.name) if isinstance(task, Launch) else None
            for task in plan.tasks
        ]
        if len(self.plans) >= _MOST_PLANS:
            self.plans.clear()
        self.plans[described] = plan, kernels
        return plan, kernels

    def source(self) -> str:
        """What each thread does where all arrays have one shape, as a function in CUDA C."""
        dtypes = {**self.declared, **{s.name: s.dtype for s in self.steps if s.action != "add"}}
        parameters = [f"{C_TYPES[d]} {name}" for name, d in self.declared.items() if d is not None]
        outputs, lines = {}, []
        for step in self.steps:
            if step.action == "add":
                outputs[step.name] = dtypes[step.reads[0]]
                lines.append(f"{step.name} += {step.reads[0]};")
            elif step.action != "shape_of":
                lines.append(f"{C_TYPES[step.dtype]} {step.name} = {step.text};")
                if step.name in self.results:
                    outputs[f"{step.name}_out"] = step.dtype
                    lines.append(f"{step.name}_out = {step.name};")
        parameters += [f"{C_TYPES[dtype]}& {name}" for name, dtype in outputs.items()]
        body = "".join(f"    {line}\n" for line in lines)
        return f"__device__ void {self.name}({', '.join(parameters)}) {{\n{body}}}\n"


def _parsed(line: str) -> Step:
    left, _, text = line.removesuffix(";").partition("= ")
    reads = tuple(_VARIABLE.findall(text))
    kind, name = left.strip().rsplit(" ", 1)
    if name == "+":
        return Step("add", kind, None, text, reads)
    action, dtype = text.partition("(")[0], _DTYPES.get(kind)
    if action == "zeros":
        return Step(action, name, dtype, f"({kind})0", (), reads[0])
    if action in ("broadcast_to", "unbroadcast"):
        return Step(action, name, dtype, reads[0], reads[:1], reads[1])
    return Step(action if action == "shape_of" else "compute", name, dtype, text, reads)
