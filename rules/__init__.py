"""Derivatives, in files that mirror the libraries.

A file loads once the module of its name has been imported: `scipy/stats.py` after
`scipy.stats`. A package's `__init__` imports the files that have no such module.
"""

from . import own  # noqa: F401
