"""Source-to-source automatic differentiation of ordinary NumPy code."""

from adcompiler.api.callbacks import call_opaque, closure_convert
from adcompiler.api.check import check
from adcompiler.api.decorator import differentiable
from adcompiler.api.flattening import flatten
from adcompiler.api.forward import jvp, jvp_rule
from adcompiler.api.gradient import grad, value_and_grad
from adcompiler.api.implicit import implicit
from adcompiler.api.inspection import cache_info, clear_cache, source
from adcompiler.api.jacobians import elementwise_grad, hessian, hvp, jacobian, value_and_jacobian
from adcompiler.api.pullback import pullback
from adcompiler.compiler.description import Source
from adcompiler.errors import (
    ADError,
    CheckError,
    MissingRuleError,
    MutationError,
    NonFiniteError,
    SourceError,
    UnsupportedError,
)
from adcompiler.runtime.blocks import ignore_derivatives
from adcompiler.runtime.checkpoints import checkpoint, checkpointed
from adcompiler.runtime.declared import DeclaredBuffer as Buffer
from adcompiler.runtime.declared import bufferfrom
from adcompiler.runtime.general.debugging import debug_nans
from adcompiler.runtime.registry import (
    composition_rule,
    elementwise_rule,
    nondifferentiable,
    pullback_rule,
)
from adcompiler.runtime.trees import hook, stop_gradient, tree_map
from adcompiler.version import VERSION as __version__

__all__ = [
    "ADError",
    "Buffer",
    "CheckError",
    "MissingRuleError",
    "MutationError",
    "NonFiniteError",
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
    "pullback",
    "pullback_rule",
    "source",
    "stop_gradient",
    "tree_map",
    "value_and_grad",
    "value_and_jacobian",
]
