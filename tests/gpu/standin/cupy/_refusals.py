"""Arguments that NumPy's or SciPy's function takes, and CuPy's does not."""

import numpy as np

from cupy._array import ndarray

METHODS = ("linear", "lower", "higher", "midpoint", "nearest")


def _any_on_device(*values):
    return any(
        _any_on_device(*v) if isinstance(v, (list, tuple)) else isinstance(v, ndarray)
        for v in values
    )


def _quantile(q, method, **_):
    return method not in METHODS or np.ndim(q) > 1


def _unmatched_weights(a, weights, axis, **_):
    is_general = isinstance(weights, ndarray) and np.shape(a) != weights.shape
    return is_general and (weights.ndim != 1 or isinstance(axis, tuple))


def _batched(a, **_):
    return np.ndim(a) > 2


# Each is called with all of a function's arguments by name, and is true if they are refused.
REFUSED = {
    "average": _unmatched_weights,
    "column_stack": lambda tup: any(np.ndim(a) not in (1, 2) for a in tup),
    "diag": lambda v, k: not isinstance(v, ndarray) and _any_on_device(v),
    "einsum": lambda operands, kwargs: (
        kwargs.keys() - {"dtype", "optimize"} or any(isinstance(x, np.ndarray) for x in operands)
    ),
    "packbits": lambda axis, **_: axis is not None,
    "pad": lambda mode, pad_width, **_: mode == "median" or isinstance(pad_width, (dict, ndarray)),
    "percentile": _quantile,
    "piecewise": lambda funclist, **_: any(map(callable, funclist)),
    "poly": lambda seq_of_zeros: np.ndim(seq_of_zeros) == 2,  # unless it is Hermitian
    "put_along_axis": lambda indices, axis, **_: axis is None and indices.ndim != 1,
    "quantile": _quantile,
    "roots": lambda p: np.size(p) > 2,  # unless its companion matrix is Hermitian
    "unpackbits": lambda axis, **_: axis is not None,
    "linalg.block_diag": lambda arrs: any(map(_batched, arrs)),
    "linalg.cross": lambda x1, x2, axis: np.shape(x1) != np.shape(x2),
    "linalg.expm": _batched,
    "linalg.lu_factor": _batched,
    "linalg.solve": lambda a, b: np.ndim(b) > 1 and np.shape(a)[:-1] != np.shape(b)[:-1],
    "linalg.solve_triangular": lambda a, b, **_: _batched(a) and np.ndim(b) < np.ndim(a) - 1,
    # CuPy takes these, but its state is the last inputs and outputs, and not SciPy's delays.
    "signal.lfilter": lambda zi, **_: zi is not None,
    "signal.lfilter_zi": lambda b, a: True,
    "signal.sosfilt": lambda zi, **_: zi is not None,
}


def refuse(key, is_method, given):
    if given.get("subok"):
        raise TypeError("subok is not supported yet")
    if key in ("sort", "argsort") and given["kind"] not in (None, "stable"):
        raise ValueError("kind can only be None or 'stable'")
    if given.get("UPLO", "L") not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    if (
        given.get("writeable")
        or given.get("plan") is not None
        or _any_on_device(given.get("cval"))
        or (is_method and key in ("sort", "partition") and not given["a"].flags.c_contiguous)
        or (key.startswith("fft.") and given.get("type") in (1, 4))
        or (key.startswith("fft.") and "type" not in given and -1 in np.ravel(given.get("s")))
        or (key in REFUSED and REFUSED[key](**given))
    ):
        raise NotImplementedError(f"these arguments of {key} are not supported")
