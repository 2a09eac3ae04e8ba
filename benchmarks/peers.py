"""Runs a workload's own source under autograd or PyTorch, with their functions in place of `np`.

Nothing is rewritten, so a program that writes to an array may be one that they cannot run.
"""

import importlib.util
import math
import types

import jax
import numpy as np


def rebound(function, **names):
    """The function and the others of its module, with `names` among their globals."""
    scope = {**function.__globals__, **names}
    for name, value in function.__globals__.items():
        if isinstance(value, types.FunctionType) and value.__globals__ is function.__globals__:
            scope[name] = types.FunctionType(value.__code__, scope, name, value.__defaults__)
    return scope[function.__name__]


def with_autograd(function, args):
    import autograd
    import autograd.numpy as anp

    differentiated = autograd.value_and_grad(rebound(function, np=anp, math=anp))
    return lambda: differentiated(*args)


def with_torch(function, args):
    import torch

    def tensor(value):
        return value if isinstance(value, torch.Tensor) else torch.tensor(value)

    def on_numbers(name):
        return lambda x: getattr(torch if isinstance(x, torch.Tensor) else math, name)(x)

    torch.set_default_dtype(torch.float64)
    torch.Tensor.copy = torch.Tensor.clone
    different = {
        "array": lambda items: torch.stack(list(map(tensor, items))),
        "max": lambda a, axis=(), keepdims=False: torch.amax(a, axis, keepdims),
        "logaddexp": lambda a, b: torch.logaddexp(tensor(a), tensor(b)),
    }
    ported = rebound(
        function,
        np=types.SimpleNamespace(**vars(torch) | different),
        math=types.SimpleNamespace(**{name: on_numbers(name) for name in ("sqrt", "log", "sin")}),
    )
    first, *rest = jax.tree.map(lambda a: tensor(a) if isinstance(a, np.ndarray) else a, args)
    leaves = [leaf.requires_grad_() for leaf in jax.tree.leaves(first)]

    def run():
        value = ported(first, *rest)
        return value.detach(), torch.autograd.grad(value, leaves)

    return run


def installed():
    """For each peer that can be imported, a function from a program and arguments to a thunk."""
    known = (("autograd", "autograd", with_autograd), ("PyTorch", "torch", with_torch))
    return {title: make for title, module, make in known if importlib.util.find_spec(module)}
