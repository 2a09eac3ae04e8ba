"""Changes of stream or device inside a function. Its pullback runs on those of the caller."""

from typing import Any

import cupy

from adcompiler import UnsupportedError

from ..helpers import handles


def _keep_order(method: Any) -> None:
    """A pullback reads and frees arrays of every stream, so each waits for the one before it."""

    @handles(method)
    def _(tape: Any, stream: Any, *error: Any) -> Any:
        before = cupy.cuda.get_current_stream()
        result = method(stream, *error)
        if (after := cupy.cuda.get_current_stream()) != before:
            after.wait_event(before.record())
        return result


for _name in ("__enter__", "__exit__", "use"):
    _keep_order(getattr(cupy.cuda.Stream, _name))


@handles(cupy.cuda.Device.__enter__)
def _(tape: Any, device: Any) -> Any:
    if device != cupy.cuda.Device():
        raise UnsupportedError(
            f"this block runs on device {device.id}, and the pullback would run on another",
            f"Call the derivative inside `with cupy.cuda.Device({device.id}):`.",
        )
    return device.__enter__()
