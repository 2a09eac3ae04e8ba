"""Python's own generators in typed code. A draw is a formula in one that takes no parameters."""

import math
import random
from random import Random
from typing import Any

from .helpers import drawn, made, require, typed_form


@typed_form(Random)
def _(x: Any = None) -> Any:
    return NotImplemented if x is None else made(Random, Random, x)


@typed_form(Random.seed)
def _(self: Any, a: Any = None) -> Any:
    return drawn(Random.seed, self, a) if isinstance(a, int) else NotImplemented


@typed_form(Random.uniform)
def _(self: Any, a: Any, b: Any) -> Any:
    return a + (b - a) * self.random()


@typed_form(Random.gauss)
def _(self: Any, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    return mu + drawn(Random.gauss, self) * sigma


@typed_form(Random.normalvariate)
def _(self: Any, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    return mu + drawn(Random.normalvariate, self) * sigma


@typed_form(Random.lognormvariate)
def _(self: Any, mu: Any, sigma: Any) -> Any:
    return math.exp(self.normalvariate(mu, sigma))


@typed_form(Random.expovariate)
def _(self: Any, lambd: Any) -> Any:
    return -math.log(1.0 - self.random()) / lambd


@typed_form(Random.choice)
def _(self: Any, seq: Any) -> Any:
    require(len(seq))
    return seq[drawn(Random.randrange, self, len(seq))]


def _constant_form(method: Any) -> None:
    @typed_form(method)
    def _(self: Any, *args: Any, **options: Any) -> Any:
        return drawn(method, self, *args, **options)


for _name in ["random", "randint", "randrange", "betavariate", "gammavariate", "vonmisesvariate"]:
    _constant_form(getattr(random.Random, _name))
