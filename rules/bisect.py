"""Bisection of sorted sequences in typed code, with the library's own comparisons."""

import bisect
from typing import Any

from .builtins import is_less
from .helpers import typed_form


def _search_form(function: Any, is_right: bool) -> None:
    @typed_form(function)
    def _(a: Any, x: Any) -> Any:
        low, high = 0, len(a)
        while low < high:
            middle = (low + high) // 2
            if not is_less(x, a[middle]) if is_right else is_less(a[middle], x):
                low = middle + 1
            else:
                high = middle
        return low


_search_form(bisect.bisect_right, True)
_search_form(bisect.bisect_left, False)
