"""Objects that are changed through a list of unknown length, or through a choice between them.

Such an object is a reference: its place in a pool, which has a growing list for each attribute. So
lists hold integers, and an object that is in several of them is one object.
"""

from __future__ import annotations

import operator
from typing import Any

from adcompiler.ir.nodes import Const, Declined, Value, operand_key
from adcompiler.ir.types import TEXT
from adcompiler.runtime import typed_only
from adcompiler.typed.specialise import columns
from adcompiler.typed.specialise.item_layouts import Fixed, Ragged, layout_of
from adcompiler.typed.specialise.state import State
from adcompiler.typed.specialise.values import (
    Abstract,
    Closure,
    Group,
    Local,
    Outside,
    Pool,
    Restart,
    Shared,
    as_member,
    described,
    is_row,
    is_text,
)


def pooled(s: State, key: Any, *items: Abstract) -> Local:
    """The list with this key, which exists from the start of the call and is given `items`."""
    if key not in s.pools:
        s.plan.pools[key] = None
        raise Restart(
            "an object is shared", [key], [TEXT if is_text(x) else layout_of(s, x) for x in items]
        )
    return s.pools[key]


def boxed(s: State, made: Local, site: Any, mark: int) -> Abstract:
    """A reference for an object that has been made since `mark`, if the plan says so."""
    is_plain = made.kind is list or made.kind is dict
    family = s.plan.boxed.get(site if is_plain else made.kind)
    if family is None or made.frozen or made.serial < mark:
        return made
    older = [held for slot, held in s.store.items() if getattr(slot, "serial", 0) < mark]
    if _reaches(s, [*older, s.store[made]], made):
        raise Declined(f"a {described(made)} is shared while it is being made")
    own = s.run(typed_only.as_object, made, Const(family)) if is_plain else made
    fields = {name: as_member(value) for name, value in s.store[own].as_dict().items()}
    fixed = {name: _as_fixed(value) for name, value in fields.items() if _as_fixed(value)}
    names = tuple(name for name in fields if name not in fixed)
    if not names:
        raise Declined(f"a {described(made)} that holds no number is shared")
    pool = Pool(own.kind, made.kind, names, tuple(fixed.items()))
    lists = [pooled(s, (pool, name), _storable(fields[name])) for name in names]
    reference = Group(pool, (s.store[lists[0]].items[1],))
    for name, owner in zip(names, lists, strict=True):
        columns.append(s, owner, fields[name])
    return reference


def _reaches(s: State, pending: list[Abstract], wanted: Local) -> bool:
    seen = set[Local]()
    while pending:
        value = pending.pop()
        if isinstance(value, Group):
            pending += value.items
        elif isinstance(value, Closure):
            pending += [*value.cells, *value.defaults, *value.keyword_defaults.values()]
        elif isinstance(value, Local) and value not in seen:
            seen.add(value)
            pending.append(s.store.get(value))
    return wanted in seen


def _as_fixed(value: Abstract) -> Any:
    """What all of a pool's objects have in common: a function, None or an object from outside."""
    if isinstance(value, Const) and value.type is None and not is_text(value):
        return Fixed(operand_key(value), value)
    return value if isinstance(value, Outside) else None


def _storable(value: Abstract) -> Abstract:
    if isinstance(value, Local) and value.kind is list and not value.frozen:
        raise Shared("an object that is shared holds a list", value.sites)
    return value


def has_field(reference: Group, name: str) -> bool:
    return name in reference.kind.names or name in dict(reference.kind.fixed)


def field(s: State, reference: Group, name: str) -> Abstract:
    pool, [position] = reference.kind, reference.items
    if name not in pool.names:
        if not has_field(reference, name):
            raise Declined(f"{name!r} is not there")
        fixed = dict(pool.fixed)[name]
        return fixed.constant if isinstance(fixed, Fixed) else fixed
    owner = s.pools[pool, name]
    return columns.item_at(s, s.store[owner], position, owner)


def set_field(s: State, reference: Group, name: str, value: Abstract) -> None:
    pool, [position] = reference.kind, reference.items
    if name not in pool.names:
        if not has_field(reference, name) or _as_fixed(value) != dict(pool.fixed)[name]:
            raise Declined(f"{name!r} is new, or has a new type, in an object that is shared")
    else:
        columns.put_at(s, s.pools[pool, name], position, _storable(as_member(value)))


def as_array(s: State, value: Abstract) -> Value | None:
    """What `np.array` makes of a list of unknown length, and None for anything else."""
    contents = columns.contents_of(s, value)
    item = contents and contents.kind.item
    if is_row(value):
        value = s.run(operator.getitem, value, Group(slice, (Const(None),) * 3))
        return as_array(s, value)
    if is_row(item) or isinstance(item, Ragged):
        may_box, s.plan.may_box = s.plan.may_box, False  # these copies are rows of one array
        try:
            with s.composing():
                value = s.run(_copies, value)
        finally:
            s.plan.may_box = may_box
    return columns.as_array(s, value)


def _copies(rows: Any) -> list[Any]:
    return [row[:] for row in rows]
