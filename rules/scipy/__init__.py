"""Rules for SciPy. Each file loads when the SciPy module of its name has been imported.

A rule that `rules/cupyx` shares with CuPy takes all but ufuncs from `scipy_namespace`.
"""

from adcompiler import nondifferentiable

from ..helpers import computing_modules, scipy_namespace

nondifferentiable(scipy_namespace)
computing_modules(
    "scipy.linalg", "scipy.signal", "scipy.spatial.distance", "scipy.special", "scipy.stats"
)
