"""One record for each operation, and the primitives over which their lowerings are written."""

# Each of these declares a family.
from adcompiler.ops import (  # noqa: F401
    access,
    contract,
    eliminate,
    join,
    make,
    pointwise,
    reduce,
    scan,
    transforms,
    view,
)
