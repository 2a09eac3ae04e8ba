"""Repeats in the caller's structures what a call did to the copies that it was given."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adcompiler.errors import MutationError, UnsupportedError
from adcompiler.locations import Location
from adcompiler.structures import memos, parameters, stand_ins, trees
from adcompiler.structures.arguments import Arguments, Branch


def restore_structures(
    arguments: Arguments, leaves: Sequence[Any], is_written: bool, where: Callable[[], Location]
) -> None:
    """Repeat in the caller's structures what the call did to the rebuilt ones.

    `is_written` says whether it wrote to a leaf. If it changed nothing, old caches stay.
    """
    changed = []
    for branch, copy, parts in arguments.rebuilt:
        if isinstance(copy, tuple):
            continue
        if _differ(trees.children(branch.original) or {}, branch.contents, type(copy)):
            raise MutationError(
                f"a {type(copy).__name__} in the differentiated arguments was changed by"
                " another route than the argument, such as a global",
                "Change it through the argument, or pass a copy.",
                [where()],
            )
        if _differ(now := trees.children(copy) or {}, parts) or branch.cached:
            changed.append((branch, now, _differ(now, parts, type(copy))))
    if not changed:
        return
    originals = {id(copy): branch.original for branch, copy, _ in arguments.rebuilt}
    originals.update(zip(map(id, leaves), arguments.sources, strict=True))
    originals.update({key: value for key, (_, value) in arguments.replaced.items()})
    counts = collections.Counter(id(branch.original) for branch, _, _ in arguments.rebuilt)
    is_altered = is_written or any(altered for _, _, altered in changed)
    for branch, now, altered in changed:
        if altered and counts[id(branch.original)] > 1:
            raise MutationError(
                f"a {type(branch.original).__name__} that is in two differentiated arguments"
                " was changed, and in each it counts as a variable of its own",
                "Pass both in one argument, or change a copy.",
                [where()],
            )
        _check_recomputed(branch, now, is_altered, where)
        if not is_altered:
            now |= {name: branch.contents[name] for name in branch.cached}
        trees.fill(branch.original, {k: _restored(v, originals) for k, v in now.items()})


def _differ(now: dict[Any, Any], before: dict[Any, Any], cls: type | None = None) -> bool:
    """With `cls`, what its objects cache is left out."""
    if cls is not None and (cached := parameters.may_be_cached(cls)):
        now, before = ({k: v for k, v in p.items() if k not in cached} for p in (now, before))
    return list(now) != list(before) or any(now[key] is not item for key, item in before.items())


def _restored(value: Any, originals: dict[int, Any]) -> Any:
    """`value` with the caller's objects for their copies, also inside what the call has made."""
    if id(value) in originals:
        return originals[id(value)]
    if type(value) in stand_ins.STAND_INS:
        return stand_ins.realised(value)
    if (parts := trees.children(value)) is None:
        return value
    if not isinstance(value, tuple):
        originals[id(value)] = value
    now = {key: _restored(item, originals) for key, item in parts.items()}
    if not _differ(now, parts):
        return value
    return trees.assemble(value, now) if isinstance(value, tuple) else trees.fill(value, now)


def _check_recomputed(
    branch: Branch, now: dict[Any, Any], is_altered: bool, where: Callable[[], Location]
) -> None:
    """Refuse a hand-written lazy attribute that has come out differently, as a random one does."""
    cls = type(branch.original)
    for name, lazy in memos.lazy_attributes(cls).items() if branch.cached else ():
        if name not in branch.cached or (is_altered and lazy.is_reset):
            continue
        old, new = branch.contents[name], now.get(name)
        if type(old) is dict and type(new) is dict:
            shared = old.keys() & new.keys()
            old, new = [old[key] for key in shared], [new[key] for key in shared]
        first, again = (list(filter(trees.is_float_leaf, trees.leaves(v))) for v in (old, new))
        if new is not None and not (len(first) == len(again) and all(map(_is_close, first, again))):
            raise UnsupportedError(
                f"{cls.__name__}.{name} was filled before the call, and is not what the other"
                " attributes give now",
                "Empty it when they change. If it is a parameter, set it in __init__.",
                [where()],
            )


def _is_close(a: Any, b: Any) -> bool:
    if np.shape(a) != np.shape(b):
        return False
    slack = 1000 * np.finfo(np.result_type(a)).eps
    return bool(np.allclose(a, b, slack, slack * np.max(np.abs(np.nan_to_num(a)), initial=0), True))
