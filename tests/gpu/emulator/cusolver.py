"""The cuSOLVER routines that CuPy's linalg calls. `vendor` explains the signatures.

As on a GPU, a singular or non-finite matrix raises nothing: at most, INFO tells of it.
"""

import numpy as np
import scipy

from .views import DTYPES, matrix, pointers, vector


def _lapack(name, t, INFO, *args, **options):
    *results, vector(INFO, "i")[0] = scipy.linalg.get_lapack_funcs(name, dtype=t)(*args, **options)
    return results


def _real(t):
    return np.finfo(t).dtype


def GetProperty(which, OUT):
    vector(OUT, "i")[0] = (11, 7, 5)[which]


def getrf(t, H, m, n, A, lda, WORK, PIVOTS, INFO):
    a = matrix(A, t, m, n, lda)
    a[:], pivots = _lapack("getrf", t, INFO, a)
    vector(PIVOTS, "i", min(m, n))[:] = pivots + 1


def getrs(t, H, op, n, nrhs, A, lda, PIVOTS, B, ldb, INFO):
    a, b = matrix(A, t, n, n, lda), matrix(B, t, n, nrhs, ldb)
    [b[:]] = _lapack("getrs", t, INFO, a, vector(PIVOTS, "i", n) - 1, b, trans=op)


def potrf(t, H, upper, n, A, lda, WORK, lwork, INFO):
    a = matrix(A, t, n, n, lda)
    [a[:]] = _lapack("potrf", t, INFO, a, lower=not upper, clean=False)


def potrfBatched(t, H, upper, n, A, lda, INFO, batch):
    for i, a in enumerate(pointers(A, batch)):
        potrf(t, H, upper, n, a, lda, 0, 0, INFO + 4 * i)


def potrs(t, H, upper, n, nrhs, A, lda, B, ldb, INFO):
    b = matrix(B, t, n, nrhs, ldb)
    [b[:]] = _lapack("potrs", t, INFO, matrix(A, t, n, n, lda), b, lower=not upper)


def potrsBatched(t, H, upper, n, nrhs, A, lda, B, ldb, INFO, batch):
    for a, b in zip(pointers(A, batch), pointers(B, batch), strict=True):
        potrs(t, H, upper, n, nrhs, a, lda, b, ldb, INFO)


def geqrf(t, H, m, n, A, lda, TAU, WORK, lwork, INFO):
    a = matrix(A, t, m, n, lda)
    a[:], vector(TAU, t, min(m, n))[:], _ = _lapack("geqrf", t, INFO, a)


def orgqr(t, H, m, n, k, A, lda, TAU, WORK, lwork, INFO):
    a = matrix(A, t, m, n, lda)
    a[:], _ = _lapack("orgqr", t, INFO, a, vector(TAU, t, k))


def gesvd(t, H, jobu, jobvt, m, n, A, lda, S, U, ldu, VT, ldvt, WORK, lwork, RWORK, INFO):
    a, jobu, jobvt = matrix(A, t, m, n, lda), chr(jobu & 255), chr(jobvt & 255)
    u, vector(S, _real(t), min(m, n))[:], vt = _lapack("gesvd", t, INFO, a)
    if jobu != "N":
        columns = m if jobu == "A" else n
        (a if jobu == "O" else matrix(U, t, m, columns, ldu))[:] = u[:, :columns]
    if jobvt != "N":
        (a[:n] if jobvt == "O" else matrix(VT, t, n, n, ldvt))[:] = vt


def gesvdjBatched(t, H, job, m, n, A, lda, S, U, ldu, V, ldv, WORK, lwork, INFO, P, batch):
    singular = vector(S, _real(t), batch * min(m, n)).reshape(batch, -1)
    for i in range(batch):
        a = matrix(A + i * n * lda * t.itemsize, t, m, n, lda)
        u, singular[i], vt = _lapack("gesvd", t, INFO + 4 * i, a)
        matrix(U + i * m * ldu * t.itemsize, t, m, m, ldu)[:] = u
        matrix(V + i * n * ldv * t.itemsize, t, n, n, ldv)[:] = vt.T.conj()


def syevj(t, H, job, upper, n, A, lda, W, WORK, lwork, INFO):
    a, name = matrix(A, t, n, n, lda), "heevd" if t.kind == "c" else "syevd"
    vector(W, _real(t), n)[:], a[:] = _lapack(name, t, INFO, a, lower=not upper)


def syevjBatched(t, H, job, upper, n, A, lda, W, WORK, lwork, INFO, P, batch):
    for i in range(batch):
        a, w = A + i * n * lda * t.itemsize, W + i * n * _real(t).itemsize
        syevj(t, H, job, upper, n, a, lda, w, 0, 0, INFO + 4 * i)


def Xsyevd_bufferSize(H, P, job, upper, N, ta, A, LDA, tw, W, tc, ON_DEVICE, ON_HOST):
    vector(ON_DEVICE, "L")[0] = vector(ON_HOST, "L")[0] = 1


def Xsyevd(H, P, job, upper, N, ta, A, LDA, tw, W, tc, WORK, SIZE, HOST_WORK, HOST_SIZE, INFO):
    syevj(DTYPES[ta], H, job, upper, N, A, LDA, W, 0, 0, INFO)


def Xgeev_bufferSize(H, P, jl, jr, N, ta, A, LDA, tw, W, tl, L, LDL, tr, R, LDR, tc, DEVICE, HOST):
    vector(DEVICE, "L")[0] = vector(HOST, "L")[0] = 1


def Xgeev(H, P, jl, jr, N, ta, A, LDA, tw, W, tl, L, LDL, tr, R, LDR, tc, D, DS, B, BS, INFO):
    t = DTYPES[ta]
    *w, _, matrix(R, t, N, N, LDR)[:] = _lapack("geev", t, INFO, matrix(A, t, N, N, LDA))
    vector(W, DTYPES[tw], N)[:] = w[0] if t.kind == "c" else w[0] + 1j * w[1]


# Where a query for the size of the workspace has its result, if not in WORK's place.
QUERIES = {geqrf: 5, gesvd: 3}
