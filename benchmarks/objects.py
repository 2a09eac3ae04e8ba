"""Scalar code on lists and objects: a gradient's time with adcompiler and with autograd.

python benchmarks/objects.py [--repeats N] [--backend NAME]

Each program is the same source for both tools; only the module that gives `sqrt`, `exp` and
`tanh` differs. Times are the least of N runs, taken in turns, after one run that is not counted.
"""

import argparse
import dataclasses
import math

import autograd
import autograd.numpy as anp
import numpy as np
from measuring import least_seconds

import adcompiler as ad


class Vector:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __sub__(self, other):
        return Vector(self.x - other.x, self.y - other.y)

    def scaled(self, factor):
        return Vector(self.x * factor, self.y * factor)

    def dot(self, other):
        return self.x * other.x + self.y * other.y


@dataclasses.dataclass
class Planet:
    mass: float
    position: Vector
    velocity: Vector


def orbits(masses, lib):
    """Planets as objects, with overloaded operators."""
    planets = [
        Planet(mass, Vector(1.0 + k, 0.1 * k), Vector(0.0, 1.0 / (1 + k)))
        for k, mass in enumerate(masses)
    ]
    for _ in range(40):
        for planet in planets:
            for other in planets:
                if other is not planet:
                    gap = other.position - planet.position
                    square = gap.dot(gap) + 0.01
                    pull = 0.01 * other.mass / (square * lib.sqrt(square))
                    planet.velocity = planet.velocity + gap.scaled(pull)
        for planet in planets:
            planet.position = planet.position + planet.velocity.scaled(0.01)
    return sum(planet.position.dot(planet.position) for planet in planets)


class Neuron:
    def __init__(self, weights):
        self.weights, self.bias = weights[:-1], weights[-1]

    def fire(self, inputs, lib):
        return lib.tanh(sum(w * v for w, v in zip(self.weights, inputs, strict=True)) + self.bias)


def network(weights, lib):
    """A perceptron of lists, with generator expressions."""
    neurons = [Neuron(weights[start : start + 7]) for start in range(0, len(weights), 7)]
    layers, loss = [neurons[:6], neurons[6:12], neurons[12:]], 0.0
    for sample in range(40):
        signal = [math.sin(sample + k) for k in range(6)]
        for layer in layers:
            signal = [neuron.fire(signal, lib) for neuron in layer]
        loss = loss + (signal[0] - math.cos(sample)) ** 2
    return loss


def reactions(rates, lib):
    """Concentrations in a dict, and reactions in a list."""
    amounts = {name: 1.0 + 0.1 * k for k, name in enumerate("ABCDE")}
    steps = list(zip(["AB", "BC", "CD", "DE", "EA"], "CDEAB", rates, strict=True))
    history = []
    for _ in range(200):
        for inputs, output, rate in steps:
            flow = 0.01 * lib.exp(-rate)
            for name in inputs:
                flow = flow * amounts[name]
            for name in inputs:
                amounts[name] = amounts[name] - flow
            amounts[output] = amounts[output] + flow
        history.append(amounts["A"])
    return sum(history) / len(history)


PROGRAMS = {orbits: 5, network: 91, reactions: 5}


def compare(program, x, options):
    ours, theirs = ad.grad(program, backend=options.backend), autograd.grad(program)
    np.testing.assert_allclose(ours(x, math), theirs(x, anp), rtol=1e-9, atol=1e-12)
    calls = [lambda: program(x, math), lambda: ours(x, math), lambda: theirs(x, anp)]
    return 1e3 * least_seconds(calls, options.repeats)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--backend", default="auto")
    options = parser.parse_args()
    print(f"{'program':<10} {'plain ms':>9} {'adcompiler ms':>14} {'autograd ms':>12} {'ratio':>6}")
    for program, size in PROGRAMS.items():
        x = np.random.default_rng(0).uniform(0.2, 0.8, size).tolist()
        plain, ours, theirs = compare(program, x, options)
        name = program.__name__
        print(f"{name:<10} {plain:>9.2f} {ours:>14.2f} {theirs:>12.2f} {theirs / ours:>6.1f}")


if __name__ == "__main__":
    main()
