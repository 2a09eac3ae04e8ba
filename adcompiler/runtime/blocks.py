"""`ad.ignore_derivatives`, and the calls that the frontend puts around a `with` block for it.

In a plain call none of these does anything. The tape has handlers for them.
"""

from __future__ import annotations

from typing import Any


class ignore_derivatives:
    """`with ad.ignore_derivatives():` runs a block untransformed, and its results are constant."""

    def __enter__(self) -> None:
        return None

    def __exit__(self, *error: object) -> None:
        return None


def begin(manager: Any, suspends: bool) -> bool:
    """Whether derivatives are ignored from here on. `suspends` says that the block may yield."""
    return False


def end() -> None:
    """Close what `begin` opened."""


def leaving(before: Any, value: Any) -> Any:
    """What a variable holds after such a block, given what it held before and at the end."""
    return value
