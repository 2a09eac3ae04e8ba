"""A progress bar over a range in typed code: the plain loop, with each update made once."""

from collections.abc import Iterator
from typing import Any

import tqdm

from ..helpers import once, typed_form

_MOST_UPDATES = 100  # one takes as long as a thousand passes of a small loop


def _show(bar: Any, count: int) -> None:
    """The bar is left at its start, from where the tape would iterate it if it took over."""
    start = bar.n
    bar.update(count)
    bar.n = start


def _close(bar: Any, count: int) -> None:
    bar.n += count
    bar.close()


def _advancing(bar: Any, steps: range) -> Iterator[int]:
    stride = max(len(steps) // _MOST_UPDATES, 1)
    for done, step in enumerate(steps):
        yield step
        if done % stride == 0:
            once(None, _show, bar, done + 1)
    once(None, _close, bar, len(steps))


def bar_forms(cls: Any, trange: Any) -> None:
    @typed_form(cls)
    def _(iterable: Any = None, **options: Any) -> Any:
        if not isinstance(iterable, range):
            return NotImplemented
        return _advancing(once(cls, cls, iterable, **options), iterable)

    @typed_form(trange)
    def _(*bounds: Any, **options: Any) -> Any:
        return _advancing(once(cls, trange, *bounds, **options), range(*bounds))


bar_forms(tqdm.tqdm, tqdm.trange)
