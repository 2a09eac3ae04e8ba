"""SymPy's expressions hold no floats, so they need not be searched."""

import sympy  # type: ignore[import-not-found, import-untyped, unused-ignore]

from .helpers import without_numbers

without_numbers(sympy.Basic)
