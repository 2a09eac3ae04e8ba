"""Containers whose contents are known only at run time, as what typed code has."""

from . import lists, sets, shared, tables  # noqa: F401
