"""One problem of finite dimension, held in the eigenbasis of K."""

import functools
import math

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from numpy.typing import ArrayLike

from highline.base import checks, limits
from highline.base.arrays import EPSILON, Array, Floats, Integers
from highline.numerics.secular import secular_root
from highline.problem.cells import Cells
from highline.problem.coordinates import like_coordinates
from highline.problem.modes import Atoms, Modes, Resolution, atoms_of
from highline.problem.spectra.base import Spectrum
from highline.problem.spectra.eigenvalues import (
    AtomicSpectrum,
    checked_eigenvalues,
    positive_edges,
)

# The squares of a vector's entries, times an eigenvalue, must stay within the range of floats.
SMALLEST_SCALE, LARGEST_SCALE = 1e-140, 1e100
# For `eigh` on one core, in seconds over d³.
EIGH_COST = 2e-10
# An eigenvalue is known if it is this many times the rounding of its matrix.
RESOLVED = 4.0
HALF = np.finfo(np.float16)


class Instance(Spectrum):
    """A spectrum that has a dimension, and its own X* and X₀. Its modes weigh all four measures."""

    dimension: int

    _continuous = False

    def _unfit_variance(self) -> float:
        """The variance of the part of the label that no X can fit, beyond the problem's noise."""
        return 0.0

    def _real_transform(self, z: float) -> float:
        """⟨λ/(λ − z)⟩, for z > 0 below or above all the positive eigenvalues."""
        raise NotImplementedError

    def _above_spectrum(self, total: float) -> float:
        """The least z above the eigenvalues at which Σ λ/(z − λ) is at most `total`."""
        raise NotImplementedError

    def _stability_threshold(self, batch_size: int) -> float:
        """With h = γ/d, the mean risk is bounded while Σ hλ/(2B − (B + 1)hλ) < 1.

        Every denominator must be positive too. In z = 2B/((B + 1)h), the sum is Σ λ/(z − λ) over
        B + 1.
        """
        z = self._above_spectrum(batch_size + 1)
        return 2 * batch_size / (batch_size + 1) * self.dimension / z


class FixedInstance(Instance, AtomicSpectrum):
    """An instance with one K for all runs, unlike random features."""

    def _finite(self) -> "Finite":
        """The instance as arrays, which may be built on each call and be as long as d."""
        raise NotImplementedError

    def _counted(self) -> tuple[Floats, Array]:
        """Eigenvalues and counts for sums over the spectrum, even with a pole just outside it."""
        raise NotImplementedError

    def _coordinate_modes(self, resolution: Resolution) -> Modes:
        """Modes whose nodes are each a set of like coordinates, with positive weights."""
        raise NotImplementedError

    @functools.cached_property
    def _trace(self) -> float:
        values, counts = self._counted()
        return float(counts @ values)

    def _mean(self) -> float:
        return self._trace / self.dimension

    def _real_transform(self, z: float) -> float:
        values, counts = self._counted()
        return float(counts @ (values / (values - z)) / self.dimension)

    def _above_spectrum(self, total: float) -> float:
        (values, counts), top = self._counted(), self._edges()[1]
        return top + secular_root(top - values, counts * values / total)


class Listed(FixedInstance):
    """An instance that lists its eigenvalues."""

    values: Floats
    multiplicities: Integers

    def __post_init__(self) -> None:
        self._set(**self._fields())

    def __repr__(self) -> str:
        low, high = self.values.min(), self.values.max()
        return f"<d = {self.dimension}, eigenvalues from {low:.4g} to {high:.4g}>"

    @functools.cached_property
    def _bounds(self) -> tuple[float, float]:
        return positive_edges(self.values)

    def _edges(self) -> tuple[float, float]:
        return self._bounds

    def _counted(self) -> tuple[Floats, Array]:
        return self.values, self.multiplicities

    def _positive_share(self) -> float:
        return float(self.multiplicities[self.values > 0].sum() / self.dimension)


