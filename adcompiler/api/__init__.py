"""The public calls: thin, over the compiler's entry points."""

# These modules register with one another, also for an object that is unpickled.
from adcompiler.api import public  # noqa: F401
