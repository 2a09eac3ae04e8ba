"""Long lists, dicts and sets of constants from outside, which the guard turns into columns.

So the program depends on the form of their items, and not on how many there are.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from adcompiler.ir.nodes import Const, Declined
from adcompiler.ir.types import INT, TEXT, Scalar, type_of
from adcompiler.runtime.speculation import NUMBER_TYPES, type_code
from adcompiler.runtime.text_table import Texts
from adcompiler.structures import trees
from adcompiler.structures.stand_ins import STAND_INS
from adcompiler.tape.text import spells_fraction
from adcompiler.typed.specialise.item_layouts import Layout, Ragged, Structure, joined
from adcompiler.typed.specialise.outside import is_plain_named_tuple
from adcompiler.typed.specialise.state import State
from adcompiler.typed.specialise.values import Abstract, Columns, Group, Outside, is_none

FEW = 16  # items, up to which a list is taken apart rather than looped over
LONGEST_UNROLLED = 64
_SHORT_LIST, _DEEPEST = 4, 3
_MIXED = (int, float, np.float64)

# A form is a tuple that starts with one of these words, and holds only what a guard can compare.
Form = tuple[Any, ...]
_NUMBER, _TEXT, _ARRAY, _RAGGED, _PARTS = "number", "text", "array", "ragged", "parts"


def table_of(s: State, value: Outside, is_needed: bool = False) -> Group | None:
    """A list's or a tuple's items as columns, if they are constants of one form.

    Unless it `is_needed`, a list is left alone where its objects could be taken one by one.
    """
    world, count = s.world, len(value.actual)
    if not s.plan.may_roll or value in s.tails or count <= (0 if is_needed else FEW):
        return None
    is_held = not isinstance(value.actual[0], (*NUMBER_TYPES, str, tuple, list))
    if is_held and count <= LONGEST_UNROLLED:
        return None
    form = world.part(value, "{1}({0}, active)", _form_of, fixed=True)
    world.flattened[value] = count
    if is_none(form):
        return None
    s.plan.has_rolled, form = True, s.static(form)
    texts = world.texts().name if _TEXT in _words(form) else None
    arrays = world.part(value, f"{{1}}[0]({{0}}, {{1}}[1], {texts})", (_columns, form)).items
    layout, own = _layout(s, form, iter(arrays))
    length = s.at_head((len, value), lambda: s.call(len, own[0], kind=INT))
    return Group(Columns(layout), (Const(0), length, *own))


def _words(form: Form) -> Iterator[Any]:
    for part in form:
        yield from _words(part) if type(part) is tuple else [part]


def _form_of(items: Sequence[Any], is_active: Callable[[Any], Any], depth: int = 0) -> Form | None:
    kinds = set(map(type, items))
    if len(kinds) > 1 and kinds <= {*_MIXED}:
        is_exact = all(abs(item) < 2**53 for item in items if type(item) is int)
        mixed = (_NUMBER, *(kind for kind in _MIXED if kind in kinds))
        return mixed if is_exact and not any(map(is_active, items)) else None
    if len(kinds) != 1 or depth > _DEEPEST:
        return None
    if (kind := kinds.pop()) in NUMBER_TYPES or kind is bool:
        is_large = kind is int and not -(2**63) <= min(items) <= max(items) < 2**63
        return None if is_large or any(map(is_active, items)) else (_NUMBER, kind)
    if kind is str:
        return None if any(map(spells_fraction, set(items))) else (_TEXT,)
    if kind is np.ndarray:
        is_alike = len({(item.shape, item.dtype) for item in items}) == 1
        is_plain = items[0].ndim and items[0].dtype.char in "?ilqfdFD" and items[0].dtype.isnative
        is_plain = is_plain and all(item.flags.c_contiguous for item in items)
        return (_ARRAY,) if is_alike and is_plain and not any(map(is_active, items)) else None
    if kind is list and not 0 < min(map(len, items)) == max(map(len, items)) <= _SHORT_LIST:
        inner = _form_of(_chained(items), is_active, depth + 1)
        return inner and (_RAGGED, inner)
    if (keys := _keys_of(kind, items)) is None:
        return None
    parts = [_form_of(part, is_active, depth + 1) for part in _parts(kind, keys, items)]
    return None if None in parts else (_PARTS, kind, keys, *parts)


def _keys_of(kind: type, items: Sequence[Any]) -> tuple[Any, ...] | None:
    """The positions, keys or attributes that all the items have."""
    is_object = trees.is_record(kind) and kind.__dictoffset__ and not trees.slot_names(kind)
    if kind in (tuple, list) or is_plain_named_tuple(kind):
        found = {tuple(range(length)) for length in set(map(len, items))}
    elif kind is dict or (is_object and kind not in STAND_INS):
        found = {tuple(entries) for entries in _entries(kind, items)}
        found = found if all(type(key) is str for keys in found for key in keys) else set()
    else:
        return None
    keys = found.pop() if len(found) == 1 else ()
    return keys if 0 < len(keys) <= FEW else None


def _entries(kind: type, items: Sequence[Any]) -> Sequence[Any]:
    if issubclass(kind, (tuple, list, dict)):
        return items
    return [object.__getattribute__(item, "__dict__") for item in items]


def _parts(kind: type, keys: tuple[Any, ...], items: Sequence[Any]) -> list[list[Any]]:
    entries = _entries(kind, items)
    return [[*map(operator.itemgetter(key), entries)] for key in keys]


def _chained(lists: Sequence[Any]) -> list[Any]:
    return [*itertools.chain.from_iterable(lists)]


def _columns(items: Sequence[Any], form: Form, texts: Texts) -> tuple[np.ndarray, ...]:
    word, *rest = form
    if word == _NUMBER and len(rest) > 1:
        return np.array(items, float), np.array([*map(type_code, items)], np.int64)
    if word in (_NUMBER, _ARRAY):
        return (np.array(items, *rest),)
    if word == _TEXT:
        return (texts.coded(items),)
    if word == _RAGGED:
        ends = np.cumsum([0, *map(len, items)], dtype=np.int64)
        return ends[:-1].copy(), ends[1:].copy(), *_columns(_chained(items), rest[0], texts)
    kind, keys, *inner = rest
    pairs = zip(_parts(kind, keys, items), inner, strict=True)
    return tuple(array for pair in pairs for array in _columns(*pair, texts))


def _layout(s: State, form: Form, arrays: Iterator[Any]) -> tuple[Layout, list[Abstract]]:
    """The layout for a form, and those of the guard's arrays that have a row for each item."""
    word, *rest = form
    if word == _NUMBER:
        own = [*itertools.islice(arrays, min(len(rest), 2))]
        return joined(type_of(kind()) for kind in rest), own
    if word == _TEXT:
        return TEXT, [next(arrays)]
    if word == _ARRAY:
        s.world.reads_early, array = True, next(arrays)
        s.world.copied.add(np.ndarray)
        return type(array.type)(array.type.dtype, array.type.ndim - 1), [array]
    if word == _RAGGED:
        s.world.copied.add(list)
        ends = [next(arrays), next(arrays)]
        inner, flat = _layout(s, rest[0], arrays)
        return Ragged(Columns(inner), (*flat,)), ends
    kind, keys, *forms = rest
    s.world.copied.add(kind)
    parts, held = zip(*(_layout(s, inner, arrays) for inner in forms), strict=True)
    return Structure(kind, None if issubclass(kind, (tuple, list)) else keys, parts), _chained(held)


