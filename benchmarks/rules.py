"""Time value_and_grad of single library calls, as a multiple of the plain call.

    python benchmarks/rules.py [NAME ...] [--backend NAME]

Each size is grown until the plain call takes about 10 ms. A loss weights the call's result, so that
its cotangent is a full array, and every float argument of the call is differentiated.
"""

from __future__ import annotations

import argparse
import runpy
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from measuring import seconds

import adcompiler as ad

TARGET_SECONDS = 0.01
RNG = np.random.default_rng(0)
Args = tuple[Any, ...]


def matmul(a: Any, b: Any, w: Any) -> Any:
    return np.vdot(w, a @ b)


def einsum(a: Any, b: Any, w: Any) -> Any:
    return np.vdot(w, np.einsum("bij,bjk->bik", a, b))


def solve(a: Any, b: Any, w: Any) -> Any:
    return w @ np.linalg.solve(a, b)


def cholesky(a: Any, w: Any) -> Any:
    return np.vdot(w, np.linalg.cholesky(a))


def eigh(a: Any, w: Any) -> Any:
    values, vectors = np.linalg.eigh(a)
    return w[0] @ values + np.vdot(w, vectors)


def svd(a: Any, w: Any) -> Any:
    u, s, vh = np.linalg.svd(a)
    return np.vdot(w, u) + w[0] @ s + np.vdot(w, vh)


def fft(x: Any, w: Any) -> Any:
    return np.vdot(w, np.fft.fft(x)).real


def convolve(x: Any, kernel: Any, w: Any) -> Any:
    return w @ np.convolve(x, kernel, "same")


def sort(x: Any, w: Any) -> Any:
    return w @ np.sort(x)


def cumsum(x: Any, w: Any) -> Any:
    return w @ np.cumsum(x)


def gather(x: Any, index: Any, w: Any) -> Any:
    return w @ x[index]


def normal(*shapes: Any) -> Args:
    return tuple(RNG.normal(size=shape) for shape in shapes)


def definite(n: int) -> Any:
    a = RNG.normal(size=(n, n))
    return a + a.T + n * np.eye(n)


def smooth_length(n: int) -> int:
    """The nearest power of two times 4, 5, 6 or 7, since other lengths make an FFT much slower."""
    unit = 1 << max(n.bit_length() - 3, 0)
    return round(n / unit) * unit


def complex_pair(n: int) -> Args:
    return tuple(x[0] + 1j * x[1] for x in normal(*[(2, smooth_length(n))] * 2))


# The loss, how many of its arguments are differentiated, its arguments at size n, and the power of
# n that its time grows with.
WORKLOADS: list[tuple[Callable[..., Any], int, Callable[[int], Args], int]] = [
    (matmul, 2, lambda n: normal(*[(n, n)] * 3), 3),
    (einsum, 2, lambda n: normal(*[(16, n, n)] * 3), 3),
    (solve, 2, lambda n: (definite(n), *normal(n, n)), 3),
    (cholesky, 1, lambda n: (definite(n), *normal((n, n))), 3),
    (eigh, 1, lambda n: (definite(n), *normal((n, n))), 3),
    (svd, 1, lambda n: normal((n, n), (n, n)), 3),
    (fft, 1, complex_pair, 1),
    (convolve, 2, lambda n: normal(max(n, 256), 256, max(n, 256)), 1),
    (sort, 1, lambda n: normal(n, n), 1),
    (cumsum, 1, lambda n: normal(n, n), 1),
    (gather, 1, lambda n: (*normal(n // 4), RNG.integers(n // 4, size=n), *normal(n)), 1),
]


def sized(function: Callable[..., Any], build: Callable[[int], Args], power: int) -> Args:
    n = 64
    for _ in range(12):
        args = build(n)
        shortfall = TARGET_SECONDS / min(seconds(function, *args) for _ in range(3))
        if 0.85 < shortfall < 1.15:
            break
        n = round(n * min(shortfall, 30) ** (1 / power))
    return args


def report(name: str, loss: Any, count: int, args: Args, backend: str | None) -> None:
    differentiated = ad.value_and_grad(loss, tuple(range(count)), backend=backend)
    differentiated(*args)
    # The two are timed in turn, so that drift touches both alike.
    rounds = [(seconds(loss, *args), seconds(differentiated, *args)) for _ in range(15)]
    plain, ours = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"{name:12}{args[0].shape!s:>18}{plain * 1e3:10.1f}{ours * 1e3:13.1f}{ours / plain:14.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="workloads; default: all")
    parser.add_argument("--backend")
    options = parser.parse_args()
    print(f"{'':12}{'shape':>18}{'plain ms':>10}{'gradient ms':>13}{'x plain call':>14}")
    for loss, count, build, power in WORKLOADS:
        if not options.names or loss.__name__ in options.names:
            report(loss.__name__, loss, count, sized(loss, build, power), options.backend)
    if not options.names or "spectrogram" in options.names:
        example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "spectrogram.py"))
        noisy, clean, hop = example["recordings"]()
        report("spectrogram", example["loss"], 1, (0.5 * noisy, noisy, clean, hop), options.backend)


if __name__ == "__main__":
    main()
