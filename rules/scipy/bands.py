"""`scipy.linalg`: the spectra of Hermitian matrices that are given by their diagonals."""

import functools
from typing import Any

import numpy as np
import scipy.linalg as la

from adcompiler import call_opaque, closure_convert, composition_rule, stop_gradient

from .solving import arguments_of


def _products(diagonals: Any, v: Any) -> tuple[Any, Any]:
    """`diagonals` are the main one and those below it."""
    y = diagonals[0].real.astype(diagonals[0].dtype)[:, None] * v
    for k in range(1, len(diagonals)):
        y[k:] += diagonals[k][:, None] * v[:-k]
        y[:-k] += np.conj(diagonals[k])[:, None] * v[k:]
    return y, v


def _spectrum(function: Any, with_vectors: Any, given: dict[str, Any], diagonals: Any) -> Any:
    # They need `scipy.sparse`, which a program that has no bands should not have to load.
    from .eigenpairs import Pencil, banded_matrix, eigenpairs, with_pairs

    converted, leaves = closure_convert(functools.partial(_products, diagonals))
    fixed, constants = stop_gradient((given, leaves))
    matrix = banded_matrix(stop_gradient(diagonals))
    y = call_opaque(function, **given)
    w, x = stop_gradient(y) if isinstance(y, tuple) else with_vectors(fixed)
    pencil = Pencil(converted, constants, (matrix, None), w, x, True)
    return with_pairs(y, pencil, *eigenpairs(pencil, leaves))


def _tridiagonal_pairs(given: dict[str, Any]) -> Any:
    given = given | {"eigvals_only": False, "lapack_driver": "auto"}
    return la.eigh_tridiagonal(**given)


def _banded_pairs(given: dict[str, Any]) -> Any:
    return la.eig_banded(**given | {"eigvals_only": False})


def _tridiagonal_rule(function: Any) -> None:
    @composition_rule(function, writes=True)
    def _(*args: Any, **kwargs: Any) -> Any:
        given = arguments_of(function, args, kwargs)
        diagonals = [np.asarray(given["d"]) * 1.0, np.asarray(given["e"]) * 1.0]
        return _spectrum(function, _tridiagonal_pairs, given, diagonals)


def _banded_rule(function: Any) -> None:
    @composition_rule(function, writes=True)
    def _(*args: Any, **kwargs: Any) -> Any:
        given = arguments_of(function, args, kwargs)
        band = np.asarray(given["a_band"]) * 1.0
        count, n = min(band.shape), band.shape[1]
        if given["lower"]:
            diagonals = [band[k, : n - k] for k in range(count)]
        else:
            diagonals = [np.conj(band[-1 - k, k:]) for k in range(count)]
        return _spectrum(function, _banded_pairs, given, diagonals)


for _function in (la.eigh_tridiagonal, la.eigvalsh_tridiagonal):
    _tridiagonal_rule(_function)
for _function in (la.eig_banded, la.eigvals_banded):
    _banded_rule(_function)
