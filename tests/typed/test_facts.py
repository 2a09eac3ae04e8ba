"""What the analyses conclude of small typed functions, by the names of their variables."""

import numpy as np
import pytest
import scipy.linalg

from adcompiler.driver.entry import specialise
from adcompiler.ops.effects import is_pure
from adcompiler.typed.facts import analyse
from adcompiler.typed.specialise.outside import World


def facts_of(function):
    """The names of the active values, and the storage of each named array."""
    x, c = np.ones(4), np.ones(4)
    typed = specialise((function, (x, c), {}), World(lambda value: value is x))
    facts = analyse(typed.function, typed.active)
    storage = {value.name: memory for value, memory in facts.storage.items()}
    return {value.name for value in facts.active}, storage


def test_views_and_choices_share_storage_and_copies_do_not():
    def f(x, c):
        view, copy, picked = x.reshape(2, 2).T[0], x.copy(), x[[0, 1]]
        chosen = c if x[0] > 0 else copy
        chosen[0] = 1.0
        return view @ picked

    _, storage = facts_of(f)
    assert storage["view"] is storage["x"] is not storage["picked"]
    assert storage["c"] is storage["copy"] is storage["chosen"]
    assert [name for name in ("x", "c", "picked") if storage[name].writes] == ["c"]


def test_a_write_makes_every_alias_active():
    def f(x, c):
        earlier, apart, mask = c[1:], np.ones(4), x > 0
        c[1] = x[0]
        total, constant = np.sum(earlier), np.sum(apart * mask)
        return total + constant

    active, _ = facts_of(f)
    assert {"c", "earlier", "total"} <= active
    assert active.isdisjoint({"apart", "mask", "constant"})


def test_only_results_that_may_share_memory_are_exposed():
    def f(x, c):
        state, part = x, c * 2
        for i in range(3):
            state, part = np.sin(state), c[i:]
        return state, part

    _, storage = facts_of(f)
    assert (storage["state"].exposed, storage["part"].exposed) == (False, True)


@pytest.mark.parametrize("function", [np.sin, np.sum, np.add.reduce, scipy.linalg.solve])
def test_functions_that_only_compute(function):
    assert is_pure(function)


@pytest.mark.parametrize(
    "function", [np.add.at, np.put, np.ndarray.sort, np.random.rand, np.shares_memory, print]
)
def test_functions_that_typed_code_must_not_repeat_or_run_on_copies(function):
    assert not is_pure(function)
