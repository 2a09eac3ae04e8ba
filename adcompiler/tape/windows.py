"""The source of a checkpointed loop, in a form from which any run of its items can be taken again.

A source is a built-in with its arguments: `(iter, sequence)`, `(enumerate, source, start)`
or `(zip, *sources)`. No item is taken early, so the loop sees its own writes to the sequence.
"""

from __future__ import annotations

import itertools
from typing import Any

from adcompiler.runtime.checkpoints import checkpointed
from adcompiler.runtime.device import is_array
from adcompiler.tape.arrays import is_plain_array
from adcompiler.tape.core import Tape
from adcompiler.tape.iteration import CONTAINERS, followed

Source = tuple[Any, ...]
_LONGEST = 1 << 60  # the length of a longer range does not fit a machine integer


def source_of(items: Any) -> Source | None:
    """None for an iterator, or anything else that gives its items only once."""
    if type(items) is checkpointed:
        return source_of(items.items)
    has_rows = is_plain_array(items) and items.ndim and not items.dtype.hasobject
    return (iter, items) if has_rows or type(items) in CONTAINERS else None


def applied(maker: Any, parts: list[Source], options: dict[str, Any]) -> Source | None:
    """The source for `maker(*parts, **options)`, where there is one."""
    if maker is zip and parts and options.keys() <= {"strict"}:
        is_even = len(set(map(length, parts))) == 1
        return (zip, *parts) if is_even or not options.get("strict") else None
    if len(parts) != 1:
        return None
    if maker is enumerate and options.keys() <= {"start"}:
        start = options.get("start", 0)
        return (enumerate, parts[0], start) if type(start) is int else None
    if maker is reversed and is_sliced(parts[0]) and parts[0][0] is iter and not options:
        return iter, parts[0][1][::-1]
    return parts[0] if (maker is iter or maker is checkpointed) and not options else None


def sequences(source: Source) -> list[Any]:
    if source[0] is iter:
        return [source[1]]
    return [found for part in source[1:] if type(part) is tuple for found in sequences(part)]


def is_sliced(source: Source) -> bool:
    """Whether the source is made of ranges and arrays, whose slices typed code can loop over."""
    return all(type(found) is range or is_array(found) for found in sequences(source))


def length(source: Source) -> int:
    return min(len(s[:_LONGEST] if type(s) is range else s) for s in sequences(source))


def window(tape: Tape, source: Source, start: int, stop: int) -> Source:
    """The source of the items from `start` up to `stop`. It may be opened once."""
    maker, first, *rest = source
    if maker is enumerate:
        return enumerate, window(tape, first, start, stop), rest[0] + start
    if maker is zip:
        return zip, *(window(tape, part, start, stop) for part in (first, *rest))
    if type(first) is range or is_array(first):
        return iter, first[start:stop]
    items = iter(first)
    if type(first) in (list, tuple):
        items.__setstate__(start)
        start, stop = 0, stop - start
    return iter, followed(tape, itertools.islice(items, start, stop))


def opened(source: Source) -> Any:
    """The source's iterator. Typed code inlines this."""
    return source[0](*[opened(part) if isinstance(part, tuple) else part for part in source[1:]])


def opened_on(tape: Tape, source: Source) -> Any:
    """The same, with its items recorded."""
    parts = [opened_on(tape, part) if type(part) is tuple else part for part in source[1:]]
    return tape.call(source[0], *parts)
