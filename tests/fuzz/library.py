"""The helpers and classes that fuzzed programs import."""

from typing import NamedTuple

import numpy as np


class Box:
    def __init__(self, v, s):
        self.v = v
        self.s = s

    def push(self, amount):
        self.v[0] += amount * self.s
        self.s = np.sin(self.s + amount)

    @property
    def energy(self):
        return self.v[1] * self.v[-1] + self.s


class Bead:
    def __init__(self, q, v, kind="a"):
        self.q, self.v, self.kind = q, v, kind

    def kick(self, amount):
        self.v[0] += 0.25 * amount
        self.q = 0.5 * self.q + self.v[1]


BONDS = {(i, j): 0.125 * (i - j) for i in range(9) for j in range(9) if (i + j) % 4}
LINKS = [[*range(i % 3)] for i in range(20)]


class Pair(NamedTuple):
    left: object
    right: object


def damp(v, rate=0.5):
    v *= rate
    return v


def shift(target, source):
    for j in range(1, len(target)):
        target[j] = 0.5 * source[j - 1] * np.cos(target[j])


def first_above(v, level):
    for item in v:
        if item > level:
            return item
    return level


def larger(p, q):
    if p[0] > q[0]:
        return p
    return q


def squares(v):
    for item in v:
        yield 0.2 * item * item


def power(base, count):
    return 1.0 if count == 0 else np.sin(base) * power(base, count - 1)
