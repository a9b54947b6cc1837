"""LAPACK's decompositions, without the 10 µs of overhead that numpy adds to each call."""

from scipy.linalg.lapack import dgeqrf, dorgqr, dsyevd

from esker import Matrix, Vector
from esker_plugins.evolution.numerics.blas import run_on_one_thread


def qr(matrix: Matrix) -> tuple[Matrix, Matrix]:
    """Return Q, and a matrix whose upper triangle is R."""
    rank = min(matrix.shape)
    packed, reflectors, _, _ = run_on_one_thread(dgeqrf, matrix.size, matrix)
    return run_on_one_thread(dorgqr, matrix.size, packed[:, :rank], reflectors)[0], packed[:rank]


def eigh(matrix: Matrix) -> tuple[Vector, Matrix]:
    """Return the ascending eigenvalues of a symmetric matrix, and the eigenvectors as columns."""
    eigenvalues, eigenvectors, _ = run_on_one_thread(dsyevd, 4 * matrix.size, matrix)
    return eigenvalues, eigenvectors