class Finite(Listed):
    """Entry i is an eigenspace, or part of one, with two orthonormal directions in it.

    Along the first, X* is `star[i]` and X₀ − X* is `error[i]`. Along the second, X* is 0 and
    X₀ − X* is `aside[i]`. With a multiplicity of 1 there is no second, and `aside[i]` is 0.
    """

    star: Floats
    error: Floats
    aside: Floats
    diagonal: bool  # whether the eigenbasis is the basis that the user's coordinates are in

    @functools.cached_property
    def _distinct_count(self) -> int:
        return len(np.unique(self.values))

    def _finite(self) -> "Finite":
        return self

    def _masses(self) -> Floats:
        """The four measures of each entry."""
        eigen, error = self.multiplicities / self.dimension, self.error**2 + self.aside**2
        return np.array([eigen, error, self.error * self.star, self.star**2])

    def _make_atoms(self, delta: float) -> Atoms:
        return atoms_of(self.values, self._masses())

    @functools.cached_property
    def _like_coordinates(self) -> Modes:
        limits.require_memory(300.0 * len(self.values), f"{len(self.values)} eigenvalues")
        # The part `aside` is spread over an eigenspace's coordinates as a normal is.
        normals, shares = hermegauss(5) if self.aside.any() else (np.zeros(1), np.ones(1))
        error, star = self.error + np.outer(normals, self.aside), self.star
        eigen = self.multiplicities / self.dimension
        masses = np.array(np.broadcast_arrays(eigen, error**2, error * star, star**2))
        masses *= (shares / shares.sum())[:, None]
        values = np.tile(self.values, len(shares))
        return atoms_of(*like_coordinates(values, masses.reshape(4, -1))).exact

    def _coordinate_modes(self, resolution: Resolution) -> Modes:
        return self._like_coordinates


class Dense(Finite):
    """A K that is not diagonal, with its eigenvectors, which coordinate-wise rules need."""

    basis: Floats  # one column for each entry

    def _function(self, values: Floats) -> Floats:
        """The matrix that has K's eigenvectors, and these eigenvalues."""
        return (self.basis * values) @ self.basis.T

    def _diagonal(self) -> Floats:
        return np.asarray(np.einsum("ij,j,ij->i", self.basis, self.values, self.basis))

    def _rescaled(self, scales: Floats) -> Finite:
        """The same problem, in coordinates where X is multiplied by `scales`."""
        values, basis = eigenpairs(self._function(self.values) / np.outer(scales, scales))
        star, error = ((scales * (self.basis @ x)) @ basis for x in (self.star, self.error))
        values = np.maximum(values, 0.0)
        return Finite(self.dimension, values, self.multiplicities, star, error, self.aside, False)


def from_arrays(covariance: ArrayLike, x_star: ArrayLike, x0: ArrayLike | None) -> Finite:
    matrix = checks.array("covariance", covariance, ndim=(1, 2))
    d = len(matrix)
    if matrix.shape not in ((d,), (d, d)):
        raise ValueError(f"covariance must be square, or a diagonal, but has shape {matrix.shape}")
    star = checked_vector("x_star", x_star, d)
    error = -star if x0 is None else checked_vector("x0", x0, d) - star
    # Rounding in the type that the user gave decides what counts as symmetric, and as 0.
    precision = checks.precision_of(covariance)

    diagonal = matrix.ndim == 1 or np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal())
    ones, zeros = np.ones(d, np.int64), np.zeros(d)
    if diagonal:
        values = matrix if matrix.ndim == 1 else matrix.diagonal()
        values = checked_eigenvalues("covariance", values, precision)
        return Finite(d, values, ones, star, error, zeros, diagonal=True)

    limits.require_memory(4 * matrix.nbytes, f"a covariance of shape {matrix.shape}")
    asymmetry = np.abs(matrix - matrix.T).max()
    if asymmetry > max(1e-10, 16 * precision) * np.abs(matrix).max():
        raise ValueError(
            f"covariance must be symmetric, but differs from its transpose by {asymmetry:.3g}"
        )
    matrix = (matrix + matrix.T) / 2
    if precision >= float(HALF.eps):
        matrix = _from_half_precision(matrix, precision)
    values, basis = eigenpairs(matrix)
    values = checked_eigenvalues("covariance", values, precision)
    # A feature that is always 0 must get no gradient, or Adam would magnify its rounding.
    basis[np.ix_(matrix.diagonal() == 0, values > 0)] = 0.0
    return Dense(d, values, ones, star @ basis, error @ basis, zeros, False, basis)


