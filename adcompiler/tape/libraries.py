"""How the Python code of libraries is treated, where it has no rule."""

from __future__ import annotations

import enum
import functools
import inspect
import sys
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from adcompiler.errors import ADError, MissingRuleError, UnsupportedError
from adcompiler.locations import is_library

# No differentiated value is kept in these packages' globals or classes, so they are not searched.
_STATELESS = sys.stdlib_module_names | {
    "adcompiler", "numpy", "scipy", "numba", "llvmlite", "pandas", "xarray", "matplotlib", "sympy",
    "mpmath", "sklearn", "torch", "jax", "tqdm", "IPython", "ipykernel", "pytest", "_pytest",
    "cupy", "cupyx", "cupy_backends", "joblib",
}  # fmt: skip


CYTHONS = ("cython_function_or_method", "fused_cython_function")  # the names of their types


@functools.lru_cache(maxsize=4096)
def is_stateless(module: str) -> bool:
    package = module.partition(".")[0]
    filename = getattr(sys.modules.get(package), "__file__", None) or "<frozen"
    return package in _STATELESS and is_library(filename)


def is_users(module: Any) -> bool:
    """Whether the module of this name may keep differentiated values."""
    return not (isinstance(module, str) and is_stateless(module))


def module_of(function: Any) -> str:
    function = function.__func__ if type(function) is MethodType else function
    if type(function) is FunctionType:
        return str(function.__globals__.get("__name__"))
    owner = getattr(function, "__objclass__", None)
    if owner is None and inspect.isbuiltin(function) and function.__module__ is None:
        owner = function.__self__ if inspect.isclass(function.__self__) else type(function.__self__)
    return str(getattr(owner or function, "__module__", None) or type(function).__module__)


def is_installed(item: Any) -> bool:
    """Whether this is a function, a class or a module of a package that is not known here."""
    if not isinstance(item, (FunctionType, MethodType, type, ModuleType)):
        return False
    name = item.__name__ if isinstance(item, ModuleType) else module_of(item)
    home = None if name == "__main__" else sys.modules.get(name)  # that may be a profiler's
    return is_users(name) and is_library(getattr(home, "__file__", None) or "")


class Treatment(enum.Enum):
    FOLLOWED = "transformed if it can reach an active value, else run untouched"
    ALWAYS = "transformed regardless, since it starts code that runs later"
    SHOWS = "run untouched: it turns values into text or files"
    INSPECTS = "run untouched: it looks at values, and computes none"


class Refusal(NamedTuple):
    """Why a function may not meet an active value. `cause` has a place for its name."""

    cause: str
    remedy: str
    error: type[ADError] = UnsupportedError


_CONCURRENT = Refusal(
    "a differentiated value cannot be handed to another thread or process, as {} may do",
    "Call the function directly, or use ad.stop_gradient.",
)
_SOLVER = Refusal(
    "no derivative is known for {}: the slope of a solver's steps is not that of its solution",
    "State the equation that its result solves with ad.implicit (for a minimum, that the gradient"
    " is zero), or give the function that calls it a rule with ad.pullback_rule.",
    MissingRuleError,
)
_KERNELS = Refusal(
    "no derivative is known for {}, which runs compiled code on the device",
    "Give it a rule with ad.pullback_rule, or wrap the argument in ad.stop_gradient.",
    MissingRuleError,
)

# By module or qualified name. The longest prefix decides.
_DECLARED: dict[Treatment | Refusal, str] = {
    Treatment.FOLLOWED: """
        scipy.optimize._optimize.rosen scipy.optimize._optimize.rosen_der
        scipy.optimize._optimize.rosen_hess scipy.optimize._optimize.rosen_hess_prod
    """,
    Treatment.ALWAYS: "contextlib",
    Treatment.SHOWS: """
        logging warnings pprint reprlib traceback json.dump json.dumps json.encoder
        csv.DictWriter numpy._core.arrayprint numpy.lib._npyio_impl.savetxt
        numpy.lib._npyio_impl.save numpy.lib._npyio_impl.savez
        numpy.lib._npyio_impl.savez_compressed tqdm.std.tqdm.set_postfix
    """,
    Treatment.INSPECTS: """
        inspect abc typing dataclasses.dataclass dataclasses.make_dataclass functools.wraps
        functools.update_wrapper functools.total_ordering numpy.testing _pytest.assertion
    """,
    _CONCURRENT: "threading concurrent multiprocessing queue asyncio joblib",
    _KERNELS: "cupy cupyx",
    _SOLVER: """
        scipy.optimize scipy.odr scipy.differentiate
        scipy.integrate._ode
        scipy.integrate._bvp scipy.integrate._quad_vec
        scipy.integrate._tanhsinh scipy.integrate._cubature
        scipy.integrate._ivp.bdf scipy.integrate._ivp.radau scipy.integrate._ivp.lsoda
        scipy.sparse.linalg._isolve scipy.sparse.linalg._eigen scipy.sparse.linalg._svdp
        scipy.sparse.linalg._expm_multiply scipy.sparse.linalg._funm_multiply_krylov
    """,
}
_BY_PREFIX = {name: treatment for treatment, names in _DECLARED.items() for name in names.split()}


def treatment_of(function: FunctionType) -> Treatment | Refusal:
    return _treatment(f"{function.__globals__.get('__name__')}.{function.__code__.co_qualname}")


@functools.lru_cache(maxsize=4096)
def _treatment(name: str) -> Treatment | Refusal:
    while name and name not in _BY_PREFIX:
        name = name.rpartition(".")[0]
    return _BY_PREFIX.get(name, Treatment.FOLLOWED)
