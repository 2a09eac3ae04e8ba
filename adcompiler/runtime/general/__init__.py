"""The general path: calls are resolved as they run, and recorded on a tape."""

# Each of these registers its handlers.
from adcompiler.runtime.general import (  # noqa: F401
    attributes,
    classes,
    containers,
    folds,
    hooks,
    ignoring,
    items,
    iteration,
    operators,
    weak_references,
)
