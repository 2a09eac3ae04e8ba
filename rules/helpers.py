"""All that the built-in rules take from the compiler, besides the public decorators.

No other file here imports from inside `adcompiler`. Each name is described where it is defined.
"""

# ruff: noqa: F401, I001

# The arithmetic of cotangents, in which zero cancels infinity and NaN.
from adcompiler.runtime.support import (
    Quotient,
    cancelling,
    chain,
    chain_divide,
    chain_matmul,
    is_hasty,
    may_have_nan,
    pick,
)

# Cotangents in the shape of their primals, and the precision in which they are summed.
from adcompiler.runtime.support import add_at, is_basic, unbroadcast
from adcompiler.runtime.precision import (
    FEW_PRODUCTS,
    at_least_double,
    at_least_single,
    is_narrow,
    loses_digits,
)

# Kinds of rule that users have no need of, and what the passes may know of a function.
from adcompiler.runtime.registry import other_forms, square_rule, tangent_rule, view_rule
from adcompiler.ops.record import Operation, declare, in_cuda, named, pattern_rule, vectorised
from adcompiler.tape.core import handles

# Where a function has a kink or an infinite slope, or makes a choice.
from adcompiler.runtime.edges import RESULT, Tie, edges_of

# Repeated eigenvalues, at which a derivative is a limit.
from adcompiler.runtime.repeats import Split, put_off, split_in_force, suspect

# What typed code inlines in place of a call, and what that is written with.
from adcompiler.runtime.registry import composition_of, computing_modules, table_classes, typed_form
from adcompiler.ops.exchange import by_lengths, draws_by, in_range, positive
from adcompiler.ops.record import loop_form, traced_form
from adcompiler.runtime.speculation import require
from adcompiler.runtime.typed_only import (
    copied,
    place_among,
    replaced,
    taken_out,
    as_object,
    beforehand,
    cells_of,
    constant,
    decline,
    drawn,
    made,
    new_table,
    once,
)

# The size from which a product is worth the threads of one library's BLAS.
from adcompiler.runtime.threads import UNTHREADED_PRODUCT

# The user's line, for an error that a pullback raises and for a warning.
from adcompiler.runtime.frames import call_site, warn

# One rule for NumPy's arrays and for CuPy's.
from adcompiler.runtime.device import (
    beside,
    cupy,
    holds_device,
    is_array,
    is_device,
    namespace,
    to_device,
    to_host,
)
from adcompiler.runtime.device_indexing import as_positions, kept_sources
from adcompiler.runtime.device_scipy import scipy_namespace
from adcompiler.runtime.mirrors import mirror
from adcompiler.runtime.naming import PUBLIC_PATHS
from adcompiler.runtime.registry import RULES_PACKAGE

# Solvers: leaves as one vector, the implicit function's step, and where a callback picks a side.
from adcompiler.structures.trees import fresh
from adcompiler.structures.vectors import Layout
from adcompiler.api.implicit import newton_step, solved
from adcompiler.api.callbacks import show_switches
from adcompiler.driver.switches import Switch, Watcher

# Sparse matrices that store a zero for the sake of its derivative.
from adcompiler.tape.kept_zeros import note_kept_zeros

# Methods that only move references.
from adcompiler.tape.iteration import moves

# Objects that are compiled from Python functions.
from adcompiler.runtime.registry import compiled_from

# Objects in which no differentiated value need be looked for.
from adcompiler.runtime.registry import without_numbers

# Python that stands in for a library's compiled function.
from adcompiler.tape.substitutes import UNCOVERED, followed_as
