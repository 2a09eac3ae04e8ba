"""Merges what variables hold on several paths into one pattern, whose holes become SSA values."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Const, Operand, Pack, Value
from adcompiler.ir.types import TEXT, Array, Flavour, Scalar, Type, join
from adcompiler.runtime.intrinsics import UNBOUND, UNSET
from adcompiler.typed.specialise.item_layouts import layouts_in, sites_of
from adcompiler.typed.specialise.state import Mode, State
from adcompiler.typed.specialise.values import (
    MAYBE,
    UNKNOWN,
    Abstract,
    Columns,
    Group,
    Grows,
    Local,
    NeedsConstant,
    Outside,
    Shared,
    Unstable,
    as_member,
    described,
    identical,
    is_member,
    is_missing,
    is_row,
    is_text,
)


@dataclass(frozen=True)
class Hole:
    type: Type | None


@dataclass(eq=False)
class Copy:
    """Stands for any of several lists, dicts or objects that have the same structure."""

    kind: type
    contents: Abstract
    sites: frozenset[Any]


class Merger:
    """Objects with a serial above `mark` were made inside the branch or the loop."""

    def __init__(self, state: State, mark: int) -> None:
        self.state, self.mark = state, mark
        self.changed = False

    def detached(self, value: Abstract, enclosing: tuple[Local, ...] = ()) -> Abstract:
        """A pattern for a value of one path, which refers to nothing defined on that path."""
        if isinstance(value, Value):
            return Hole(value.type)
        if isinstance(value, Group):
            return Group(value.kind, tuple(self.detached(item, enclosing) for item in value.items))
        if isinstance(value, Local) and value.serial > self.mark:
            return self._copy_of(value, enclosing)
        if isinstance(value, (Const, Local, Outside)) or value is UNKNOWN:
            return value
        raise NeedsConstant(f"a {described(value)} leaves a branch or a loop")

    def _copy_of(self, value: Local, enclosing: tuple[Local, ...] = ()) -> Copy:
        if value in enclosing:
            raise NeedsConstant(f"a {described(value)} that contains itself leaves a branch")
        value.frozen = True
        return Copy(
            value.kind, self.detached(self.state.store[value], (*enclosing, value)), value.sites
        )

    def either(self, a: Abstract, b: Abstract) -> Abstract:
        """A pattern that covers the values of the two sides of a branch."""
        if identical(a, b):
            return a
        groups = isinstance(a, Group) and isinstance(b, Group)
        if groups and a.kind == b.kind and len(a.items) == len(b.items):
            return Group(a.kind, tuple(map(self.either, a.items, b.items)))
        return self.widen(self.detached(a), b)

    def widen(self, pattern: Abstract, value: Abstract) -> Abstract:
        """A pattern that covers `pattern` and `value`. Sets `changed` if it is a new one."""
        if pattern is UNKNOWN or identical(pattern, value) or is_missing(value, UNSET):
            return pattern
        if is_missing(pattern, UNSET) or value is UNKNOWN:
            self.changed = True
            return self.detached(value)
        if is_member(as_member(pattern)) and is_member(as_member(value)):
            self.changed |= isinstance(pattern, Const)
            pattern, value = as_member(pattern), as_member(value)
        if _is_maybe(pattern) or _is_maybe(value):
            self.changed |= not isinstance(pattern, Group) or pattern.kind != MAYBE
            pattern, value = _as_maybe(pattern), _as_maybe(value)
        if isinstance(pattern, Group) and isinstance(value, Group):
            if pattern.kind != value.kind or len(pattern.items) != len(value.items):
                reason = "the size of a container differs between paths"
                if not (_is_list(pattern) and _is_list(value)):
                    raise NeedsConstant(reason)
                raise Grows(reason, (), (*layouts_in(self.state, value), *_layouts(pattern)))
            return Group(pattern.kind, tuple(map(self.widen, pattern.items, value.items)))
        objects = isinstance(pattern, (Local, Copy)) and isinstance(value, Local)
        if objects and pattern.kind is value.kind:
            self.changed |= isinstance(pattern, Local)
            value.frozen = True
            copy = self._copy_of(pattern) if isinstance(pattern, Local) else pattern
            self.changed |= not value.sites <= copy.sites
            with made_at(sites := copy.sites | value.sites):
                return Copy(copy.kind, self.widen(copy.contents, self.state.store[value]), sites)
        if is_text(value) and (pattern == Hole(TEXT) or is_text(pattern)):
            self.changed |= pattern != Hole(TEXT)
            return Hole(TEXT)
        if isinstance(pattern, (Hole, Value, Const)) and isinstance(value, (Value, Const)):
            joined = join(pattern.type, value.type)
            if joined is not None or self.state.mode is Mode.RULE:
                self.changed |= pattern != Hole(joined)
                return Hole(joined)
        lists = [side for side in (pattern, value) if getattr(side, "kind", None) is list]
        if lists and (rows := [side for side in (pattern, value) if is_row(side)]):
            sites = getattr(lists[0], "sites", frozenset()) | sites_of(rows[0])
            raise Shared("a variable is one of several lists", sites)
        shown = Value(pattern.type) if isinstance(pattern, Hole) else pattern
        kinds = f"{described(shown)} on one path and {described(value)} on another"
        raise Unstable(f"a variable is {kinds}")

    def instance(self, pattern: Abstract, made: list[Value], name: str | None) -> Abstract:
        """`pattern` with a new value, which is added to `made`, in each hole."""
        if isinstance(pattern, Hole):
            made.append(Value(pattern.type, name))
            return made[-1]
        if isinstance(pattern, Group):
            names = [name] * len(pattern.items)
            if pattern.kind == MAYBE:
                names[1] = name and f"has_{name}"
            parts = zip(pattern.items, names, strict=True)
            return Group(pattern.kind, tuple(self.instance(p, made, n) for p, n in parts))
        if isinstance(pattern, Copy):
            result = self.state.new(pattern.kind, self.instance(pattern.contents, made, name))
            result.frozen, result.sites = True, pattern.sites
            return result
        return pattern

    def fillers(self, pattern: Abstract, value: Abstract) -> Iterator[Operand]:
        """What `value` has in the holes of `pattern`."""
        unset = is_missing(value, UNSET)
        if pattern == Hole(TEXT) and isinstance(value, Const):
            yield self.state.call(str, "" if unset else value, kind=TEXT)
        elif isinstance(pattern, Hole):
            yield self._placeholder(pattern.type) if unset else value
        elif isinstance(pattern, Copy):
            yield from self.fillers(pattern.contents, value if unset else self.state.store[value])
        elif isinstance(pattern, Group):
            value = _as_maybe(value) if pattern.kind == MAYBE else as_member(value)
            items = [value] * len(pattern.items) if unset and pattern.kind != MAYBE else value.items
            for part, item in zip(pattern.items, items, strict=True):
                yield from self.fillers(part, item)

    def _placeholder(self, kind: Type | None) -> Operand:
        if isinstance(kind, Array):
            shape = Pack(tuple, (Const(0),) * kind.ndim)
            return self.state.call(np.zeros, shape, kind.dtype.type, kind=kind)
        if isinstance(kind, Scalar):
            zero = kind.dtype.type(0)
            return Const(zero if kind.flavour is Flavour.NUMPY else zero.item())
        return Const(None)


@contextlib.contextmanager
def made_at(sites: frozenset[Any]) -> Iterator[None]:
    """A list whose contents a block fails to merge was made at one of `sites`."""
    try:
        yield
    except Grows as failure:
        failure.sites = failure.sites or sites
        raise


def _is_list(contents: Group) -> bool:
    return contents.kind is list or isinstance(contents.kind, Columns)


def _layouts(pattern: Group) -> tuple[Any, ...]:
    return (pattern.kind.item,) if isinstance(pattern.kind, Columns) else ()


def _is_maybe(value: Abstract) -> bool:
    return is_missing(value, UNBOUND) or (isinstance(value, Group) and value.kind == MAYBE)


def _as_maybe(value: Abstract) -> Group:
    if is_missing(value, UNBOUND):
        return Group(MAYBE, (Const(UNSET), Const(False)))
    return value if _is_maybe(value) else Group(MAYBE, (value, Const(True)))
