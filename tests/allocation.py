"""The memory that a call takes, apart from what compiling it takes."""

import gc
import tracemalloc


def warm_peak(function, *args):
    """Compiling adds to tables of the whole process, and one that grows just then takes megabytes.

    The first call compiles, and the second makes the shortcut to what the first compiled.
    """
    for _ in range(2):
        function(*args)
    gc.collect()  # objects that come from Python's free lists would go uncounted
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
