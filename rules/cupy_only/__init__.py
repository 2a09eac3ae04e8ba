"""Rules that only CuPy's functions have.

NumPy lacks the function, or means something else by it, or has a rule that would wait for the
device more often than the plain call does.
"""

from . import extras, polynomials, random, selection, streams, writes  # noqa: F401
