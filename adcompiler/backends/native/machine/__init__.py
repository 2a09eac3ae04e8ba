"""All that generated kernels import: their decorator, and the Numba intrinsics that they call.

Numba is not imported until this package is. A kernel takes and returns only numbers, so it holds no
reference that an exception could leak: all its memory belongs to a Workspace.
"""

# ruff: noqa: F401
from adcompiler.backends.native.compiling import compiled, kernel
from adcompiler.backends.native.machine.arithmetic import add_run, in_bulk, product
from adcompiler.backends.native.machine.checks import (
    chain,
    opaque,
    poll,
    require,
    select,
    spend,
    within,
    wrapped,
)
from adcompiler.backends.native.machine.memory import address, kept, memory_at, scratch, zeros
from adcompiler.backends.native.machine.tape import (
    close_tape,
    open_tape,
    pop,
    push,
    release,
    reserve,
)
from adcompiler.backends.native.machine.undoing import log, log_run, undo, undo_run
