"""The rate at which SGD on a data set's own rows loses stability."""

import numpy as np

from highline.base import limits
from highline.base.arrays import Floats
from highline.problem.data import Data

TOLERANCE = 1e-6
# Lanczos's method takes about this many products, at this many seconds for each multiplication.
PRODUCTS, MULTIPLICATION_SECONDS = 20, 1e-10


def threshold_on_rows(data: Data, batch_size: int) -> float:
    """The γ from which the mean risk is unbounded, for batches that are drawn with replacement.

    With h = γ/d, a step changes S = E (X − X*)(X − X*)ᵀ by −h·(KS + SK) + h²·T(S), where
    T(S) = E[aaᵀS aaᵀ]/B + (1 − 1/B)·KSK. So 1/h may fall as far as the largest eigenvalue of T
    relative to KS + SK (Défossez and Bach, arXiv 1412.0156). Both are symmetric operators.
    """
    from scipy.sparse.linalg import LinearOperator, eigsh

    modes = data._fit
    values = modes.values[modes.values > 0]
    n, rank = len(data.features), len(values)
    work = f"the stability threshold of {n} rows with d = {data.dimension}"
    limits.require_time(PRODUCTS * MULTIPLICATION_SECONDS * 2 * n * rank**2, work)
    rows = data.features @ modes.basis[:, modes.values > 0]
    scale, products = np.add.outer(values, values) ** -0.5, np.outer(values, values)

    def image(vector: Floats) -> Floats:
        moments = scale * vector.reshape(rank, rank)
        squares = np.einsum("ij,ij->i", rows @ moments, rows)
        noise = rows.T @ (squares[:, None] * rows) / (n * batch_size)
        return np.ravel(scale * (noise + (1 - 1 / batch_size) * products * moments))

    if rank == 1:
        return data.dimension / float(image(np.ones(1))[0])
    operator = LinearOperator((rank**2, rank**2), image, dtype=float)
    start, kept = np.diag(np.sqrt(values)).ravel(), min(8, rank**2)
    (largest,), _ = eigsh(operator, 1, which="LA", v0=start, ncv=kept, tol=TOLERANCE)
    return data.dimension / float(largest)
