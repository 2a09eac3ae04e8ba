"""The native tier: typed code, compiled by Numba for the layouts of the arrays that it meets."""

from __future__ import annotations

import itertools
import json
import operator
import sys
import types
from dataclasses import dataclass
from typing import Any

import numpy as np

from adcompiler import cache
from adcompiler.analysis import effects
from adcompiler.analysis.facts import Facts, analyse
from adcompiler.backends.native.kernels import kernel_functions
from adcompiler.backends.native.operations import has_machine_code, machine
from adcompiler.backends.python import write_module
from adcompiler.compiler import modules
from adcompiler.compiler.faults import as_untyped
from adcompiler.compiler.marshalling import Machine, Prepared, as_number, next_output, prepare
from adcompiler.ir.nodes import Call, Function, Loop, Untyped, Value, definitions, values_in, walk
from adcompiler.ir.types import Array, Buffered, Scalar
from adcompiler.ir.verifier import verify
from adcompiler.runtime import layout
from adcompiler.runtime.buffer import Buffer
from adcompiler.runtime.speculation import Abandoned, require
from adcompiler.runtime.workspace import Workspace
from adcompiler.transform.outline import outline
from adcompiler.transform.reverse import reverse
from adcompiler.transform.scalarise import Layout, is_lowered, scalarise
from adcompiler.transform.scalarise.library import LIBRARY
from adcompiler.transform.scalarise.scalars import UNROLLED

_RECOMPUTED_NATIVELY = 60
_MOST_SMALL_SHAPES = 4  # layouts with short axes compiled in, after which only lengths of one are
_MOST_GEOMETRIES = 64
_LAPACK = (np.linalg.inv, np.linalg.det, np.linalg.solve)
_GEOMETRY = operator.attrgetter("shape", "strides", "flags.aligned", "__class__")
_DESCRIPTION = "\n# description: "


@dataclass
class Counts:
    runs: int = 0


COUNTS = Counts()


def outline_kernels(
    function: Function, facts: Facts, careful: bool, fusing: bool
) -> tuple[Function, list[Kernel]]:
    """The function with a call of a kernel in place of each loop that can be one.

    With `fusing`, kernels take in the array operations outside loops too.
    """
    kernels: list[Kernel] = []
    alone = sum(isinstance(op, Loop) for op in walk(function.body.ops)) <= 1
    frozen = Facts(dict(facts.storage), set(facts.active))

    def accepts(loop: Function) -> bool:
        kernel = Kernel(loop, frozen, careful, may_decline=alone)
        kernels.extend([kernel] if kernel.source() else [])
        return bool(kernels) and kernels[-1] is kernel

    def fuses(op: Call) -> bool:
        kinds = [value.type for value in (*op.results, *values_in(op.args)) if value.type]
        if op.function in _LAPACK or any(kind.dtype.char not in "?ilqfd" for kind in kinds):
            return False
        if op.function not in LIBRARY and effects.is_elementwise(op.function):
            return has_machine_code(op.function) and not op.kwargs
        return is_lowered(op, frozen)

    return outline(function, facts, accepts, fuses if fusing else None), kernels


