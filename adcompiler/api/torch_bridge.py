"""Steps as operations of PyTorch's autograd."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from adcompiler.api import bridge_steps
from adcompiler.api.bridge_steps import Call, Cotangents, Step, Tangents
from adcompiler.driver.options import Options


def apply(f: Callable[..., Any], options: Options, /, *args: Any, **kwargs: Any) -> Any:
    tensors: list[Any] = []
    call = Call(f, bridge_steps.emptied((args, kwargs), torch.is_tensor, tensors), options)
    wanted = tuple(k for k, x in enumerate(tensors) if x.requires_grad and torch.is_grad_enabled())
    return call.shaped(_applied(_Use(call, wanted), *tensors))


class _Use:
    """One application of a step. It is recorded if some of its arrays are `wanted`.

    `evaluate` may stand in for the step. `origin` is the use of the user's own call.
    """

    def __init__(
        self,
        step: Step,
        wanted: tuple[int, ...] = (),
        origin: _Use | None = None,
        evaluate: Callable[[Sequence[Any]], list[Any]] | None = None,
    ) -> None:
        self.step, self.wanted, self.origin, self.evaluate = step, wanted, origin, evaluate or step
        self.pull: Callable[[Sequence[Any]], list[Any]] | None = None
        self.seen: tuple[Sequence[Any], list[Any]] | None = None

    def run(self, tensors: Sequence[Any]) -> list[Any]:
        arrays = _arrays(tensors)
        if self.origin and self.evaluate is self.step:
            self.origin.require_pure()
        if self.wanted:
            outputs, self.pull = self.step.recorded(arrays, self.wanted)
        else:
            outputs = self.evaluate(arrays)
        if not self.origin:
            self.seen = [x.detach() for x in tensors], outputs
        return outputs

    def require_pure(self) -> None:
        if self.seen and isinstance(self.step, Call):
            self.step.require_pure(_arrays(self.seen[0]), self.seen[1])
        self.seen = None


def _arrays(tensors: Sequence[Any]) -> list[Any]:
    return [bridge_steps.as_argument(x.numpy(force=True)) for x in tensors]


def _is_float(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


class _Operation(torch.autograd.Function):
    @staticmethod
    def forward(use: _Use, *tensors: Any) -> tuple[Any, ...]:
        device = next((x.device for x in tensors if x.device.type != "cpu"), "cpu")
        return tuple(torch.from_numpy(np.array(y)).to(device) for y in use.run(tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
        ctx.use, ctx.are_floats = inputs[0], list(map(_is_float, outputs))
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])
        ctx.mark_non_differentiable(*(y for y in outputs if not _is_float(y)))

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        use, tensors = ctx.use, ctx.saved_tensors
        moving = tuple(k for k, is_needed in enumerate(ctx.needs_input_grad[1:]) if is_needed)
        step = Cotangents(use.step, len(tensors), moving, ctx.are_floats)

        def pulled(arrays: Sequence[Any]) -> list[Any]:
            found: list[Any] = use.pull(step.spread(arrays[len(tensors) :]))
            return found

        is_recorded = use.pull is not None and use.wanted == moving
        given = (d for d, is_float in zip(cotangents, ctx.are_floats, strict=True) if is_float)
        back = _Use(step, (), use.origin or use, pulled if is_recorded else None)
        found = dict(zip(moving, _applied(back, *tensors, *given), strict=True))
        return None, *map(found.get, range(len(tensors)))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        use, tensors = ctx.use, ctx.saved_tensors
        moving = tuple(k for k, t in enumerate(tangents) if t is not None and _is_float(t))
        along = _Use(Tangents(use.step, len(tensors), moving), (), use.origin or use)
        found = iter(_applied(along, *tensors, *(tangents[k] for k in moving)))
        return tuple(next(found) if is_float else None for is_float in ctx.are_floats)

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], use: _Use, *tensors: Any) -> tuple[Any, Any]:
        def member(k: int) -> tuple[Any, ...]:
            pairs = zip(tensors, axes[1:], strict=True)
            own = _Use(use.step, (), use.origin, use.evaluate)
            return _applied(own, *(x if axis is None else x.select(axis, k) for x, axis in pairs))

        if not info.batch_size:
            raise ValueError("an empty batch does not show the shapes of a NumPy function's result")
        outputs = tuple(map(torch.stack, zip(*map(member, range(info.batch_size)), strict=True)))
        return outputs, (0,) * len(outputs)


@torch.compiler.disable
def _applied(use: _Use, *tensors: Any) -> tuple[Any, ...]:
    outputs: tuple[Any, ...] = _Operation.apply(use, *tensors)
    return outputs
