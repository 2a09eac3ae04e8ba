"""The general path: calls are resolved as they run, and recorded on a tape."""

from adcompiler.runtime.general import builtins, objects, operators  # noqa: F401  (their handlers)
