"""`to_torch` and `to_jax`. Each imports its framework only when it is called."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

from adcompiler.api.conventions import options_for, undecorated


def to_torch(
    f: Callable[..., Any],
    *,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> Callable[..., Any]:
    """`f`, which computes with NumPy, as a differentiable function of PyTorch's tensors."""
    options = options_for(f, backend, mutation, memory)
    apply = _bridge("torch", "to_torch").apply
    return _named(functools.partial(apply, undecorated(f), options), f)


def to_jax(
    f: Callable[..., Any],
    *,
    like: Any = None,
    backend: str | None = None,
    mutation: str | None = None,
    memory: float | None = None,
) -> Callable[..., Any]:
    """`f`, which computes with NumPy, as a differentiable function of JAX's arrays.

    Under `jit` or `vmap`, `f` runs on made-up arguments to show the shapes of its result, unless
    `like` gives them: a structure of anything with a shape and a dtype, or of numbers.
    """
    options = options_for(f, backend, mutation, memory)
    return _named(_bridge("jax", "to_jax").Wrapped(undecorated(f), options, like), f)


def _bridge(framework: str, name: str) -> ModuleType:
    try:
        importlib.import_module(framework)
    except ModuleNotFoundError as error:
        error.add_note(f"ad.{name} needs it: pip install {framework}")
        raise
    return importlib.import_module(f"adcompiler.api.{framework}_bridge")


def _named(wrapper: Callable[..., Any], f: Callable[..., Any]) -> Callable[..., Any]:
    for name in ("__name__", "__doc__"):
        if hasattr(f, name):
            setattr(wrapper, name, getattr(f, name))
    return wrapper
