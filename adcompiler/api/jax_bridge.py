"""Steps as one primitive of JAX's, which calls back to the host."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from adcompiler.api import bridge_steps
from adcompiler.api.bridge_steps import Call, Cotangents, Hole, Step, Tangents, ValueAndGradient
from adcompiler.driver.options import Options

Kinds = tuple[Any, ...]  # a `ShapeDtypeStruct` for each output
_MOST_KNOWN = 64
_STEP = Primitive("adcompiler")
_STEP.multiple_results = True


class Wrapped:
    """`known` has the form and the kinds of the result, for each outline of the arguments."""

    def __init__(self, f: Callable[..., Any], options: Options, like: Any) -> None:
        self.f, self.options, self.like = f, options, like
        self.known: dict[Any, tuple[Any, Kinds]] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arrays: list[Any] = []
        form = bridge_steps.emptied((args, kwargs), lambda x: isinstance(x, jax.Array), arrays)
        call = Call(self.f, form, self.options)
        key = bridge_steps.outline(form), *map(_kind_of, arrays)
        if not any(isinstance(x, jax.core.Tracer) for x in arrays):
            return call.shaped(list(map(jnp.asarray, call(_on_host(arrays)))))
        if (found := self.known.get(key)) is None:
            found = self._as_stated() if self.like is not None else _as_shown(call, arrays)
            self.known = {**self.known, key: found} if len(self.known) < _MOST_KNOWN else {}
        call.result, kinds = found
        return call.shaped(_STEP.bind(*arrays, step=call, kinds=kinds))

    def _as_stated(self) -> tuple[Any, Kinds]:
        parts: list[Any] = []
        form = bridge_steps.emptied(
            self.like, lambda x: hasattr(x, "dtype") or isinstance(x, (int, float, complex)), parts
        )
        return form, tuple(map(_kind_of, parts))


def _kind_of(x: Any) -> Any:
    x = x if hasattr(x, "dtype") else np.asarray(x)
    return jax.ShapeDtypeStruct(np.shape(x), jax.dtypes.canonicalize_dtype(x.dtype))


def _on_host(arrays: Sequence[Any]) -> list[Any]:
    return [bridge_steps.as_argument(np.asarray(x)) for x in arrays]


def _as_shown(call: Call, arrays: Sequence[Any]) -> tuple[Any, Kinds]:
    values = [jax.lax.stop_gradient(x) for x in arrays]
    samples = [_made_up(x) if isinstance(x, jax.core.Tracer) else x for x in values]
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            outputs = [np.array(y) for y in call(_on_host(samples))]
            call.require_pure(_on_host(samples), outputs)
    except BaseException as error:
        if any(isinstance(x, jax.core.Tracer) for x in values):
            error.add_note(
                f"JAX has no values yet, so {call!r} ran on made-up ones to show the shapes of its"
                " result. To give those instead, use ad.to_jax(f, like=result)."
            )
        raise
    return call.result, tuple(map(_kind_of, outputs))


def _made_up(x: Any) -> np.ndarray:
    """Most functions take numbers that rise from 0 to 1, and a matrix that is positive definite."""
    if not _is_float(x):
        return np.zeros(x.shape, x.dtype) if x.shape else np.ones((), x.dtype)
    values = np.linspace(0, 1, x.size + 2)[1:-1].reshape(x.shape)
    if x.ndim > 1 and x.shape[-1] == x.shape[-2] > 1:
        values = (values + values.swapaxes(-1, -2)) / (8 * x.shape[-1]) + np.eye(x.shape[-1]) / 2
    return np.asarray(values, x.dtype)


def _is_float(x: Any) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.inexact))


def _evaluated(*arrays: Any, step: Step, kinds: Kinds) -> list[np.ndarray]:
    outputs = step(_on_host(arrays))
    if (shapes := list(map(np.shape, outputs))) != (wanted := [kind.shape for kind in kinds]):
        raise ValueError(
            f"{step!r} gave the shapes {shapes}, where JAX expects {wanted}. They may depend only"
            " on the shapes of its arrays, and on its other arguments."
        )
    for y, kind in zip(outputs, kinds, strict=True):
        if not np.can_cast(np.result_type(y), kind.dtype, "same_kind"):
            raise TypeError(
                f"{step!r} gave {np.result_type(y)}, where JAX expects {kind.dtype}. Return one"
                " type always, or state it with ad.to_jax(f, like=result)."
            )
    return [np.asarray(y, kind.dtype) for y, kind in zip(outputs, kinds, strict=True)]


def _called_back(*arrays: Any, step: Step, kinds: Kinds) -> Any:
    return jax.pure_callback(lambda *x: _evaluated(*x, step=step, kinds=kinds), [*kinds], *arrays)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, step: Step, kinds: Kinds) -> Any:
    moving = tuple(
        k for k, t in enumerate(tangents) if not isinstance(t, ad.Zero) and _is_float(primals[k])
    )
    given = [tangents[k] for k in moving]
    is_number = isinstance(step, Call) and isinstance(step.result, Hole) and not kinds[0].shape
    if moving and is_number and jnp.issubdtype(kinds[0].dtype, jnp.floating):
        # One run gives the value and all that either mode needs.
        y, *gradients = _STEP.bind(
            *primals,
            step=ValueAndGradient(step, len(primals), moving),
            kinds=(*kinds, *map(_kind_of, given)),
        )
        terms = (jnp.sum(jnp.real(jnp.conj(g) * t)) for g, t in zip(gradients, given, strict=True))
        return [y], [jnp.asarray(sum(terms), y.dtype)]
    outputs = _STEP.bind(*primals, step=step, kinds=kinds)
    floats, moved = tuple(filter(_is_float, kinds)) if moving else (), []
    if floats:
        along = _Along(step, len(primals), moving, list(map(_is_float, kinds)))
        moved = _STEP.bind(*primals, *given, step=along, kinds=floats)
    rest = iter(moved)
    return outputs, [
        next(rest) if floats and _is_float(y) else ad.Zero(jax.typeof(y).to_tangent_aval())
        for y in outputs
    ]


class _Along(Tangents):
    def __init__(self, step: Step, count: int, moving: tuple[int, ...], floats: list[bool]) -> None:
        super().__init__(step, count, moving)
        self.transposed = Cotangents(step, count, moving, floats)


def _transpose(cotangents: Sequence[Any], *arrays: Any, step: Step, kinds: Kinds) -> list[Any]:
    """JAX's cotangents are the conjugates of ours."""
    if not isinstance(step, _Along) or any(map(ad.is_undefined_primal, arrays[: step.count])):
        raise TypeError("a function from ad.to_jax has no transpose. Use jax.vjp.")
    primals = arrays[: step.count]
    found = _STEP.bind(
        *primals,
        *(jnp.conj(ad.instantiate_zeros(d)) for d in cotangents),
        step=step.transposed,
        kinds=tuple(_kind_of(primals[k]) for k in step.moving),
    )
    pairs = zip(found, arrays[step.count :], strict=True)
    return [None] * step.count + [
        jnp.conj(d) if ad.is_undefined_primal(t) else None for d, t in pairs
    ]


def _batched(arrays: Sequence[Any], axes: Sequence[int | None], *, step: Step, kinds: Kinds) -> Any:
    mapped = {k: jnp.moveaxis(arrays[k], at, 0) for k, at in enumerate(axes) if at is not None}

    def member(own: dict[int, Any]) -> Any:
        return _STEP.bind(*(own.get(k, x) for k, x in enumerate(arrays)), step=step, kinds=kinds)

    return jax.lax.map(member, mapped), [0] * len(kinds)


_STEP.def_impl(lambda *arrays, **params: list(map(jnp.asarray, _evaluated(*arrays, **params))))
_STEP.def_abstract_eval(
    lambda *_, step, kinds: [jax.core.ShapedArray(kind.shape, kind.dtype) for kind in kinds]
)
mlir.register_lowering(_STEP, mlir.lower_fun(_called_back, multiple_results=True))
ad.primitive_jvps[_STEP] = _jvp
ad.primitive_transposes[_STEP] = _transpose
batching.primitive_batchers[_STEP] = _batched
