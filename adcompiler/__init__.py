"""Source-to-source automatic differentiation of ordinary NumPy code."""

# ruff: noqa: F405
import sys
from typing import TYPE_CHECKING, Any

from adcompiler.moved import MovedModules
from adcompiler.version import VERSION as __version__

sys.meta_path.append(MovedModules())
del sys, MovedModules

__all__ = [
    "ADError",
    "Buffer",
    "CheckError",
    "MissingRuleError",
    "MutationError",
    "NonFiniteError",
    "Profile",
    "Source",
    "SourceError",
    "UnsupportedError",
    "__version__",
    "bufferfrom",
    "cache_info",
    "call_opaque",
    "check",
    "checkpoint",
    "checkpointed",
    "clear_cache",
    "closure_convert",
    "composition_rule",
    "debug_nans",
    "differentiable",
    "elementwise_grad",
    "elementwise_rule",
    "export",
    "flatten",
    "grad",
    "hessian",
    "hook",
    "hvp",
    "ignore_derivatives",
    "implicit",
    "jacobian",
    "jvp",
    "jvp_rule",
    "nondifferentiable",
    "profile",
    "pullback",
    "pullback_rule",
    "source",
    "sparsity",
    "stop_gradient",
    "to_jax",
    "to_torch",
    "tree_map",
    "value_and_grad",
    "value_and_jacobian",
    "vmap",
]

if TYPE_CHECKING:
    from adcompiler.api.public import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        """The compiler is imported at first use, so a program that needs none does not wait."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from adcompiler.api import public

        globals().update({each: vars(public)[each] for each in __all__ if each in vars(public)})
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
