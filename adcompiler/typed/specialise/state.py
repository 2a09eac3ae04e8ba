"""The evaluator's state: the IR being built, and the contents of containers and objects."""

from __future__ import annotations

import collections
import contextlib
import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CellType
from typing import Any

from adcompiler.ir.builder import Builder
from adcompiler.ir.nodes import Const, Declined, Effect, Operand, Origin, Pack, Region, Value
from adcompiler.runtime.speculation import require
from adcompiler.typed.specialise.outside import World
from adcompiler.typed.specialise.values import (
    Abstract,
    Columns,
    Family,
    Group,
    Local,
    NeedsConstant,
    Outside,
    Shared,
    described,
)

# A Local's contents, or one attribute of an outside object.
Slot = Local | tuple[Outside, str]
CONTENTS = "cell_contents"
SEQUENCES = (list, collections.deque)
_LONGEST_LIST = 256
_LONGEST_FIXED_ARRAY = 16


class Mode(enum.Enum):
    USER = "the user's code: every operation is kept, since it may raise"
    COMPOSITION = "a composition: typed like the user's code, and kept only where it is used"
    RULE = "a rule: not differentiated, so a value may be left without a type"


@dataclass
class Plan:
    """What earlier attempts have found out about lists.

    `columns` has the layout of the items of those that are made or indexed at some sites, and
    `tails` the lists from outside that are appended to. Unless `may_roll`, none is columns.
    The `boxed` sites and classes give references. `pools` has the keys of the lists behind those.
    Unless `may_box`, there are no references, and no array of a list is written.
    """

    columns: dict[Any, Any] = field(default_factory=dict)
    tails: dict[Outside, None] = field(default_factory=dict)
    boxed: dict[Any, Family] = field(default_factory=dict)
    pools: dict[Any, None] = field(default_factory=dict)
    may_box: bool = True
    may_roll: bool = True
    has_boxed: bool = False
    has_rolled: bool = False


