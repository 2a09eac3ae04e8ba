"""The time and the memory that a call takes, as the benchmarks measure them."""

import gc
import time
import tracemalloc

import numpy as np


def seconds(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def least_seconds(calls, repeats, duration=0.0):
    """The least time of each call, over at least `repeats` rounds and `duration` seconds."""
    rounds, deadline = [], time.perf_counter() + duration
    while len(rounds) < repeats or time.perf_counter() < deadline:
        rounds.append(list(map(seconds, calls)))
    return np.min(rounds, axis=0)


def peak_bytes(function, *args):
    gc.collect()  # objects that come from Python's free lists would go uncounted
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
