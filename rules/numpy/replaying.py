"""NumPy's two kinds of generator, as one for a rule that draws the same bits twice."""

from typing import Any

from numpy.random import Generator, RandomState


def both(name: str) -> tuple[Any, Any]:
    return getattr(Generator, name), getattr(RandomState, name)


def state_of(rng: Generator | RandomState) -> Any:
    return rng.get_state(legacy=False) if isinstance(rng, RandomState) else rng.bit_generator.state


def set_state(rng: Generator | RandomState, state: Any) -> None:
    if isinstance(rng, RandomState):
        rng.set_state(state)
    else:
        rng.bit_generator.state = state
