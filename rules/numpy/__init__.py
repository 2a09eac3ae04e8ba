"""Rules for NumPy."""

from . import creation, elementwise, reductions, shapes  # noqa: F401
