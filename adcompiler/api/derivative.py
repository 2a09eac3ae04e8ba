"""What the functions that `grad`, `jacobian` and their like return have in common."""

from __future__ import annotations

from typing import Any

from adcompiler.api import carried
from adcompiler.api.conventions import Argnums, checked_argnums, positions_in
from adcompiler.driver.options import Options
from adcompiler.structures.arguments import Arguments
from adcompiler.tape.core import Tape
from adcompiler.tape.walks import Walk


class Derivative:
    """A derivative of `function`. When it is pickled, source that no import finds goes along."""

    def __init__(self, kind: str, f: Any, argnums: Argnums, options: Options) -> None:
        self.function, self.argnums, self.options = f, checked_argnums(argnums), options
        self.__name__ = f"{kind}({getattr(f, '__name__', type(f).__name__)})"

    def __repr__(self) -> str:
        return f"<adcompiler {self.__name__}>"

    def structured(self, tape: Tape | None, arguments: Arguments, leaves: list[Any]) -> Any:
        """The structure of the argument that `argnums` names, or a tuple of those, on `leaves`."""
        positions = positions_in(arguments.args, self.argnums)
        if isinstance(self.argnums, int):
            return arguments.gradient(positions[0], leaves, bool(tape))
        repeats = (at in positions[:i] for i, at in enumerate(positions))
        return tuple(
            arguments.gradient(at, Walk(tape).copied(leaves) if repeat else leaves, bool(tape))
            for at, repeat in zip(positions, repeats, strict=True)
        )

    def __getstate__(self) -> tuple[dict[str, Any], carried.Sources]:
        return vars(self), carried.sources_of(self.function)

    def __setstate__(self, state: tuple[dict[str, Any], carried.Sources]) -> None:
        vars(self).update(state[0])
        carried.remember(state[1])
