"""Run the fuzzer's programs on the device: python tests/gpu/fuzzing.py [--programs N] [--seed S].

There `t = x[1]` is a view, and `t += 1` a write, so a program means something else than on NumPy.
It is judged by its plain call on the device, and by finite differences of that.
"""

import argparse
import random
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("conformance", "")]

from fuzz.judge import imported, watched
from fuzz.oracle import ARGNUMS, Oracle, agree, arguments, outputs_of, state_of
from fuzz.programs import generate
from moving import host_facing, to_device, translated
from verdicts import ABSENT, RIGHT, Absent, add_options, noting, report, verdict

import adcompiler as ad

MODES = ("cupy", "mixed")


class DeviceOracle(Oracle):
    def __init__(self, program, f):
        self.on_device = f
        super().__init__(program, host_facing(f), ways=1)

    def _is_robust(self, rng):
        return True  # values are compared to rounding, and differences have their own test

    def gradients_at(self, args):
        return host_facing(ad.grad(self.on_device, ARGNUMS, has_aux=True))(*args)[0]


def _by_grad(oracle, *args):
    return ad.value_and_grad(oracle.on_device, ARGNUMS, has_aux=True)(*args)


def _by_pullback(oracle, *args):
    result, back = ad.pullback(oracle.on_device, *args, argnums=ARGNUMS)
    first, *rest = to_device(list(oracle.weights))
    return result, back((first, type(result[1])(rest)))[:3]


def _by_jvp(oracle, *args):
    moved = (*to_device(list(oracle.direction)), *[None] * (len(args) - len(ARGNUMS)))
    return ad.jvp(oracle.on_device, args, moved)


def _by_hvp(oracle, *args):
    f = oracle.on_device
    product = ad.hvp(lambda moving, *rest: f(*moving, *rest)[0])
    return product(args[:3], tuple(to_device(list(oracle.direction))), *args[3:])


def _run(way, oracle):
    """The derivatives, once the value and the arguments' state are found to be the plain call's."""
    args = arguments(oracle.program)
    found = host_facing(lambda *moved: way(oracle, *moved))(*args)
    tolerance = oracle.reordering_tolerance
    assert agree(state_of(args), oracle.state, tolerance), "the arguments differ"
    if way is _by_hvp:
        return found
    assert agree(outputs_of(found[0]), oracle.outputs, tolerance), "the value differs"
    return found[1]


def check(program, mode):
    with imported(program) as f, watched() as (_, crashes):
        f.__globals__.update(translated({name: f.__globals__[name] for name in ("np", "K")}, mode))
        oracle = DeviceOracle(program, f)
        if oracle.slopes is None:
            raise Absent(f"the plain call raises {oracle.raised}" if oracle.raised else "unstable")
        with noting("grad:"):
            first = oracle.slopes[:1] / oracle.weights[0]
            oracle.check_slope("it", _run(_by_grad, oracle), first)
        with noting("pullback:"):
            oracle.check_slope("it", _run(_by_pullback, oracle), oracle.slopes)
        with noting("jvp:"):
            moved = [0.0 if t is None else t for t in outputs_of(_run(_by_jvp, oracle))]
            for slope, wanted in zip(oracle.weighted(moved), oracle.slopes, strict=True):
                oracle.compare("it", slope, wanted)
        with noting("hvp:"):
            if oracle.curvature is not None:
                oracle.check_slope("it", _run(_by_hvp, oracle), oracle.curvature, oracle.other, 20)
    if crashes and not any("try:" in line for line in program.body):
        raise crashes[0]


def _reduced(program, mode, found):
    """A shorter program with the same verdict."""
    for candidate in program.shorter():
        again = verdict(check, candidate, mode)
        if (again[0], type(again[2])) == (found[0], type(found[2])):
            return _reduced(candidate, mode, again)
    return program, found


def verdicts(seeds, modes=MODES):
    for seed in seeds:
        program, mode = generate(random.Random(seed).randrange), modes[seed % len(modes)]
        word, reason, error = found = verdict(check, program, mode)
        if word not in (RIGHT, ABSENT):
            program, (word, reason, error) = _reduced(program, mode, found)
            reason = "\n    ".join([reason, f"m = {program.m}", *program.body])
        yield f"seed {seed} [{mode}]", word, reason, error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    add_options(parser, MODES)
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.programs)
    return report(verdicts(seeds, [options.mode] if options.mode else MODES), options)


if __name__ == "__main__":
    sys.exit(main())