class Kernel:
    """Called by the forward function, it returns its own pullback and then the loop's results."""

    def __init__(self, loop: Function, facts: Facts, careful: bool, may_decline: bool) -> None:
        self.loop, self.facts, self.name = loop, facts, loop.name
        self.careful, self.may_decline = careful, may_decline
        params, results = loop.body.params, loop.body.yields
        self.inputs: list[Any] = [param.type for param in params]
        self.outputs: list[Any] = [result.type for result in results]
        self.arrays = [i for i, kind in enumerate(self.inputs) if isinstance(kind, Array)]
        self.seeds = [r.type for r in results if isinstance(r.type, Scalar) and facts.is_active(r)]
        self.is_on_disk = False
        self.numbers = [i for i in range(len(params)) if i not in self.arrays]
        self.machines: dict[Any, Machine | None] = {}
        self.prepared: dict[Any, Prepared] = {}
        # All that the generated code takes from the facts about the function around the loop.
        arrays = [value for value in _all_values(loop) if value in facts.storage]
        classes: dict[Any, int] = {}
        shared = [classes.setdefault(facts.storage[value], len(classes)) for value in arrays]
        flags = [
            [facts.is_active(v) for v in (*params, *results)],
            list(map(facts.is_written, arrays)),
            list(map(facts.is_pinned, arrays)),
        ]
        self.key = modules.key_of(loop, shared, flags, careful, may_decline)

    def source(self) -> str | None:
        """The module for arrays of any length and layout; None if the loop cannot be compiled."""
        layouts = tuple(((None,) * self.inputs[i].ndim, False) for i in self.arrays)
        return self._fetch(layouts, ())[0] or None

    def _fetch(self, layouts: tuple[Layout, ...], logged: tuple[int, ...]) -> tuple[str, Any, Any]:
        def generate() -> str:
            try:
                return self._generate(layouts, logged)
            except Untyped as failure:
                return f"{_DESCRIPTION}{json.dumps(failure.reason)}"

        whole, path = cache.fetch(cache.digest(self.key, repr((layouts, logged))), ".py", generate)
        text, _, description = whole.rpartition(_DESCRIPTION)
        return text, json.loads(description), path

    def _generate(self, layouts: tuple[Layout, ...], logged: tuple[int, ...]) -> str:
        params, outer = self.loop.body.params, self.facts
        lowered = scalarise(
            self.loop, outer, dict(zip(self.arrays, layouts, strict=True)), self.may_decline
        )
        function, mains = verify(lowered.function), lowered.params
        active = [main for main, param in zip(mains, params, strict=True) if param in outer.active]
        shared = [
            (mains[i], mains[j])
            for i, j in itertools.combinations(self.arrays, 2)
            if outer.storage[params[i]] is outer.storage[params[j]] and outer.is_written(params[i])
        ]
        facts = analyse(function, active, shared)
        widths = [1 if isinstance(kind, Scalar) else 2 + 2 * kind.ndim for kind in self.outputs]
        starts = [0, *itertools.accumulate(widths)]
        results = list(zip(starts, self.loop.body.yields, strict=False))
        seeded = [at for at, r in results if isinstance(r.type, Scalar) and outer.is_active(r)]
        paired = reverse(
            function,
            facts,
            seeded,
            [main for main in active if isinstance(main.type, Scalar)],
            careful=self.careful,
            budget=_RECOMPUTED_NATIVELY,
            preserved=tuple(mains[i] for i in logged),
        )
        functions, sites = kernel_functions(paired)
        title = f"The code from {self.loop.at.location}, and its pullback"
        module = write_module(
            title, list(map(verify, functions)), decorator=machine("kernel").value
        )
        inputs = [i for i in self.arrays if mains[i] in facts.active]
        signatures = [[_dtype_name(param) for param in f.body.params] for f in functions]
        return f"{module.text}{_DESCRIPTION}{json.dumps([signatures, sites, inputs])}"

    def _load(self, layouts: tuple[Layout, ...], logged: tuple[int, ...]) -> Machine | None:
        from adcompiler.backends.native.machine import compiled

        with modules.LOCK:
            text, description, path = self._fetch(layouts, logged)
            if not text:
                return None
            signatures, *rest = description
            self.is_on_disk = path is not None
            # Numba's own cache finds a function by its file, and its module by its name.
            module = types.ModuleType(path.stem if path else f"adc_{cache.digest(text)}")
            module.__file__ = str(path) if path else f"<adcompiler {module.__name__}>"
            sys.modules[module.__name__] = module
            try:
                exec(compile(text, module.__file__, "exec", dont_inherit=True), vars(module))
                pairs = zip((module.forward, module.pullback), signatures, strict=True)
                return Machine(*(compiled(f, s, path is not None) for f, s in pairs), *rest)
            finally:
                del sys.modules[module.__name__]

    def _machine(self, arrays: list[np.ndarray], logged: tuple[int, ...]) -> tuple[Machine, Any]:
        for longest in (UNROLLED, 1):
            layouts = tuple(
                (tuple(n if 0 < n <= longest else None for n in a.shape), a.flags.c_contiguous)
                for a in arrays
            )
            if (layouts, logged) in self.machines or len(self.machines) < _MOST_SMALL_SHAPES:
                break
        if (layouts, logged) not in self.machines:
            try:
                self.machines[layouts, logged] = self._load(layouts, logged)
            except Exception as error:
                as_untyped(error)
                self.machines[layouts, logged] = None
        found = self.machines[layouts, logged]
        if found is None:
            raise Abandoned
        return found, layouts

    def _prepare(self, arrays: list[np.ndarray], logged: tuple[int, ...]) -> Prepared:
        require(all(isinstance(array, np.ndarray) for array in arrays))
        code, layouts = self._machine(arrays, logged)
        return prepare(code, len(self.inputs), self.arrays, arrays, layouts)

    def __call__(self, *args: Any, logged: tuple[int, ...]) -> tuple[Any, ...]:
        arrays = [arg.data if type(arg := args[i]) is Buffer else arg for i in self.arrays]
        geometry = logged, *map(_GEOMETRY, arrays)
        if (prepared := self.prepared.get(geometry)) is None:
            if len(self.prepared) >= _MOST_GEOMETRIES:
                self.prepared.clear()
            prepared = self.prepared[geometry] = self._prepare(arrays, logged)
        code, fixed, arranged = prepared
        # A variable of a loop may start as a constant, whose cotangent is then dropped.
        shadows = [
            layout.zeros_alike(arg.data if type(arg) is Buffer else arg)
            if (shadow := getattr(arg := args[i], "shadow", None)) is None
            else shadow
            for i in code.shadowed_inputs
        ]
        workspace = Workspace(code, code.sites)
        numbers = [as_number(args[i], self.inputs[i]) for i in self.numbers]
        flat = workspace.address, *numbers, *layout.addresses(arrays + shadows), *fixed
        returned = iter(code.forward(*arranged(flat))[1:])
        COUNTS.runs += 1
        held = workspace, arrays, shadows

        def pullback(*seeds: Any) -> Any:
            return code.pullback(held[0].address, *map(as_number, seeds, self.seeds))[1:]

        return pullback, *[next_output(kind, returned, *held) for kind in self.outputs]


def _all_values(loop: Function) -> list[Value]:
    return [*loop.body.params, *definitions(loop.body.ops)]


def _dtype_name(value: Value) -> str:
    assert value.type is not None and not isinstance(value.type, Buffered)
    return value.type.dtype.name
