"""Takes typed IR, and says whether it uses CuPy's arrays in a way that typed code can follow.

The pullback of such a function keeps every cotangent on the device, also that of a host value. So
no rule may have to combine one with an array on the host.
"""

from __future__ import annotations

import operator

from adcompiler.ir.nodes import Call, Declined, Function, calls, definitions, operands, values_in
from adcompiler.ir.types import Array, is_on_device
from adcompiler.ops import effects
from adcompiler.runtime.mirrors import is_mirror
from adcompiler.runtime.registry import REGISTRY, Elementwise, find_rule
from adcompiler.runtime.support import same_value
from adcompiler.typed.facts import Facts


def uses_device(function: Function) -> bool:
    values = (*function.body.params, *definitions(function.body.ops))
    return any(is_on_device(value.type) for value in values)


def check_placement(function: Function, facts: Facts) -> None:
    for op in calls(function.body.ops):
        sources = facts.is_active(*effects.differentiable_operands(op))
        if sources and facts.is_active(*op.results, *effects.written(op)) and _meets_host(op):
            raise Declined("arrays are differentiated both on the host and on the device", op.at)


def _meets_host(op: Call) -> bool:
    function = op.function
    if function is operator.getitem and effects.is_basic_index(op.args[1]):
        return False
    if is_mirror(function) or function is same_value:
        return False  # what is left of CuPy's own functions are transfers
    given = [value.type for value in values_in(operands(op))]
    kinds = [*given, *(value.type for value in op.results)]
    if any(isinstance(kind, Array) and not kind.device for kind in kinds):
        return True
    # A rule takes its library from its operands.
    is_sent = any(map(is_on_device, kinds)) and not any(map(is_on_device, given))
    return (
        is_sent
        and function in REGISTRY.mirrors
        and not isinstance(find_rule(function), Elementwise)
    )
