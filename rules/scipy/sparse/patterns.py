"""On which elements a sparse matrix's products and sums depend, for sparse Jacobians."""

from typing import Any

import numpy as np

from ...helpers import pattern_rule
from ...patterns import as_sets
from .entries import coordinates, matrix_of, summed
from .products import times


@pattern_rule(times)
def _(sets: Any, _: Any, pattern: Any, data: Any, x: Any, transposed: bool) -> Any:
    matrix, x = matrix_of(pattern, data), as_sets(x)
    *ends, places = coordinates(matrix)
    (rows, columns), width = ends[:: -1 if transposed else 1], int(np.prod(x.shape[1:]))
    count = matrix.shape[transposed]
    positions = np.arange(count * width).reshape(count, width)[rows]
    sides = np.broadcast_arrays(
        x.reshape(len(x), width)[columns], as_sets(data).reshape(-1, 1)[places]
    )
    return sets.linked(count * width, positions, np.stack(sides)).reshape(count, *x.shape[1:])


@pattern_rule(summed)
def _(sets: Any, _: Any, places: Any, values: Any, size: int) -> Any:
    return sets.linked(size, places, as_sets(values))
