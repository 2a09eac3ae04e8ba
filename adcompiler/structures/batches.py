"""A function mapped over the slices of structures, as the plain loop that `vmap` stands for.

It is written so that typed code can inline it and the tape can follow it. `axes` mirror a structure
down to an axis or None, which then holds for all below.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from adcompiler.runtime.device import is_array, namespace
from adcompiler.runtime.typed_only import fixed
from adcompiler.structures import trees

# What a call takes of a part of a structure: all (None), a row, a row as a Python float, or else
# what a dict of marks says for each of its parts.
Marks = Any
_ROW, _FLOAT = "row", "float"
_NUMBERS = (int, float, complex, np.number, np.bool_)


def looped(f: Any, in_axes: Any, out_axes: Any, args: Any, kwargs: Any) -> Any:
    given, marks, count = prepared(in_axes, args, kwargs)
    return placed(over_rows(f, given, marks, count), out_axes)


def over_rows(f: Any, given: Any, marks: Marks, count: int) -> Any:
    """`given` are the arguments and the keywords. The results are stacked along first axes."""
    results = []
    for i in range(count):
        results.append(one_call(f, given, marks, i))
    return stacked(results, False)


def one_call(f: Any, given: Any, marks: Marks, number: Any) -> Any:
    args, kwargs = taken(given, marks, number)
    return f(*args, **kwargs)


# Arguments


def prepared(in_axes: Any, args: Any, kwargs: Any) -> tuple[Any, Marks, int]:
    """The arguments and keywords with their mapped axes first, their marks, and that length."""
    if isinstance(in_axes, (tuple, list)) and len(in_axes) != len(args):
        counts = f"{len(in_axes)} entries, and the call has {len(args)} arguments by position"
        raise ValueError(f"in_axes has {counts}. Give one for each, or None to share it.")
    lengths: list[int] = []
    given, marks = _in_front((args, kwargs), (in_axes, 0), lengths)
    if not lengths:
        raise ValueError("vmap has no array to map. Pass one, and give its axis in in_axes.")
    for length in lengths:
        if length != lengths[0]:
            listed = ", ".join(map(str, lengths))
            raise ValueError(f"the axes that vmap maps have unequal lengths: {listed}")
    if not lengths[0]:
        raise ValueError("the axis that vmap maps has length 0, so there is no result to stack")
    return given, marks, lengths[0]


def _in_front(tree: Any, axes: Any, lengths: list[int]) -> tuple[Any, Marks]:
    if axes is None or tree is None or isinstance(tree, str):
        return tree, None
    if isinstance(tree, _NUMBERS):
        raise ValueError(
            f"vmap cannot map the number {tree!r}. Give None for it in in_axes, or if it is in a"
            " list of numbers, convert that with np.array."
        )
    if _is_array(tree):
        axis = _checked(axes, tree.ndim)
        lengths.append(tree.shape[axis])
        return tree if axis == 0 else np.moveaxis(tree, axis, 0), _ROW
    parts = _parts(tree)
    return _paired(tree, {k: _in_front(parts[k], _axes_at(axes, k, parts), lengths) for k in parts})


def taken(tree: Any, marks: Marks, index: Any) -> Any:
    if marks is None:
        return tree
    if isinstance(marks, str):
        return float(tree[index]) if marks == _FLOAT else tree[index]
    parts = _parts(tree)
    return _like(tree, {key: taken(parts[key], marks[key], index) for key in parts})


def mapped_arrays(tree: Any, marks: Marks) -> list[Any]:
    if marks is None or isinstance(marks, str):
        return [tree] * bool(marks)
    parts = _parts(tree)
    return [array for key in parts for array in mapped_arrays(parts[key], marks[key])]


def tiled(tree: Any, marks: Marks, count: int) -> tuple[Any, Marks]:
    """With a row for each call of each float that the calls share, which takes no memory."""
    if isinstance(marks, str):
        return tree, marks
    if trees.is_float_leaf(tree):
        rows = np.broadcast_to(tree, (count, *np.shape(tree)))
        return rows, _FLOAT if type(tree) is float else _ROW
    if not any(map(trees.is_float_leaf, trees.leaves(tree))):
        return tree, marks
    parts = _parts(tree)
    return _paired(tree, {key: tiled(parts[key], marks and marks[key], count) for key in parts})


def shifted(tree: Any, steps: Any) -> Any:
    """Each row moved by the same step. `steps` has the structure of one, with None for no step."""
    if steps is None:
        return tree
    if isinstance(steps, _NUMBERS) or _is_array(steps):
        return tree + steps
    parts, own = _parts(tree), _parts(steps)
    return _like(tree, {key: shifted(parts[key], own[key]) for key in parts})


# Results


def stacked(results: list[Any], are_batches: bool) -> Any:
    first = results[0]
    if first is None:
        return None
    if isinstance(first, (*_NUMBERS, str)):
        return np.array(results)
    if _is_array(first):
        return np.concatenate(results) if are_batches else np.stack(results)
    parts = _parts(first)
    for result in results:
        if len(_parts(result)) != len(parts):
            raise ValueError("the calls that vmap makes give results of different structures")
    return _like(first, _by_key(results, tuple(parts), are_batches))


def completed(result: Any, made: list[Any], count: int) -> Any:
    """A batch from one call's result, in which all but the constants are batches already `made`."""
    unused = {*map(id, made)}

    def batch(leaf: Any) -> Any:
        if not any(leaf is own for own in made):
            return stacked([leaf] * count, False)
        is_first = id(leaf) in unused
        unused.discard(id(leaf))
        return leaf if is_first else leaf.copy()

    return trees.rebuild(result, batch)


