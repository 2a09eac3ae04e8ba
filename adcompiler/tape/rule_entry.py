"""The entry for a call that has a `(y, back)` rule.

Its tangent comes from a `jvp_rule`, from the function itself if that is linear, or else from the
transpose of `back`.
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from adcompiler.errors import ADError, MissingRuleError, NonFiniteError, UnsupportedError
from adcompiler.locations import Location
from adcompiler.ops.record import operation_of
from adcompiler.runtime.device import holds_device, is_device, to_host
from adcompiler.runtime.frames import call_site
from adcompiler.runtime.mirrors import is_mirror, original_of
from adcompiler.runtime.naming import dotted_name
from adcompiler.runtime.registry import REGISTRY, Pullback, is_users_rule
from adcompiler.runtime.repeats import refusing_at_once
from adcompiler.runtime.support import may_have_nan
from adcompiler.structures import links, trees
from adcompiler.tape import sweeps
from adcompiler.tape.core import Tape, tape_of
from adcompiler.tape.entries import Ends, Entry, show_at, total
from adcompiler.tape.memory import Node
from adcompiler.tape.opaque import storage_of
from adcompiler.tape.reach import reachable
from adcompiler.tape.structure_nodes import (
    Outputs,
    Parts,
    leaves_of,
    matched,
    tangent_of,
    zero_or_none,
)
from adcompiler.tape.walks import Outermost, Walk

# No number hides in one of these, as it may in a compiled object such as a factorisation.
_TRANSPARENT = (
    FunctionType, BuiltinFunctionType, CellType, ModuleType, type(np.sum), type, tuple, list, dict,
    slice, np.dtype, np.ndarray, np.generic, type(...), CodeType,
)  # fmt: skip
_FAR = -(2.0**20)  # a factor that no clipping or threshold is blind to, and that rounds nothing
_PASSED: weakref.WeakKeyDictionary[Pullback, set[str]] = weakref.WeakKeyDictionary()


def _is_transparent(item: Any) -> bool:
    return isinstance(item, _TRANSPARENT) or is_device(item) or is_mirror(item)


class Ruled(Entry):
    """`args` and `kwargs` are held, and `sources` has the nodes of each of `args`.

    They include the rule's defaults. `given` names the parameters that the call itself filled.

    Inside an inner derivative, `stand_ins` has for each value that the rule saw, by its identity,
    that value and the active one that equals it.
    """

    outputs: Outputs
    back: Callable[[Any], Any]

    def __init__(
        self,
        tape: Tape,
        function: Any,
        rule: Pullback,
        call: tuple[list[Any], dict[str, Any]],
        given: set[str],
        sources: list[Node | Parts | None],
    ) -> None:
        self.function, self.rule, self.sources, self.site = function, rule, sources, call_site()
        (self.args, self.kwargs), self.given = call, given
        self.new_tape, self.is_users = tape.new_tape, is_users_rule(function)
        self.stand_ins: dict[int, tuple[Any, Any]] | None = {} if tape.depth else None
        self.followed: tuple[Tape, Any] | None = None

    @functools.cached_property
    def name(self) -> str:
        return dotted_name(self.function)

    def where(self) -> list[Location]:
        """The line of a user's rule, and the calls that led to it."""
        return [Location.of_code(self.rule.function.__code__)] * self.is_users + self.site()

    def has_passed(self, check: str) -> bool:
        """Whether a check of a user's rule can be spared, where it would wait for the device."""
        return holds_device(self.args) and check in _PASSED.get(self.rule, ())

    def note_passed(self, check: str) -> None:
        _PASSED.setdefault(self.rule, set()).add(check)

    def ends(self) -> Ends:
        return [node for source in self.sources for node in leaves_of(source)], self.outputs.nodes

    def pull(self, walk: Outermost) -> None:
        if (dy := self.outputs.take(walk)) is None:
            return
        try:
            entries = walk.call(self._back_on(tape_of(walk)), self._apart(walk, dy))
            for node, d in self._cotangents(walk.call, entries, walk.wants):
                walk.send(node, self._apart(walk, d))
        except BaseException as error:
            show_at(error, self.site)
            raise

    def _apart(self, walk: Outermost, value: Any) -> Any:
        """A user's rule may keep or change the arrays that it is given, and that it gives."""
        return walk.copied(value) if self.is_users else value

    def _cotangents(
        self, call: Callable[..., Any], entries: Any, wants: Callable[[Node], bool]
    ) -> Iterator[tuple[Node, Any]]:
        if not isinstance(entries, (tuple, list)):
            cause = f"back, in the rule for {self.name}, returned {type(entries).__name__}"
            remedy = "Return a tuple with an entry for each argument."
            raise MissingRuleError(cause, remedy, self.where())
        for position, source in enumerate(self.sources):
            if source is None:
                continue
            is_one = type(source) is not Parts
            if wants(source) if is_one else any(map(wants, leaves_of(source))):  # type: ignore[arg-type]
                entry = entries[position] if position < len(entries) else None
                entry = call(entry) if callable(entry) else entry
                if type(entry) is np.ndarray and is_one and entry.shape == np.shape(source.primal):  # type: ignore[union-attr]
                    yield source, entry  # type: ignore[misc]
                    continue
                what = functools.partial("argument {} of {.name}".format, position + 1, self)
                yield from matched(call, source, entry, what, self.where)

    # Second order

    def _back_on(self, tape: Tape | None) -> Any:
        """A `back` in which `tape` sees how each number depends on the arguments."""
        if tape is None or self.stand_ins is None:
            return self.back
        if self.followed is None or self.followed[0] is not tape:
            self.followed = tape, self._relinked(self.stand_ins) or self._run_again(tape)
        return self.followed[1]

    def _relinked(self, stand_ins: dict[int, tuple[Any, Any]]) -> Any:
        """`back` on the active values, if it has kept nothing else that the rule computed."""
        back = links.relinked(self.back, lambda kept: stand_ins.get(id(kept), (0, kept))[1])
        known: dict[int, Any] = {}
        given = reachable([self.args, self.kwargs, [new for _, new in stand_ins.values()]], known)
        known |= {id(storage_of(item)): item for item in list(given)}
        seen: dict[int, Any] = {}
        numbers = filter(trees.is_float_leaf, list(reachable([back], seen)))
        others = (item for item in seen.values() if not _is_transparent(item))
        return back if all(id(storage_of(item)) in known for item in (*numbers, *others)) else None

    def _run_again(self, tape: Tape) -> Any:
        y, back = tape.call(self.rule.function, *self.args, **self.kwargs)
        assert self.stand_ins is not None
        first = [self.stand_ins[id(own)][1] for own, _ in self.outputs.made]
        if not self.is_users or self.has_passed("repeats"):
            return back
        if not _agree(list(self.outputs.paired(tape.call, y, self.where)), first):
            raise UnsupportedError(
                f"the rule for {self.name} runs again for a second derivative, and gave another"
                " value",
                "Draw random numbers outside the function, and pass them in.",
                self.where(),
            )
        self.note_passed("repeats")
        return back

    # Forward mode

    def push(self, walk: Walk) -> None:
        moving = [
            position
            for position, source in enumerate(self.sources)
            if any(walk.peek(node) is not None for node in leaves_of(source))
        ]
        if not moving or not self.outputs.nodes:
            return
        if self.function in REGISTRY.forward:
            self.put(walk, self.by_jvp_rule(walk)[1])
        elif (dy := self._by_linearity(walk, moving)) is not None:
            self.put(walk, dy)
        else:
            for node, t in zip(self.outputs.nodes, self._by_transposing(walk), strict=True):
                walk.put(node, t)

    def put(self, walk: Walk, dy: Any) -> None:
        tangents = self.outputs.paired(walk.call, dy, self.where)
        for node, t in zip(self.outputs.nodes, tangents, strict=True):
            walk.put(node, self._apart(walk, t))

    def by_jvp_rule(self, walk: Walk) -> tuple[Any, Any]:
        rule, pairs = REGISTRY.forward[self.function], zip(self.sources, self.args, strict=True)
        tangents = [tangent_of(walk, source, arg, zero_or_none) for source, arg in pairs]
        given = (
            tuple(self._apart(walk, part) for part in parts) for parts in (self.args, tangents)
        )
        returned = walk.call(rule, *given, **self.kwargs)
        if not isinstance(returned, tuple) or len(returned) != 2:
            cause = f"the jvp_rule for {self.name} returned {type(returned).__name__}"
            raise MissingRuleError(cause, "Return (y, dy).", self.where())
        return returned

    def _by_linearity(self, walk: Walk, moving: list[int]) -> Any:
        linear = () if self.is_users else operation_of(original_of(self.function)).linear
        if not all(position in linear for position in moving):
            return None
        if len(linear) > 1 and holds_device(self.args):
            return None  # the look for NaN would wait for the device

        def term(position: int) -> Any:
            args = list(self.args)
            args[position] = tangent_of(walk, self.sources[position], args[position], np.zeros_like)
            bound = self.rule.signature.bind(*args, **self.kwargs)
            for name in bound.arguments.keys() - self.given:  # CuPy refuses some of NumPy's
                del bound.arguments[name]
            return walk.call(self.function, *bound.args, **bound.kwargs)

        dy = total(walk, map(term, moving))
        # In `back`, zero cancels infinity.
        return None if len(linear) > 1 and may_have_nan(dy) else dy

    def _by_transposing(self, walk: Walk) -> list[Any]:
        rng = np.random.default_rng(0)
        points = [sweeps.generic(node.primal, rng) for node in self.outputs.nodes]
        try:
            with refusing_at_once():
                tangents = self._transposed(walk, points)
        except NonFiniteError:
            # The rule refuses some cotangents, such as those of a repeated eigenvalue's vectors.
            walk.is_in_doubt = True
            return self._transposed(walk, list(map(zero_or_none, points)))
        except ADError as error:
            raise self._needs_jvp_rule(f"cannot be followed: {error.cause}") from error
        if self.is_users and not self.has_passed("linear"):
            if not self._is_linear(points, rng):
                raise self._needs_jvp_rule("is not linear in its cotangent")
            self.note_passed("linear")
        return tangents

    def _transposed(self, walk: Walk, points: list[Any]) -> list[Any]:
        """`back` is linear, so its own pullback, at any point, takes tangents to tangents."""
        tape, back = tape_of(walk) or self.new_tape(), self._back_on(tape_of(walk))
        points = list(map(trees.fresh, points))
        inputs = list(map(tape.activate, points))
        with tape.level() as entries, sweeps.walking(tape):
            returned = tape.call(back, self.outputs.filled(points))
            found = self._cotangents(tape.call, returned, lambda node: walk.peek(node) is not None)
            ends = [(tape.node(d), walk.peek(node)) for node, d in found]
        return sweeps.pulled(tape_of(walk), entries, inputs, *zip(*ends, strict=True))

    def _is_linear(self, points: list[Any], rng: np.random.Generator) -> bool:
        def at(*parts: Any) -> list[Any]:
            entries = self.back(self.outputs.filled(map(trees.fresh, parts)))
            return [np.array(to_host(d)) for _, d in self._cotangents(operator.call, entries, bool)]

        others = [-sweeps.generic(point, rng) for point in points]
        first, second = at(*points), at(*others)
        far = [d / _FAR for d in at(*(_FAR * point for point in points))]
        rest = map(operator.sub, at(*map(operator.add, points, others)), second)
        return _agree(far, first) and _agree(list(rest), first)

    def _needs_jvp_rule(self, fault: str) -> MissingRuleError:
        cause = f"forward mode needs the transpose of the rule for {self.name}, whose back {fault}"
        remedy = "Give it a rule with ad.jvp_rule, or use reverse mode."
        return MissingRuleError(cause, remedy, self.where())


def _agree(found: list[Any], wanted: list[Any]) -> bool:
    for a, b in zip(map(to_host, found), map(to_host, wanted), strict=True):
        finite = np.isfinite(b)
        slack = np.finfo(np.result_type(b, 0.0)).eps ** (1 / 3)
        if np.any(finite & ~(np.abs(a - b) <= slack * np.max(np.abs(b), initial=0, where=finite))):
            return False
    return True
