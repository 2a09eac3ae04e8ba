"""Rows for `scipy.sparse`."""

import numpy as np
import scipy.sparse as sparse
import scipy.sparse.linalg as sla
from adcompiler.rules.scipy.sparse import assembly, entries, linalg, products, stored, structure
from adcompiler.rules.scipy.sparse.entries import methods
from rows_linalg import both
from table import Row, given

DENSE = np.array([[4.0, 0, 1], [0, 3, 0], [2, -1, 5]])
SQUARE = sparse.csr_array(DENSE)
WIDE = sparse.csr_array(DENSE[:2] * (1 + 2j))
FACTORS = sla.splu(sparse.csc_array(DENSE + 1j * np.eye(3, k=1)))
ROW, COLUMN = np.array([2, 0, 1, 0, 2, 1, 2]), np.array([2, 0, 1, 2, 0, 1, 1])  # one is there twice
FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
ZEROS = given(np.zeros(7))


def triplets(values, kind=sparse.coo_array):
    return kind((values, (ROW, COLUMN)), shape=(3, 3))


def system(values):
    """A matrix that is far from singular, and has no zero on its pattern."""
    return triplets(0.3 * values, sparse.csr_array) + 4 * sparse.eye_array(3)


def other_formats(x):
    formats = (sparse.csc_array, sparse.coo_array, sparse.dia_array, sparse.csr_matrix)
    return np.stack([kind(DENSE) @ x + kind(DENSE).T.dot(x) for kind in formats])


def in_each_format(values):
    forms = [triplets(values).asformat(name) for name in FORMATS]
    return np.stack([(a.T.copy() * 2).tocoo().tocsc().toarray() + a.todense() for a in forms])


def totals(values):
    forms = [triplets(values).asformat(name) for name in ("coo", "csr", "dia", "bsr")]
    return np.stack([a.sum(0) * a.sum(axis=1) + a.sum() + a.diagonal() for a in forms])


def sums_and_products(u, v):
    a, b = triplets(u).tocsr(), triplets(v).T
    blocks = a.tobsr((1, 3)) - b.tobsr((1, 3))
    blocks.sum_duplicates()
    return (a + b - a @ b + a * b + blocks).toarray() + (a + DENSE) + (b + DENSE)


def selections(values):
    a = triplets(values, sparse.csr_array)
    return a[1:, [0, 2]].toarray() + a[1, 1] + a[[0, 2], [2, 1]]


def row_of_triplets(values):
    return triplets(values).tocsr().tocoo()[0, :2].toarray()


def from_diagonals(values):
    a = sparse.diags_array([values[:3], values[3:5]], offsets=[0, 1])
    return np.stack([a.asformat(name).toarray() for name in FORMATS])


def stacks(values):
    a = triplets(values)
    blocks = sparse.block_array([[a, None], [SQUARE, a.T]]) + sparse.bmat([[None, a], [a, None]])
    return (blocks @ sparse.vstack([a.tocsr(), SQUARE]) + sparse.hstack([a, a]).T).toarray()


def unsorted(values):
    a = sparse.csr_array((values[:5] * 1, [2, 0, 2, 1, 0], [0, 3, 3, 5]))
    blocks = sparse.bsr_array((values[:2].reshape(2, 1, 1) * 1, [2, 0], [0, 2, 2, 2]))
    for matrix in (a, blocks):
        matrix.sort_indices()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    return (a + blocks).toarray()


def assembled(values, kind):
    a = kind((3, 3))
    for i, j, value in zip(ROW, COLUMN, values, strict=True):
        a[i, j] += value
    a[np.ix_([0, 1], [1, 0])] = np.outer(values[:2], values[2:4])
    return (a * values[0]).tocsr().toarray()


def laplacian(k, shift):
    line = sparse.diags([-k[1:], 2 + k, -k[1:]], [-1, 0, 1])
    square = sparse.kron(line, sparse.identity(3)) + sparse.kron(sparse.eye(3), line, "csr")
    return (square + sparse.diags(shift * np.ones(9))) * np.arange(9.0)


def factored(values, b):
    factors = sla.splu(system(values).tocsc())
    return np.stack([factors.solve(b, trans) for trans in "NTH"])


def preconditioned(values, b):
    a = system(values)
    inverse = sla.LinearOperator((3, 3), sla.spilu(a.tocsc()).solve, dtype=a.dtype)
    return sla.gmres(a, b, rtol=1e-13, M=inverse)[0]


