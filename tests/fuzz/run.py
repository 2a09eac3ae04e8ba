"""A long run of the fuzzer: python tests/fuzz/run.py --programs N [--seed S] [--backend NAME].

Program number i is written from the seed S + i, so `--programs 1 --seed S+i` repeats it.
"""

import argparse
import collections
import gc
import random
import sys
import time
import traceback
from pathlib import Path

sys.path[0] = str(Path(__file__).parents[1])

from fuzz.judge import judge, private_cache, trial  # noqa: E402
from fuzz.oracle import Mismatch  # noqa: E402
from fuzz.programs import generate  # noqa: E402

_PROGRAMS_PER_CACHE = 500
_PROGRAMS_PER_COMPILATION = 100


def fault_of(program, backend):
    try:
        judge(program, backend)
    except Mismatch as fault:
        return fault
    except SyntaxError:
        pass
    return None


def reduced(program, fault, backend):
    """A shorter program with a fault of the same kind."""
    for candidate in program.shorter():
        found = fault_of(candidate, backend)
        if found and (found.kind, type(found.__cause__)) == (fault.kind, type(fault.__cause__)):
            return reduced(candidate, found, backend)
    return program, fault


def report(seed, backend, program, fault):
    print(f"\nseed {seed}, backend {backend}, m = {program.m}, arguments {program.seed}")
    print(*program.body, str(fault)[:600], sep="\n")
    if fault.__cause__:
        print(*traceback.format_tb(fault.__cause__.__traceback__)[-3:], sep="", end="")
    sys.stdout.flush()


def try_program(seed, chosen, ways, tallies):
    """Returns how many back ends had a fault."""
    program, faults = generate(random.Random(seed).randrange), 0
    native = "interpreted" if seed % _PROGRAMS_PER_COMPILATION else "native"
    with trial(program, ways) as verdict:
        for backend in ["numpy", native] if chosen == "all" else [chosen]:
            try:
                tallies[backend].update(["programs", *verdict(backend)])
            except Mismatch as fault:
                faults += 1
                tallies[backend].update(["programs", "FAULTS"])
                report(seed, backend, *reduced(program, fault, backend))
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--backend",
        choices=["numpy", "native", "interpreted", "all"],
        default="all",
        help="'interpreted' runs native kernels in Python; 'all' gives Numba one program in 100",
    )
    parser.add_argument("--reverse", action="store_true", help="no forward mode or second order")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after so long")
    parser.add_argument("--faults", type=int, default=5, help="stop after so many")
    options = parser.parse_args()

    gc.set_threshold(100_000)  # compiling makes many small objects, and few cycles
    tallies = collections.defaultdict(collections.Counter)
    deadline, faults = time.monotonic() + options.seconds, 0
    seeds = range(options.seed, options.seed + options.programs)

    def is_over():
        return time.monotonic() > deadline or faults >= options.faults

    for start in range(0, len(seeds), _PROGRAMS_PER_CACHE):
        with private_cache():
            for seed in seeds[start : start + _PROGRAMS_PER_CACHE]:
                if is_over():
                    break
                faults += try_program(seed, options.backend, 1 if options.reverse else 3, tallies)
        for backend, tally in tallies.items():
            counts = ", ".join(f"{count} {word}" for word, count in tally.most_common())
            print(f"{backend}: {counts}", flush=True)
        if is_over():
            break
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
