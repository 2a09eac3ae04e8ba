"""Random elementwise programs with broadcasting, views, writes, branches and loops."""

import random

import numpy as np

UNARY = [
    "np.sin({})", "np.tanh({})", "np.exp(-({}) ** 2)", "np.sqrt(1 + ({}) ** 2)", "-({})",
    "abs({})", "np.arctan({})", "np.log1p(np.square({}))", "np.maximum({}, 0.25)", "0.5 * ({})",
    "({}) * s", "({}) / (2 + n)", "np.sqrt(np.maximum({}, 0))",
]  # fmt: skip
BINARY = [
    "({}) + ({})", "({}) - ({})", "({}) * ({})", "({}) / (2 + np.cos({}))", "np.minimum({}, {})",
    "np.hypot({}, {})", "np.logaddexp({}, {})", "np.where(mask, {}, {})", "({0}) * ({1} > 0.1)",
    "np.where(({0}) < ({1}), {0}, 0.5)", "({}) * np.mean({})", "({}) - np.max({})",
    "({}) + np.sum(a * ({}), axis=1, keepdims=True)",
]  # fmt: skip
# Each broadcasts to the square that `u` and `v` fill.
LEAVES = [
    "a", "b", "c", "p", "q", "u", "v", "u.T", "a[::-1]", "u[0]", "v[:, 1:2]", "u[1, 2]", "c[0]",
    "b[:1]", "view", "counts", "np.broadcast_to(c, a.shape)", "p", "q",
]  # fmt: skip
STATEMENTS = [
    "p = a * 0.5 + {}", "q = b * ({}) + u", "u += {}", "v -= {}", "u *= np.tanh({})", "v[...] = {}",
    "u[1:] += (a + ({}))[:-1]", "v[:, 0] = (a * ({}))[1]", "view += {}", "u[:-1] += u[1:]",
    "total = total + np.sum({})", "total = total + np.sum(np.sin({}) * v)", "v += p",
    "u[0] += q[1]",
]  # fmt: skip
TEMPLATE = """
def program_{seed}(a, b, c, s, n, mask, counts):
    u, v = a * 1.0, np.sin(a + b)
    p, q, view, total = a + c, a * b, v[::-1], np.sum(c)
{body}
    return total + np.sum(p * q) + np.mean(u * np.cos(v))
"""


def source(seed):
    rng = random.Random(seed)

    def expression(depth):
        if not depth or rng.random() < 0.15:
            return rng.choice(LEAVES)
        return rng.choice(rng.choice([UNARY, BINARY])).format(
            f"({expression(depth - 1)})", f"({expression(depth - 1)})"
        )

    def block(depth, count):
        for _ in range(count):
            if depth < 3 and rng.random() < 0.25:
                header = rng.choice(["for _ in range(n):", "if s > 0.5:", "if s < 0.9:"])
                yield "    " * depth + header
                yield from block(depth + 1, rng.randint(1, 2))
            else:
                yield "    " * depth + rng.choice(STATEMENTS).format(expression(rng.randint(1, 3)))

    return TEMPLATE.format(seed=seed, body="\n".join(block(1, rng.randint(2, 5))))


def arguments(seed, turn):
    """The turns of a seed have the same types, and differ in which lengths are one."""
    rng, dtypes = np.random.default_rng([seed, turn]), ["f8", "f8", "f8"]
    if seed % 4 == 3:
        dtypes[1 + seed // 4 % 2] = "f4"
    shapes = [(3, 3), [(3, 3), (3, 1), (1, 3), (1, 1)][turn % 4], [(3,), (1,)][turn % 3 == 2]]
    arrays = [rng.normal(size=shape).astype(d) for shape, d in zip(shapes, dtypes, strict=True)]
    return *arrays, rng.random(), 2, rng.random((3, 3)) < 0.5, rng.integers(-2, 3, 3)
