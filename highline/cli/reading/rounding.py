"""Setting to 0 the negative eigenvalues that are only the rounding of a file's numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from highline.base import checks, limits
from highline.base.arrays import EPSILON, Floats
from highline.problem.finite import EIGH_COST, eigenpairs
from highline.problem.spectra.eigenvalues import negative_tolerance

# However few digits are written, no more than this share of the largest eigenvalue is rounding.
# Rounding a list cannot itself change a sign, so a list is allowed less.
MOST_IN_A_MATRIX, MOST_IN_A_LIST = 1e-2, 1e-4


def without_rounding(spectrum: Any, note: Callable[[str], None]) -> Any:
    """Make `spectrum` positive semidefinite if it is so up to rounding, or else leave it."""
    given, d = np.asarray(spectrum, dtype=float), len(spectrum)
    values, basis = given if given.ndim == 1 else given.diagonal(), None
    if np.count_nonzero(given) > np.count_nonzero(values):
        limits.require_time(EIGH_COST * d**3, f"diagonalising a covariance with d = {d}")
        try:
            np.linalg.cholesky(given)  # This is much quicker than eigh.
            return spectrum
        except np.linalg.LinAlgError:
            values, basis = eigenpairs((given + given.T) / 2)
    least, largest = values.min(), values.max()
    if least >= 0 or largest <= 0:
        return spectrum

    if -least > largest * negative_tolerance(d, checks.precision_of(spectrum)):
        relative, absolute = _written_precision(given)
        # Entries that are each off by e move an eigenvalue by at most d·e.
        error = max(d * absolute, largest * negative_tolerance(d, relative))
        most = MOST_IN_A_LIST if basis is None else MOST_IN_A_MATRIX
        if max(-least, np.abs(given - given.T).max()) > min(error, most * largest):
            return spectrum
        values = np.maximum(values, 0)
        spectrum = np.maximum(given, 0) if basis is None else (basis * values) @ basis.T
    note(f"took negative eigenvalues, down to {least:.2g}, as 0: they are the file's rounding")
    return spectrum


def _written_precision(values: Floats) -> tuple[float, float]:
    """The precision of the type that the numbers came from, and the error in their last digit."""
    sample = np.unique(np.abs(values))[::-1]
    sample = sample[:: 1 + len(sample) // 1000]
    if (sample == np.floor(sample)).all():
        return EPSILON, 0.0
    digits = max(len(np.format_float_scientific(x).partition("e")[0]) - 1 for x in sample)
    with np.errstate(over="ignore"):
        single = digits <= 9 or (sample.astype(np.float32) == sample).all()
    last_digit = 10.0 ** (np.floor(np.log10(sample[0])) + 1 - digits)
    return float(np.finfo(np.float32).eps) if single else EPSILON, last_digit / 2
