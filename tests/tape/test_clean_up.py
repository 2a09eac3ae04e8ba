"""Objects end when they do in the plain call."""

import functools
import itertools
import weakref

import numpy as np
import pytest
from tape.verdicts import refused, right

import adcompiler as ad


def doubling(settings):
    settings["gain"] *= 2
    try:
        yield from range(10)
    finally:
        settings["gain"] /= 2


def scaled(program):
    """The program gets settings whose gain is differentiated, and gives a number."""

    def f(x):
        settings = {"gain": x[0]}
        return program(settings) * x[1] + settings["gain"] ** 2

    return right(f)


@scaled
def test_loop_that_breaks(settings):
    for _, step in enumerate(doubling(settings)):
        if step == 2:
            break
    return settings["gain"]


@scaled
def test_temporaries(settings):
    first = (next(doubling(settings)) + 1) * settings["gain"]
    found = any(step > 1 for step in doubling(settings))
    pairs = list(zip(doubling(settings), "ab", strict=False))
    return first + settings["gain"] * found * len(
        [*pairs, *itertools.islice(doubling(settings), 1)]
    )


@scaled
def test_variables(settings):
    steps = doubling(settings)
    next(steps)
    alias, gains = steps, []
    del steps
    gains.append(settings["gain"])
    alias = None
    gains.append(settings["gain"])
    held = [doubling(settings)]
    next(held[0])
    held.pop()
    return gains[0] * gains[1] ** 2 * settings["gain"] ** 3 * (alias is None)


@scaled
def test_loop_that_raises(settings):
    try:
        for step in doubling(settings):
            if step:
                raise KeyError
    except KeyError:
        return settings["gain"]


@scaled
def test_closure_over_a_generator(settings):
    def second():
        steps = doubling(settings)
        take = lambda: next(steps)  # noqa: E731
        return take() + take()

    return second() * settings["gain"]


@scaled
def test_checkpointed_loop(settings):
    total = 0.0
    for _ in ad.checkpointed(range(4)):
        for _ in doubling(settings):
            break
        total += settings["gain"]
    return total


@scaled
def test_variable_that_is_rebound_in_a_with_block(settings):
    steps = doubling(settings)
    next(steps)
    with np.errstate():
        steps = None
        return settings["gain"]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@refused("memory")
def test_refusal_in_an_abandoned_generator(x):
    def steps():
        try:
            yield 1
        finally:
            log.append(sum(x.data))

    log = [0.0]
    next(steps())
    return log[-1]


class Override:
    def __init__(self, settings, gain):
        self.settings, self.old = settings, settings["gain"]
        settings["gain"] = gain

    def __del__(self):
        self.settings["gain"] = self.old


@scaled
def test_finalisers(settings):
    Override(settings, 5.0)
    first = settings["gain"]
    _guard = Override(settings, 3 * first)
    return first * settings["gain"]


class Counted:
    alive = 0

    def __init__(self, value):
        self.value = value
        Counted.alive += 1

    def __del__(self):
        Counted.alive -= 1


@right
def test_finaliser_that_counts(x):
    last = None
    for value in x:
        last = Counted(value * value)
    return last.value * Counted.alive


class Halving:
    def __init__(self, holder):
        self.holder = holder

    def __del__(self):
        self.holder[0] /= 2


def test_finaliser_that_computes():
    def f(make, x):
        guard = Halving(holder := make(1))
        holder[0] = x
        del guard
        return holder[0]

    for make in np.ones, lambda n: [1.0] * n:
        with pytest.raises(ad.UnsupportedError, match="__del__"):
            ad.grad(functools.partial(f, make))(3.0)


def test_differentiated_object_with_a_finaliser():
    with pytest.raises(ad.UnsupportedError, match="__del__"):
        ad.grad(lambda counted: counted.value)(Counted(1.0))


class Listener:
    def __init__(self, weight):
        self.weight = weight


@right
def test_weak_references(x):
    first, second = Listener(x[0]), Listener(x[1])
    links = [weakref.ref(first), weakref.ref(second), weakref.ref(Listener(x[2]))]
    del second
    return sum(link().weight ** 2 for link in links if link() is not None)


@right
def test_weak_containers_and_callbacks(x):
    cache, log = weakref.WeakValueDictionary(), []
    cache["kept"] = kept = Listener(1.0)
    cache["gone"] = Listener(2.0)
    weakref.finalize(Listener(3.0), log.append, "done")
    return x[0] * len(cache) + x[1] * len(log) * kept.weight


@right
def test_callbacks_that_compute(x):
    state, listener = {"gain": 1.0}, Listener(1.0)
    weakref.finalize(listener, lambda: state.update(gain=state["gain"] * 2))
    _link = weakref.ref(listener, lambda _: state.update(gain=state["gain"] ** 2))
    state["gain"] = x[0]
    del listener
    return state["gain"]


@refused("weak reference")
def test_weak_reference_to_an_array(x):
    return x[0] * (weakref.ref(2 * x)() is None)


@refused("weak reference")
def test_weak_table_of_arrays(x):
    table = weakref.WeakValueDictionary()
    table["ones"] = ones = np.ones(4)
    total = x @ table["ones"]
    del ones
    return total * (1 + len(table))