def _from_half_precision(matrix: Floats, precision: float) -> Floats:
    """The matrix with an exact null space, if each eigenvalue is clearly 0 or clearly not.

    Ordinary runs reach directions as weak as this rounding, so they cannot be guessed. It is
    relative to each entry, so it is judged on the correlations.
    """
    scales = np.sqrt(np.abs(matrix.diagonal()))
    units = np.outer(scales, scales)
    weights = np.divide(1, units, out=np.zeros_like(units), where=units > 0)
    values, basis = _diagonalised(matrix * weights)
    subnormal = float(HALF.tiny) if precision == HALF.eps else 0.0
    errors = precision * np.maximum(np.abs(matrix), subnormal) * weights
    rounding = np.linalg.norm(errors, axis=1).max()
    null, known = np.abs(values) <= rounding, np.abs(values) > RESOLVED * rounding
    # Rounding scatters a null space evenly about 0, so weak directions show in its sum.
    if not (null | known).all() or values[null].sum() > 2 * precision * math.sqrt(null.sum()):
        raise ValueError(
            f"covariance is in half precision, whose rounding hides {np.sum(~known)} of its "
            f"{len(values)} eigenvalues, so the risk in their directions is unknown; compute it in "
            "float32 or float64, or give the rows to Problem.from_data"
        )
    return np.where(units > 0, (basis * (values * known)) @ basis.T * units, matrix)


def _diagonalised(matrix: Floats) -> tuple[Floats, Floats]:
    work = f"diagonalising a covariance with d = {len(matrix)}"
    limits.require_memory(4 * matrix.nbytes, work)
    limits.require_time(EIGH_COST * len(matrix) ** 3, work)
    return np.linalg.eigh(matrix)


def eigenpairs(matrix: Floats) -> tuple[Floats, Floats]:
    """Like `eigh`, with the positive eigenvalues that are only rounding set to 0."""
    values, basis = _diagonalised(matrix)
    rounding = 4 * math.sqrt(len(matrix)) * EPSILON * values[-1]
    # Rounding scatters a null space to both sides of 0. A crowd on one side is weak, but real.
    if np.sum((values > rounding) & (values <= -2 * values[0])) <= 2 * np.sum(values < 0) + 4:
        rounding = max(rounding, -2 * values[0])
    values[(values > 0) & (values <= rounding) & (values < values[-1])] = 0.0
    return values, basis


def checked_vector(name: str, vector: ArrayLike, d: int) -> Floats:
    result = checks.array(name, vector, bytes_each=72)
    if len(result) != d:
        raise ValueError(f"{name} must have {d} entries, one a dimension, but has {len(result)}")
    return checked_size(name, result)


def checked_size(name: str, vector: Floats) -> Floats:
    largest = np.abs(vector).max()
    if largest and not SMALLEST_SCALE <= largest <= LARGEST_SCALE:
        raise ValueError(
            f"the largest entry of {name} must be 0, or between {SMALLEST_SCALE:g} and "
            f"{LARGEST_SCALE:g} in size, but is {largest:g}; rescale the problem"
        )
    return vector


def from_cells(cells: Cells, scale: float, overlap: float, norm: float, seed: int) -> Finite:
    """X₀ = overlap·X* + norm·(a random unit vector), of which two numbers an eigenspace matter."""
    generator = np.random.default_rng(seed)
    along = generator.standard_normal(len(cells.counts))
    aside = np.sqrt(2 * generator.standard_gamma((cells.counts - 1) / 2))
    norm /= math.sqrt(along @ along + aside @ aside)
    star = scale * np.sqrt(cells.signal)
    error = (overlap - 1) * star + norm * along
    d = int(cells.counts.sum())
    return Finite(d, cells.values, cells.counts, star, error, norm * aside, diagonal=True)
