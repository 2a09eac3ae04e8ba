"""One call inside typed code whose derivative only the tape can take."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from adcompiler.runtime.device import is_array
from adcompiler.runtime.frames import HEADROOM
from adcompiler.runtime.speculation import require_apart
from adcompiler.runtime.support import cotangent_like
from adcompiler.structures import trees
from adcompiler.tape.core import Compiler, Tape
from adcompiler.tape.walks import OUTERMOST

COMPILERS: list[Compiler] = []  # the driver puts in the one that such a tape has


def on_tape(
    function: Any, active: tuple[bool, ...], /, *args: Any, **kwargs: Any
) -> tuple[Any, Callable[..., list[Any]]]:
    """The result, and what takes a cotangent for each part of it to those of the active operands.

    `active` has a flag for each number, array and constant in the arguments, in order.
    """
    tape, flags, nodes, arrays = Tape(COMPILERS[0], True), iter(active), [], []

    def followed(value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(followed, value))
        if next(flags):
            nodes.append((tape.activate(value := trees.fresh(value)), value))
        arrays.extend([value] * is_array(value))
        return value

    given = followed(args), dict(zip(kwargs, followed([*kwargs.values()]), strict=True))
    with HEADROOM:
        result = tape.call(function, *given[0], **given[1])
    parts = [*result] if isinstance(result, (tuple, list)) else [result]
    ends = list(map(tape.node, parts))
    tape.close()
    for part in filter(is_array, parts):
        require_apart(part, *arrays)

    def back(*cotangents: Any) -> list[Any]:
        for end, d in zip(ends, cotangents, strict=True):
            if end and d is not None:
                OUTERMOST.send(end, d)
        tape.run_backward()
        found = ((node.take(), value) for node, value in nodes)
        return [cotangent_like(0 if d is None else d, value) for d, value in found]

    copies = [trees.fresh(part) for part in parts]  # typed code may write to them
    return copies if isinstance(result, (tuple, list)) else copies[0], back
