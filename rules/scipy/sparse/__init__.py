"""`scipy.sparse`: matrices with differentiated entries.

SciPy's own Python code is followed. The methods that call compiled kernels have rules, and so do
those that drop an entry whose value is zero, since its derivative need not be.
"""

from . import assembly, patterns, products, stored, structure  # noqa: F401