def iterated(values, b):
    a = system(values)
    operator = sla.LinearOperator((3, 3), lambda x: a @ x, dtype=float)
    normal = sla.cg(a.T @ a, b, rtol=1e-13)[0]
    return normal + sla.bicgstab(a.toarray(), b, rtol=1e-13)[0] + sla.gmres(operator, b)[0]


def double(call, *arguments, **options):
    return Row(call, *arguments, single=False, **options)


def named(*names):
    return [method for name in names for method in methods(name)]


ROWS = [
    # Sparse matrices
    both(lambda x: SQUARE @ x, (3,), covers=[sparse.csr_array.__matmul__]),
    both(lambda x: WIDE.dot(x), (3, 2)),
    Row(lambda x: stored.stored_product(x, "coo", ROW, COLUMN, ROW + 0.5, 4), (3,), single=False),
    Row(
        lambda y: stored.transposed_product(y, "coo", ROW, COLUMN, ROW + 0.5, 3), (4,), single=False
    ),
    both(lambda x: x @ WIDE, (2,), covers=[sparse.csr_array.__rmatmul__]),
    both(lambda x: x @ WIDE, (3, 2)),
    both(lambda x: sparse.csr_matrix(WIDE) * x, (3,), covers=[sparse.csr_matrix.__mul__]),
    both(lambda x: sparse.coo_array(DENSE[0]) @ x + x.T @ sparse.coo_array(DENSE[2]), (3, 2)),
    Row(other_formats, (3,)),
    both(lambda b: sla.spsolve(SQUARE, b), (3,)),
    both(lambda b: sla.spsolve(SQUARE.tocsc() * (1 + 2j), b, "NATURAL"), (3, 2)),
    both(
        lambda b: np.stack([FACTORS.solve(b, trans) for trans in "NTH"]),
        (3,),
        covers=[sla.SuperLU.solve],
    ),
    both(lambda x: WIDE.tocoo() @ x, (2, 3, 2), covers=[products.times], since="scipy 1.15"),
    both(lambda x: x * sparse.csr_matrix(WIDE), (2,), covers=[sparse.csr_matrix.__rmul__]),
    both(
        lambda v, x: x @ triplets(v) @ triplets(v).todia(), (7,), (2, 3), covers=named("__matmul__")
    ),
    both(lambda v, x: x @ triplets(v).tobsr(), (7,), (3,), covers=named("__rmatmul__")),
    double(in_each_format, (7,), covers=[*structure.CONVERSIONS, entries.summed]),
    double(in_each_format, ZEROS),
    double(totals, (7,), complex=True, covers=[*named("sum"), *structure.SELECTIONS]),
    both(sums_and_products, (7,), (7,), covers=named("_binopt", "_add_dense")),
    double(sums_and_products, ZEROS, (7,)),
    double(selections, (7,), complex=True, covers=named("_coo_to_compressed")),
    double(selections, ZEROS),
    double(row_of_triplets, (7,), complex=True, since="scipy 1.17"),
    double(row_of_triplets, ZEROS, since="scipy 1.17"),
    double(from_diagonals, ZEROS),
    double(stacks, (7,)),
    double(unsorted, (7,), covers=named("sort_indices", "sum_duplicates", "eliminate_zeros")),
    double(unsorted, ZEROS),
    double(lambda a: sparse.csc_array(a) @ DENSE, given(DENSE), covers=named("__init__")),
    double(
        lambda v: assembled(v, sparse.lil_array) + assembled(v, sparse.dok_matrix),
        given([0, 1, -1, 2, 0, 1, 3]),
        covers=named("_get_intXint", "_set_intXint", "_set_arrayXarray", "_mul_scalar"),
    ),
    double(laplacian, given([1, 0, 2]), given(0), covers=assembly.REFUSED),
    both(lambda v, b: sla.spsolve(system(v), b), (7,), (3,), covers=[linalg.solution]),
    double(lambda v, b: sla.spsolve(system(v).tocsc(), b), ZEROS, (3, 2)),
    double(factored, (7,), (3,)),
    double(lambda v, b: factored(v + 0j, b), (7,), (3, 2), complex=True),
    double(
        lambda v, b: preconditioned(v + 0 * b[0], b),
        (7,),
        (3,),
        complex=True,
        covers=[sla.spilu, sla.gmres],
    ),
    double(iterated, (7,), (3,)),
]
