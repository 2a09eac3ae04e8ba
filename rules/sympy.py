"""SymPy's expressions hold no floats, so they need not be searched."""

import sympy

from .helpers import without_numbers

without_numbers(sympy.Basic)
