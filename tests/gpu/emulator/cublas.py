"""The cuBLAS routines that CuPy's array functions call. `vendor` explains the signatures."""

import numpy as np
import scipy

from . import cusolver
from .views import DTYPES, matrix, pointers, vector


def GetVersion(H, OUT):
    vector(OUT, "i")[0] = 120900


def GetPointerMode(H, OUT):
    vector(OUT, "i")[0] = 0


GetMathMode = GetPointerMode


def _operand(at, t, op, rows, columns, leading):
    if op == 0:
        return matrix(at, t, rows, columns, leading)
    stored = matrix(at, t, columns, rows, leading)
    return stored.T if op == 1 else stored.T.conj()


def gemm(t, H, opa, opb, m, n, k, ALPHA, A, lda, B, ldb, BETA, C, ldc):
    alpha, beta = (vector(at, np.promote_types(t, "f"))[0] for at in (ALPHA, BETA))
    c = matrix(C, t, m, n, ldc)
    product = alpha * _operand(A, t, opa, m, k, lda) @ _operand(B, t, opb, k, n, ldb)
    c[:] = product + beta * c if beta else product


def GemmEx(H, opa, opb, m, n, k, ALPHA, A, ta, lda, B, tb, ldb, BETA, C, tc, ldc):
    [code] = {ta, tb, tc}
    gemm(DTYPES[code], H, opa, opb, m, n, k, ALPHA, A, lda, B, ldb, BETA, C, ldc)


SgemmEx = GemmEx


def GemmStridedBatchedEx(
    H, opa, opb, m, n, k, ALPHA, A, ta, lda, SA, B, tb, ldb, SB, BETA, C, tc, ldc, SC, batch
):
    for i in range(batch):
        a, b, c = (at + i * s * DTYPES[tc].itemsize for at, s in [(A, SA), (B, SB), (C, SC)])
        GemmEx(H, opa, opb, m, n, k, ALPHA, a, ta, lda, b, tb, ldb, BETA, c, tc, ldc)


def gemmBatched(t, H, opa, opb, m, n, k, ALPHA, A, lda, B, ldb, BETA, C, ldc, batch):
    for a, b, c in zip(*(pointers(at, batch) for at in (A, B, C)), strict=True):
        gemm(t, H, opa, opb, m, n, k, ALPHA, a, lda, b, ldb, BETA, c, ldc)


def geam(t, H, opa, opb, m, n, ALPHA, A, lda, BETA, B, ldb, C, ldc):
    terms = [(vector(ALPHA, t)[0], A, opa, lda), (vector(BETA, t)[0], B, opb, ldb)]
    total = sum(scale * _operand(at, t, op, m, n, ld) for scale, at, op, ld in terms if scale)
    matrix(C, t, m, n, ldc)[:] = total


def trsm(t, H, right, upper, op, unit, m, n, ALPHA, A, lda, B, ldb):
    size = n if right else m
    a, b = matrix(A, t, size, size, lda), matrix(B, t, m, n, ldb)
    solve = scipy.linalg.get_blas_funcs("trsm", dtype=t)
    b[:] = solve(vector(ALPHA, t)[0], a, b, side=right, lower=not upper, trans_a=op, diag=unit)


def trsmBatched(t, H, right, upper, op, unit, m, n, ALPHA, A, lda, B, ldb, batch):
    for a, b in zip(pointers(A, batch), pointers(B, batch), strict=True):
        trsm(t, H, right, upper, op, unit, m, n, ALPHA, a, lda, b, ldb)


def getrfBatched(t, H, n, A, lda, PIVOTS, INFO, batch):
    for i, a in enumerate(pointers(A, batch)):
        cusolver.getrf(t, H, n, n, a, lda, 0, PIVOTS + 4 * n * i, INFO + 4 * i)


def getrsBatched(t, H, op, n, nrhs, A, lda, PIVOTS, B, ldb, INFO, batch):
    for i, (a, b) in enumerate(zip(pointers(A, batch), pointers(B, batch), strict=True)):
        cusolver.getrs(t, H, op, n, nrhs, a, lda, PIVOTS + 4 * n * i, b, ldb, INFO)


def getriBatched(t, H, n, A, lda, PIVOTS, C, ldc, INFO, batch):
    for c in pointers(C, batch):
        matrix(c, t, n, n, ldc)[:] = np.eye(n)
    getrsBatched(t, H, 0, n, n, A, lda, PIVOTS, C, ldc, INFO, batch)
    for i, a in enumerate(pointers(A, batch)):
        zeros = matrix(a, t, n, n, lda).diagonal() == 0
        vector(INFO, "i", batch)[i] = zeros.any() * (zeros.argmax() + 1)
