import contextlib
import math
import sys

import numpy as np
import pytest
from tape.verdicts import gives, modes, refused, right

import adcompiler as ad


def returns_in_finally(v):
    try:
        if v > 1:
            raise ValueError
        return v * 2
    finally:
        if v > 0.8:
            return v**3  # noqa: B012


@right
def test_return_in_finally(x):
    return sum(returns_in_finally(v) * k for k, v in enumerate(x, 1))


@right
def test_break_and_continue_in_finally(x):
    total = 1.0
    for v in x:
        try:
            total *= v
            if v < 0.7:
                return total
            if v > 1.5:
                raise KeyError
        except IndexError:
            total = 0.0
        finally:
            if v < 0.7 or v > 1.5:
                continue  # noqa: B012
            if v > 1:
                break  # noqa: B012
        total += math.sin(total)
    return total**2


@right
def test_finally_that_may_jump_lets_an_error_through(x):
    try:
        try:
            raise KeyError(x[0] ** 2)
        finally:
            if x[0] > 5:
                return 0.0  # noqa: B012
    except KeyError as error:
        return error.args[0]


@right
def test_error_in_finally_cancels_a_return(x):
    try:
        try:
            return x[0]
        finally:
            raise ValueError
    except ValueError:
        y = x[1]
    return y * x[2]


class FailsOnExit:
    def __enter__(self):
        return self

    def __exit__(self, *error):
        raise KeyError


@right
def test_error_in_exit_cancels_a_break(x):
    total = 0.0
    for v in x:
        with contextlib.suppress(KeyError), FailsOnExit():
            total += v
            break
        total *= v
    return total


@contextlib.contextmanager
def scaled(settings, factor):
    before = settings["scale"]
    settings["scale"] *= factor
    try:
        yield settings["scale"] ** 2
    except ZeroDivisionError:
        settings["failed"] = settings["scale"] * 3
    finally:
        settings["scale"] = before + settings["scale"] / 2


@right
def test_context_managers(x):
    settings = {"scale": 2.0}
    with scaled(settings, 1.5):
        settings["scale"] *= x[0]
    with contextlib.ExitStack() as stack:
        square = stack.enter_context(scaled(settings, x[1]))
        stack.callback(lambda v: settings.update(late=v * x[3]), square)
        given = stack.enter_context(contextlib.nullcontext(x[2]))
        float(given) / 0
    return square * given + settings["scale"] + settings["failed"] * settings["late"]


def averager(rate):
    level = 0.0
    try:
        while True:
            level += rate * ((yield level) - level)
    except KeyError:
        return level**2


def delegates(rate):
    yield (yield from averager(rate))


@right
def test_send_and_throw(x):
    running = delegates(x[0])
    next(running)
    levels = [running.send(v) for v in x[1:]]
    last = running.throw(KeyError())
    running.close()
    return levels[1] * last


def chain_of(n, t):
    return t if n == 0 else math.sin(chain_of(n - 1, t)) + 0.01 * t


class Link:
    def __init__(self, rest):
        self.rest = rest

    def __call__(self, t):
        return t if self.rest is None else self.rest(t) * 0.999 + 0.01 * t


@right
def test_deep_recursion(x):
    link = None
    for _ in range(250):
        link = Link(link)
    return chain_of(800, x[0]) * link(x[1])


def test_runaway_recursion_is_an_error_and_the_limit_is_restored():
    limit = sys.getrecursionlimit()
    with pytest.raises(RecursionError):
        ad.pullback(chain_of, -1, 0.5)
    assert sys.getrecursionlimit() == limit


@refused("as_integer_ratio")
def test_handlers_do_not_swallow_a_refusal(x):
    with contextlib.suppress(Exception):
        try:
            with FailsOnExit():
                x[0].as_integer_ratio()
        except KeyError:
            pass
    return x[0]


@right
def test_locals(x):
    a, b = x[0] * x[1], x[2]

    def product(a, b, **others):
        return a * b

    return product(**locals()) + len("{b:.0f}".format(**vars()))