class State(Builder):
    def __init__(self, at: Origin, world: World, mode: Mode) -> None:
        super().__init__(at)
        self.world, self.mode, self.plan = world, mode, Plan(may_roll=False)
        self.head = Region()  # what comes before all else, and so reads only inputs
        self.hoisted: dict[Any, Abstract] = {}
        self.tails: dict[Outside, Local] = {}  # what has been appended to each list from outside
        self.pools: dict[Any, Local] = {}
        self.loans: dict[Abstract, tuple[Any, Abstract]] = {}  # the layout and place of each view
        self.codes: dict[Abstract, Abstract] = {}  # of the texts that were made from one
        self.generators: dict[Value, bool] = {}  # whether each run makes each one anew
        self.rows: dict[Value, tuple[Value, Local, Abstract]] = {}  # where an item was copied from
        self.store: dict[Slot, Abstract] = {}
        self.lengths: dict[Value, tuple[Value, int]] = {}  # the array and axis of each length
        self.offsets: dict[Value, tuple[Any, tuple[Operand, ...]]] = {}  # as in `len(x) - 1`
        # For a view, the number that gave each axis its length, or the array and axis that did.
        self.axes: dict[Value, list[Abstract | tuple[Value, int]]] = {}
        self.truths: dict[Value, Value] = {}  # what each `bool(x)` was taken of
        self.failures: list[Declined] | None = None  # in a survey, the lines that are not typed
        self.on_device = False  # whether a value of no type may be an array of CuPy's
        self.careful = True  # whether zero must cancel infinity in a rule's products
        self.is_hasty = False  # whether a slope may be NaN where a careful pullback would give it

    @property
    def effect(self) -> Effect:
        return Effect.RAISES if self.mode is Mode.USER else Effect.NONE

    def require(self, condition: Operand) -> None:
        """Abandon the typed code unless `condition` holds."""
        if not (isinstance(condition, Const) and condition.value):
            self.do(require, self.tested(condition), effect=Effect.RAISES)

    def tested(self, condition: Operand) -> Operand:
        """A condition without its conversion to `bool`, for a place that converts it anyway."""
        return self.truths.get(condition, condition) if isinstance(condition, Value) else condition

    @contextlib.contextmanager
    def tentatively(self) -> Iterator[None]:
        """Leave no trace of a block that raises Declined."""
        region, count, store = self.region, len(self.region.ops), dict(self.store)
        failures, mode, at = len(self.failures or ()), self.mode, self.at
        try:
            yield
        except Declined:
            del region.ops[count:]
            self.store, self.at = store, at
            if self.failures:
                del self.failures[failures:]
            raise
        finally:
            self.mode = mode

    @contextlib.contextmanager
    def composing(self) -> Iterator[None]:
        """What a block emits is ours, and is kept only where it is used."""
        mode, self.mode = self.mode, Mode.COMPOSITION
        try:
            yield
        finally:
            self.mode = mode

    def at_head(self, key: Any, make: Callable[[], Abstract]) -> Abstract:
        """What `make` gives from inputs alone, which is computed once."""
        if key not in self.hoisted:
            with self.inside(self.head):
                self.hoisted[key] = make()
        return self.hoisted[key]

    # Containers

    def new(self, kind: type, contents: Group) -> Local:
        self.store[made := Local(kind)] = contents
        return made

    def new_list(self, items: Any) -> Local:
        return self.new(list, Group(list, tuple(items)))

    def change(self, target: Abstract, contents: Group) -> None:
        if not isinstance(target, Local):
            raise Declined(f"it changes a {described(target)} that was made before the call")
        if target.frozen:
            raise self.shared(
                f"it changes a {described(target)} that differs between paths", target
            )
        self.store[target] = contents

    def shared(self, reason: str, target: Local) -> NeedsConstant:
        """The failure for a change to what may be one of several objects."""
        if not (self.plan.may_box and self.plan.may_roll):
            return NeedsConstant(reason)
        return Shared(reason, target.sites if target.kind in (list, dict) else [target.kind])

    def elements(self, value: Abstract) -> tuple[Abstract, ...] | None:
        """The items of a tuple or a list, and None for anything else."""
        if isinstance(value, Group):
            return value.items if value.is_tuple else None
        if isinstance(value, Local) and value.kind in (*SEQUENCES, tuple):
            if isinstance(self.store[value].kind, Columns):
                raise NeedsConstant("the length of a list is known only at run time")
            return tuple(self.store[value].items)
        if isinstance(value, Outside) and value.kind is list:
            if value in self.tails:
                raise Declined("a list that was made before the call is appended to, and is read")
            if len(value.actual) > _LONGEST_LIST:
                self.world.test(f"len({value.name}) > {_LONGEST_LIST}")
                raise Declined(f"a list of more than {_LONGEST_LIST} items is not compiled in")
            count = self.world.part(value, "len({0})", fixed=True).value
            return tuple(self.world.part(value, "{0}[{1}]", i) for i in range(count))
        return None

    def keys(self, value: Abstract) -> tuple[Any, ...] | None:
        """The keys of a dict, and None for anything else."""
        if isinstance(value, Local) and value.kind is dict:
            return tuple(self.store[value].kind)
        if isinstance(value, Outside) and value.kind is dict:
            return tuple(self.static(self.world.part(value, "tuple({0})", fixed=True)))
        return None

    def entry(self, mapping: Local | Outside, key: Any) -> Abstract:
        if isinstance(mapping, Outside):
            hint = key if isinstance(key, str) else None
            return self.world.part(mapping, "{0}[{1}]", key, hint=hint)
        if key not in self.store[mapping].kind:
            raise Declined(f"{key!r} is not there")
        return self.store[mapping].as_dict()[key]

    def entries(self, value: Abstract) -> dict[Any, Abstract]:
        keys = self.keys(value)
        if keys is None:
            raise Declined(f"a {described(value)} is used as a dict")
        return {key: self.entry(value, key) for key in keys}

    def field(self, owner: Local | Outside, name: str) -> Abstract:
        """An attribute that an object holds itself, or the contents of a cell."""
        if isinstance(owner, Local):
            return self.entry(owner, name)
        if (owner, name) in self.store:
            return self.store[owner, name]
        hint = None if owner.kind is CellType else name
        return self.world.part(owner, "object.__getattribute__({0}, {1})", name, hint=hint)

    def set_field(self, owner: Local | Outside, name: str, value: Abstract) -> None:
        if isinstance(owner, Local):
            self.change(owner, Group.of({**self.store[owner].as_dict(), name: value}))
        elif owner.frozen:
            raise NeedsConstant(f"it changes a {described(owner)} that is one of a long list")
        else:
            self.world.is_changed = True
            self.store[owner, name] = value

    # Conversions

    def static(self, value: Abstract, largest: int | None = None) -> Any:
        """The object that `value` is on every call that passes the guard."""
        if isinstance(value, Group) and value.kind in (tuple, slice, range):
            items = [self.static(item, largest) for item in value.items]
            return tuple(items) if value.kind is tuple else value.kind(*items)
        if isinstance(value, Value) and value in self.offsets:
            function, operands = self.offsets[value]
            return function(*(self.static(operand, largest) for operand in operands))
        if isinstance(value, Value) and value in self.lengths:
            value = self._fixed_axis(*self.lengths[value])
        elif isinstance(value, Value) and value.type and not value.type.ndim:
            value = self.world.fix(value, largest=largest)
        if not isinstance(value, Const):
            raise NeedsConstant("a key, an axis or a size here is known only at run time")
        return value.value

    def _fixed_axis(self, array: Value, axis: int) -> Abstract:
        """The length of an axis as a constant, if the guard can fix what it comes from."""
        if array not in self.axes:
            return self.world.fix(array, f"{{}}.shape[{axis}]", _LONGEST_FIXED_ARRAY)
        source = self.axes[array][axis]
        if isinstance(source, tuple):
            return self._fixed_axis(*source)
        length = self.static(source, _LONGEST_FIXED_ARRAY)
        return Const(int(length)) if 0 <= length <= _LONGEST_FIXED_ARRAY else None

    def operand(self, value: Abstract) -> Operand:
        """`value` as the operand of a call that neither keeps nor changes it."""
        if isinstance(value, (Value, Const)):
            return value
        if isinstance(value, Group) and value.kind in (slice, range):
            return Pack(value.kind, tuple(map(self.operand, value.items)))
        if (array := self.as_array(value)) is not None:
            return array
        items = self.elements(value)
        if items is None:
            raise Declined(f"a {described(value)} is passed to a library function")
        return Pack(tuple if isinstance(value, Group) else list, tuple(map(self.operand, items)))

    def compact(self, value: Abstract) -> Operand:
        """Like `operand`, but with a shape as the one value that it is."""
        whole = value.whole if isinstance(value, Group) else None
        return whole or self.operand(value)

    def run(self, function: Any, *args: Any, **kwargs: Any) -> Abstract:
        """Evaluate a call of a known function. Plain numbers and strings become constants."""
        given = [Const(arg) if isinstance(arg, (int, float, str)) else arg for arg in args]
        return self.invoke(Const(function), given, kwargs)

    def abstract(self, operand: Operand) -> Abstract:
        """The other way round."""
        if not isinstance(operand, Pack):
            return operand
        items = tuple(map(self.abstract, operand.items))
        return self.new_list(items) if operand.kind is list else Group(operand.kind, items)

    invoke: Callable[..., Any]
    as_array: Callable[[Abstract], Value | None]  # what NumPy makes of a list that is columns
    branch: Callable[..., list[Abstract]]