def check_unchanged(s: State) -> None:
    """An object that the code changes may be one that the guard has copied."""
    changed = {slot[0].kind for slot in s.store if isinstance(slot, tuple)}
    for kind in s.world.copied & {*changed, *(owner.kind for owner in s.tails)}:
        raise Declined(f"it changes a {kind.__name__}, and reads a long list that may hold it")


def sorted_keys(s: State, table: Outside, key: Abstract) -> Abstract:
    """Those of a dict or a set, if they and `key` are all integers, or all such tuples."""
    parts = key.items if isinstance(key, Group) and key.kind is tuple else (key,)
    kinds = [getattr(part, "type", None) for part in parts]
    if not all(isinstance(kind, Scalar) and kind.dtype.kind == "i" for kind in kinds):
        return None
    width = len(parts) if isinstance(key, Group) else None
    s.world.flattened[table], s.plan.has_rolled = len(table.actual), True
    ordered = s.world.part(table, f"{{1}}({{0}}, {width})", _in_order)
    return None if is_none(ordered) else ordered


def _in_order(keys: Any, width: int | None) -> list[Any] | None:
    if width is not None and not all(type(key) is tuple and len(key) == width for key in keys):
        return None
    kinds = set(map(type, keys if width is None else _chained(keys)))
    if not all(kind is int or issubclass(kind, np.signedinteger) for kind in kinds):
        return None
    return sorted(map(int, keys) if width is None else (tuple(map(int, key)) for key in keys))


def sorted_values(s: State, table: Outside) -> Abstract:
    return s.world.part(table, "[{0}[key] for key in sorted({0})]")
