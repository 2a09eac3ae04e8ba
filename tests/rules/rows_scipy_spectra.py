"""Rows for functions of matrices, and for eigenproblems that are general, banded or sparse."""

import numpy as np
import scipy.linalg as la
import scipy.sparse as sparse
import scipy.sparse.linalg as sla
import scipy.stats as st
from adcompiler.rules.scipy import eigenpairs
from adcompiler.rules.scipy.sparse import eigensolvers
from rows_linalg import regular, spectral
from table import Row, given

LEVELS = np.array([1.0, 2.0, 3.5, 5.0, 8.0])
START = np.cos(np.arange(5.0))


def row(call, *arguments, **options):
    return Row(call, *arguments, single=False, **options)


def ranked(values):
    return values[np.argsort(values.real + 1e-3 * values.imag)]


def projectors(w, v):
    """Each vector's own, which holds no sign or phase."""
    order = np.argsort(w.real + 1e-3 * w.imag)
    return w[order], v[:, None, order] * v[None, :, order].conj()


def chain(c):
    hops = np.full(4, c[0] / 2)
    return sparse.diags_array([hops, LEVELS + c[1].real / 4, hops.conj()], offsets=[-1, 0, 1])


def triplets(c):
    u, s, vh = sla.svds(chain(c).toarray()[:, :4], 1, v0=START[:4])
    return (u * s**2) @ vh


def by_lobpcg(c):
    a, m = np.diag(LEVELS) + c[0] / 4, np.diag(2 + c[1] * START / 4)
    return sla.lobpcg(a, np.ones((5, 1)), m, tol=1e-9, maxiter=99)[0]


ROWS = [
    row(
        lambda p: st.multivariate_normal(p, p[0] * np.eye(2)).logpdf([[0.0, 1.0], [2.0, 0.5]]),
        given([1.5, -0.3]),
        twice=False,
        covers=[type(st.multivariate_normal()).logpdf],
    ),
    row(la.logm, regular(2, 2), complex=True),
    row(la.logm, given([[-1, 2], [0.5, 3]]), twice=False),
    row(lambda a: la.fractional_matrix_power(a, a[0, 1]), regular(2, 2), twice=False),
    row(lambda a: la.signm(a) + la.funm(a, np.sin), given([[-1, 2], [0.5, 3]]), twice=False),
    row(la.polar, spectral(3, 2), complex=True),
    row(lambda a: (*la.polar(a), *la.polar(a, "left")), given(np.eye(2, 3)), twice=False),
    row(lambda a: projectors(*la.eig(a)), (3, 3), twice=False),
    row(lambda a, b: projectors(*la.eig(a, b)), (2, 2), regular(2, 2), complex=True, twice=False),
    row(lambda a, b: ranked(la.eigvals(a, b)), (2, 2), regular(2, 2)),
    row(
        lambda d, e: projectors(*la.eigh_tridiagonal(d, e, select="i", select_range=(0, 1))),
        (3,),
        (2,),
        covers=[eigenpairs.eigenpairs, eigenpairs.unbordered],
    ),
    row(lambda a: la.eigvalsh_tridiagonal(a, a[1:]), (3,), twice=False),
    row(
        lambda a: (*projectors(*la.eig_banded(a)), la.eigvals_banded(a, lower=True)),
        (2, 3),
        complex=True,
        twice=False,
    ),
    row(lambda c: projectors(*sla.eigsh(chain(c), 2, v0=START)), (2,), complex=True, twice=False),
    row(
        lambda c: projectors(*sla.eigs(chain(c).tocsr() * (1 + START), 1, v0=START)),
        (2,),
        twice=False,
        covers=[eigensolvers.of_any_phase],
    ),
    row(triplets, (2,), twice=False, covers=[sla.svds]),
    row(by_lobpcg, (2,), twice=False),
    row(lambda a, b: sla.expm_multiply(a, b, 0.2, 0.4, 2), (2, 2), (2,), twice=False),
]
