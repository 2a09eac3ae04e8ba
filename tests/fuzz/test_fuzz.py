"""A seeded sample of the fuzzer, and proof that it notices what it is there to notice."""

import collections
import operator
import random

import pytest
from fuzz.edges import generate_on_edge, judge_on_edge
from fuzz.exact import EXACT, judge_exactly
from fuzz.habits import with_habits, with_sharing
from fuzz.judge import in_small_pieces, judge, private_cache
from fuzz.matrices import judge_matrices
from fuzz.oracle import Mismatch
from fuzz.programs import SMOOTH, Program, generate
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from adcompiler.backends.llvm import arithmetic, elementary
from adcompiler.driver.watching import Watch
from adcompiler.loops import array_calls, orders
from adcompiler.loops.instructions import Freedom
from adcompiler.ops import effects
from adcompiler.runtime.buffer import Buffer
from adcompiler.tape.memory import Write
from adcompiler.tape.once import Effects, Outcomes
from adcompiler.typed.reverse.timeline import Layout


@st.composite
def programs(draw):
    return generate(lambda count: draw(st.integers(0, count - 1)))


def fuzz(backend, count, ways=1):
    tally = collections.Counter()

    @seed(1)
    @settings(
        max_examples=count, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    @given(programs())
    def agrees(program):
        try:
            tally.update(judge(program, backend, ways))
        except Mismatch as fault:
            fault.add_note(str(program))
            raise

    agrees()
    return tally


def test_numpy_back_end():
    tally = fuzz("numpy", 100)
    assert tally["differenced"] > 73
    assert min(tally["typed"], tally["typed loops"], tally["general"]) >= 6


@pytest.mark.parametrize(("backend", "count"), [("fused", 30), ("native", 20)])
def test_native_back_end(backend, count):
    tally = fuzz(backend, count)
    assert tally["differenced"] > count / 2
    assert tally["kernels"] > count / 8


@pytest.mark.parametrize(
    ("backend", "count"), [("numpy", 40), pytest.param("fused", 12, marks=pytest.mark.slow)]
)
def test_forward_mode_and_second_order(backend, count):
    assert fuzz(backend, count, ways=3)["twice"] > count / 2


def exact_programs(count):
    return (generate(random.Random(number).randrange, EXACT) for number in range(count))


def test_values_bit_for_bit():
    verdicts = [judge_exactly(program)["fused"] for program in exact_programs(50)]
    assert sum("kernels" in words for words in verdicts) > 18


def programs_on_edges(count):
    return (generate_on_edge(random.Random(number).randrange) for number in range(count))


def test_edges():
    verdicts = [judge_on_edge(program)["fused"] for program in programs_on_edges(20)]
    assert sum("unstable" not in words for words in verdicts) > 15


def test_a_hidden_slope_is_caught(monkeypatch):
    monkeypatch.setattr(Watch, "unusual", lambda self: {})
    with pytest.raises(Mismatch, match="gradient"):
        for program in programs_on_edges(20):
            judge_on_edge(program, ["numpy"])


def smooth_programs(count):
    return (generate(random.Random(number).randrange) for number in range(count))


def test_matrices_and_batches():
    verdicts = [judge_matrices(program).get("fused", []) for program in smooth_programs(8)]
    assert sum("vmap" in words for words in verdicts) > 4
    assert any("one kernel" in words for words in verdicts)
    assert sum("sums" in words or "lanes" in words for words in verdicts) > 1


def programs_with_habits(count):
    dialect = with_habits(SMOOTH)
    return (generate(random.Random(number).randrange, dialect) for number in range(count))


def test_habits():
    verdicts = [judge(program, "fused", 1) for program in programs_with_habits(25)]
    assert sum("kernels" in words for words in verdicts) > 5


def test_shared_objects_and_threads():
    programs = (generate(random.Random(n).randrange, with_sharing(EXACT)) for n in range(10))
    with in_small_pieces():
        verdicts = [judge_exactly(program)["fused"] for program in programs]
    assert sum("kernels" in words for words in verdicts) > 1


def forget_the_draws(patch):
    patch.setattr(Effects, "finish", lambda self: None)


def forget_what_was_shown(patch):
    patch.setattr(Outcomes, "take", lambda *_: None)


@pytest.mark.slow
@pytest.mark.parametrize("sabotage", [forget_the_draws, forget_what_was_shown])
def test_an_effect_that_is_lost_or_repeated_is_caught(sabotage):
    with private_cache(), pytest.MonkeyPatch.context() as patch, pytest.raises(Mismatch):
        sabotage(patch)
        for program in programs_with_habits(300):
            judge(program, "numpy", 0)


def contract_and_reorder(patch):
    patch.setitem(arithmetic._FLAGS, Freedom.EXACT, "contract reassoc")


def forget_tags(patch):
    patch.setattr(array_calls.alternatives, "tagged_in", lambda op, lowered: {})


def forget_orders(patch):
    patch.setattr(orders, "result_orders", lambda *_: orders.ROWS)


@pytest.mark.slow
@pytest.mark.parametrize("sabotage", [contract_and_reorder, forget_tags, forget_orders])
def test_unfaithful_machine_code_is_caught(sabotage):
    with private_cache(), pytest.MonkeyPatch.context() as patch, pytest.raises(Mismatch):
        sabotage(patch)
        for program in exact_programs(80):
            judge_exactly(program, ["fused"])


def sine_of_a_constant_sum(scale):
    body = (
        "t = 0.0",
        "for i in range(n):",
        f"    b = K * {scale} + i",
        "    t = np.sin(t + b @ b)",
        "    w[:] = np.sin(K + t)",
        "return t * s, ()",
    )
    return Program(body, m=10, seed=0)


def test_a_program_that_magnifies_the_rounding_of_constants_is_not_compared():
    assert judge(sine_of_a_constant_sum(1e5), "fused", 0)[-1] == "unstable"


def test_one_that_does_not_is_still_held_to_its_value(monkeypatch):
    monkeypatch.setitem(elementary._FUNCTIONS, "sin", elementary.cos)
    with private_cache(), pytest.raises(Mismatch):
        judge(sine_of_a_constant_sum(1.0), "fused", 0)


def forget_undoing(patch):
    # Generated code names these methods, so they must stay the same objects.
    patch.setattr(Buffer.undo, "__code__", (lambda self: None).__code__)
    patch.setattr(Buffer.unwrite, "__code__", (lambda self, index: self.take(index)).__code__)


def forget_undoing_on_the_tape(patch):
    patch.setattr(Write, "undo", lambda self: None)


def forget_that_loops_overwrite(patch):
    patch.setattr(Layout, "may_overwrite", lambda self, storage, write, read: write >= read)


def forget_that_slices_alias(patch):
    viewed = effects.viewed
    patch.setattr(
        effects, "viewed", lambda op: None if op.function is operator.getitem else viewed(op)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "sabotage",
    [
        forget_undoing,
        forget_undoing_on_the_tape,
        forget_that_loops_overwrite,
        forget_that_slices_alias,
    ],
)
def test_a_broken_mechanism_is_caught_by_a_wrong_gradient(sabotage):
    def is_wrong(program):
        with private_cache(), pytest.MonkeyPatch.context() as patch:
            sabotage(patch)
            try:
                judge(program, "numpy", 1)
            except Mismatch as fault:
                return fault.kind == "gradient"
        return False

    caught = next(filter(is_wrong, smooth_programs(400)), None)
    assert caught is not None
    judge(caught, "numpy")
