"""The public names. `adcompiler` takes them from here when the first is used."""

# ruff: noqa: F401
# mypy: implicit-reexport
from adcompiler.api.batching import vmap
from adcompiler.api.callbacks import call_opaque, closure_convert
from adcompiler.api.check import check
from adcompiler.api.decorator import differentiable
from adcompiler.api.exporting import export
from adcompiler.api.flattening import flatten, tree_map
from adcompiler.api.forward import jvp, jvp_rule
from adcompiler.api.frameworks import to_jax, to_torch
from adcompiler.api.gradient import grad, value_and_grad
from adcompiler.api.implicit import implicit
from adcompiler.api.inspection import cache_info, clear_cache, source
from adcompiler.api.jacobians import (
    elementwise_grad,
    hessian,
    hvp,
    jacobian,
    sparsity,
    value_and_jacobian,
)
from adcompiler.api.profiling import Profile, profile
from adcompiler.api.pullback import pullback
from adcompiler.driver.description import Source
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
from adcompiler.runtime.registry import (
    composition_rule,
    elementwise_rule,
    nondifferentiable,
    pullback_rule,
)
from adcompiler.structures.trees import hook, stop_gradient
from adcompiler.tape.debugging import debug_nans