def _by_key(results: list[Any], keys: tuple[Any, ...], are_batches: bool) -> dict[Any, Any]:
    """Typed code gives one type to the lists that are made by one chain of calls."""
    if len(keys) < 2:
        return {key: stacked([_parts(r)[key] for r in results], are_batches) for key in keys}
    half = len(keys) // 2
    first = _by_key(results, keys[:half], are_batches)
    return {**first, **_by_key(results, keys[half:], are_batches)}


def placed(batch: Any, axes: Any) -> Any:
    """With its first axes moved to `axes`. One that is given None is dropped."""
    if batch is None or (isinstance(axes, int) and fixed(axes) == 0):
        return batch
    if not _is_array(batch):
        parts = _parts(batch)
        return _like(batch, {key: placed(parts[key], _axes_at(axes, key, parts)) for key in parts})
    if axes is not None:
        return np.moveaxis(batch, 0, _checked(axes, batch.ndim))
    if not namespace(batch).all((batch == batch[0]) | (batch != batch)):
        raise ValueError("out_axes is None for a result that differs from call to call")
    return batch[0]


# Structures


def _is_array(tree: Any) -> bool:
    return isinstance(tree, np.ndarray) or (
        hasattr(tree, "__cuda_array_interface__") and is_array(tree)
    )


def _checked(axis: Any, ndim: int) -> int:
    if not isinstance(axis, int):
        raise ValueError("vmap is given a structure of axes where there is one array")
    if not -ndim <= (number := int(fixed(axis))) < ndim:
        raise ValueError(f"vmap is given axis {axis} for an array that has {ndim} axes")
    return number


def _axes_at(axes: Any, key: Any, parts: dict[Any, Any]) -> Any:
    if axes is None or isinstance(axes, int):
        return axes
    own = _parts(axes)
    if len(own) != len(parts) or key not in own:
        raise ValueError(f"vmap is given axes for {[*own]}, and the structure has {[*parts]}")
    return own[key]


def _parts(tree: Any) -> dict[Any, Any]:
    if isinstance(tree, (tuple, list)):
        return {position: tree[position] for position in range(len(tree))}
    if isinstance(tree, dict):
        return tree
    if hasattr(tree, "__array__") or (parts := trees.children(tree)) is None:
        raise TypeError(
            f"vmap maps arrays and structures of them, and not a {type(tree).__name__}. Convert it"
            " with np.asarray, or give None for its axis."
        )
    return parts


def _like(tree: Any, parts: dict[Any, Any]) -> Any:
    if type(tree) is dict:
        return parts
    if type(tree) is list:
        return list(parts.values())
    if type(tree) is tuple:
        return tuple(parts.values())
    is_named = isinstance(tree, tuple) and hasattr(tree, "_fields")
    return type(tree)(*parts.values()) if is_named else trees.assemble(tree, parts)


def _paired(tree: Any, pairs: dict[Any, tuple[Any, Marks]]) -> tuple[Any, Marks]:
    return _like(tree, {k: pairs[k][0] for k in pairs}), {k: pairs[k][1] for k in pairs}