@gives(0.6, 1.7, 0.9, 1.3)
def test_ignored_values_are_constant(x):
    first = x[0]
    with ad.ignore_derivatives():
        same, tail, items = first, x[2:], [x[1] * 1]
    return same * x[0] + items[0] * x[1] + tail @ x[2:]


@gives(0.6, 1.7, 0.9, 1.3)
def test_ignored_copies_are_constant(x):
    import copy

    a, b, c, d = x
    model, log = {"a": a, "rest": [b]}, []
    with ad.ignore_derivatives():
        target, pair = copy.deepcopy(model), (c, [x])
        log.append(c)
    return target["a"] * a + target["rest"][0] * b + (log[0] + pair[0]) * c / 2 + pair[1][0][3] * d


@gives(0.6, 1.7, 0.9, 1.3)
def test_rows_taken_in_an_ignored_block_are_constant(x):
    with ad.ignore_derivatives():
        rows = [row for row in x.reshape(2, 2)]
    return np.concatenate(rows) @ x


def constant_norm(v):
    with ad.ignore_derivatives():
        return np.frombuffer(v.tobytes()).max()


@gives(1.7, 1.7, 1.7, 1.7)
def test_ignored_block_may_call_anything_and_return(x):
    return constant_norm(x) * np.sum(x)


@gives(1, 0, 0, 1)
def test_ignored_writes_cut_the_gradient(x):
    a = x.copy()
    with ad.ignore_derivatives():
        a[1] = a[1]
        np.clip(a[2:3], 0, 5, out=a[2:3])
    return np.sum(a)


@gives(3.0, 0, 0, 0)
def test_ignored_view_shares_memory(x):
    a = x.copy()
    with ad.ignore_derivatives():
        view = a[:2]
    a[1] = 3.0
    total = view[1] * x[0]
    view[1] = 0.0
    return total + a[1]


@gives(1.2, 3.4, 1.8, 2.6)
def test_ignored_block_ends_at_an_exception(x):
    with contextlib.suppress(KeyError), ad.ignore_derivatives(), ad.ignore_derivatives():
        raise KeyError
    return x @ x


@refused("yield")
def test_yield_in_an_ignored_block(x):
    def values():
        with ad.ignore_derivatives():
            yield 1.0

    return sum(v * x[0] for v in values())


@refused("with")
def test_ignored_block_entered_indirectly(x):
    with contextlib.ExitStack() as stack:
        stack.enter_context(ad.ignore_derivatives())
    return x[0]


def same_on_both_sides(v, w):
    if v > 1:
        w = v
        v = 0.0
    else:
        w = v
    if w > 1.5:
        return w
    return w


@right
def test_branches_that_assign_the_same_value(x):
    return same_on_both_sides(x[0], x[2]) * same_on_both_sides(x[1], x[3])


def nothing():
    return
    yield


@right
def test_generator_whose_yield_is_never_reached(x):
    return sum(nothing(), x[0] ** 2)


@refused("variables")
def test_eval_in_the_scope_of_the_function(x):
    return eval("x[0]", None)


@pytest.mark.filterwarnings("error")
@right
def test_identity_of_a_literal(x):
    scale = 2.5
    return x[0] if scale is None else x[1] * scale


def unbound_in_a_comprehension(x):
    total = sum([v * late for v in x])  # noqa: F821
    late = 1.0
    return total * late


def unbound_in_a_closure(x):
    def scaled():
        return x[0] * late

    total = scaled()
    late = 1.0
    return total


def unbound_local(x):
    if x[0] < 0:
        late = 1.0
    return x[0] * late


@pytest.mark.parametrize("f", [unbound_in_a_comprehension, unbound_in_a_closure, unbound_local])
def test_unbound_variable_raises_as_in_the_plain_call(f):
    with pytest.raises(NameError) as plain:
        f(np.ones(2))
    for differentiated in modes(f):
        with pytest.raises(NameError) as caught:
            differentiated(np.ones(2))
        assert (caught.type, str(caught.value)) == (plain.type, str(plain.value))
