"""A long run of the fuzzer: python tests/fuzz/run.py --programs N [--seed S] [--mode NAMES].

Program number i is written from the seed S + i, so `--programs 1 --seed S+i` repeats it.
"""

import argparse
import collections
import functools
import gc
import random
import sys
import time
import traceback
from pathlib import Path

sys.path[0] = str(Path(__file__).parents[1])

from fuzz.edges import generate_on_edge, judge_on_edge  # noqa: E402
from fuzz.exact import EXACT, judge_exactly  # noqa: E402
from fuzz.habits import with_habits, with_sharing  # noqa: E402
from fuzz.judge import compiled_quickly, in_small_pieces, private_cache, trial  # noqa: E402
from fuzz.matrices import judge_matrices  # noqa: E402
from fuzz.oracle import Mismatch  # noqa: E402
from fuzz.programs import SMOOTH, generate  # noqa: E402

from adcompiler.driver import programs  # noqa: E402

MODES = ("smooth", "exact", "edges", "matrices")
_JUDGES = {"exact": judge_exactly, "edges": judge_on_edge, "matrices": judge_matrices}
_PROGRAMS_PER_CACHE = 500


def judge_smoothly(program, backends, ways):
    with trial(program, ways) as verdict:
        return {backend: verdict(backend) for backend in backends}


def fault_of(program, judge):
    try:
        judge(program)
    except Mismatch as fault:
        return fault
    except (SyntaxError, NameError):
        pass
    return None


def reduced(program, fault, judge):
    """A shorter program with a fault of the same kind."""
    for candidate in program.shorter():
        found = fault_of(candidate, judge)
        if found and (found.kind, type(found.__cause__)) == (fault.kind, type(fault.__cause__)):
            return reduced(candidate, found, judge)
    return program, fault


def report(seed, mode, program, fault):
    print(f"\nseed {seed}, mode {mode}, m = {program.m}, arguments {program.seed}")
    print(*program.body, str(fault)[:600], *getattr(fault, "__notes__", ()), sep="\n")
    if fault.__cause__:
        print(*traceback.format_tb(fault.__cause__.__traceback__)[-3:], sep="", end="")
    sys.stdout.flush()


def try_program(seed, options, tallies):
    """Returns whether it had a fault. One program in four has only its loops compiled, one in
    three has habits, and one in three changes objects through lists.
    """
    mode = options.mode[seed % len(options.mode)]
    backends = ("numpy", "fused" if seed // 6 % 4 else "native")
    if mode == "edges" and seed // 24 % 2:  # what is decided there does not depend on the tier
        backends = backends[:1]
    if mode == "matrices":  # the dense matrices run on NumPy as it is
        is_native = options.backend == "native" if options.backend else seed // 72 % 3
        backends = backends[1:] if is_native else backends[:1]
    if mode != "smooth":
        judge = functools.partial(_JUDGES[mode], backends=backends)
    else:
        judge = functools.partial(judge_smoothly, backends=backends, ways=options.ways)
    dialect = EXACT if mode == "exact" else SMOOTH
    habits = functools.partial(with_habits, calls=mode == "smooth")
    dialect = [dialect, habits(dialect), with_sharing(dialect)][options.habits or seed // 24 % 3]
    pick = random.Random(seed).randrange
    program = generate_on_edge(pick) if mode == "edges" else generate(pick, dialect)
    try:
        for backend, words in judge(program).items():
            tallies[f"{mode}, {'numpy' if backend == 'numpy' else 'native'}"].update(
                ["programs", *words]
            )
    except Mismatch as fault:
        tallies[mode].update(["FAULTS"])
        report(seed, mode, *reduced(program, fault, judge))
        return True
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--mode",
        choices=MODES,
        nargs="+",
        default=MODES,
        help="'smooth' compares derivatives with differences, 'exact' values bit for bit,"
        " 'edges' starts on ties and zeros, and 'matrices' compares sparse with dense and vmap with"
        " a loop; they take turns",
    )
    parser.add_argument("--backend", choices=["numpy", "native"], help="only that, for 'matrices'")
    parser.add_argument(
        "--quickly", action="store_true", help="have LLVM do its best for only some"
    )
    parser.add_argument("--habits", type=int, choices=[1, 2], help="only those, or only sharing")
    parser.add_argument("--memory", type=float, help="the bytes past which loops run in parts")
    parser.add_argument("--pieces", action="store_true", help="cut all loops, not one in five")
    parser.add_argument(
        "--ways",
        type=int,
        choices=range(4),
        default=3,
        help="how many of pullback, jvp and hvp follow the gradient in mode 'smooth'",
    )
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after so long")
    parser.add_argument("--faults", type=int, default=5, help="stop after so many")
    options = parser.parse_args()

    if options.memory:
        programs.default_memory = lambda: options.memory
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
                is_cut, is_quick = (
                    options.pieces or seed % 5 == 0,
                    options.quickly and seed % 13 > 2,
                )
                with in_small_pieces(is_cut), compiled_quickly(is_quick):
                    faults += try_program(seed, options, tallies)
        for backend, tally in tallies.items():
            counts = ", ".join(f"{count} {word}" for word, count in tally.most_common())
            print(f"{backend}: {counts}", flush=True)
        if is_over():
            break
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
