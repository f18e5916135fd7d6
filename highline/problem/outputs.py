"""Problems with several outputs: the k columns of X, and the q columns of F that never move.

F holds the teacher X*, or the vectors of which a mixture's means are made.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from highline.base import checks, limits
from highline.base.arrays import Floats, Integers
from highline.models.cross_entropy import CrossEntropy
from highline.models.mixture import Mixture
from highline.models.outputs.base import Model, Overlaps, SeveralOutputs, Task
from highline.models.outputs.points import root
from highline.models.two_layer import TwoLayer
from highline.numerics.sampling import USUAL, Sampling
from highline.problem import finite
from highline.problem.cells import Cells
from highline.problem.modes import Atoms, atoms_of

# After the four measures of one output, the weights have a row for each entry of the Gram matrix
# of [X₀ | F], in the reading order of its upper triangle.
GRAM = 4


class Outputs(NamedTuple):
    """A problem's loss, with its sizes."""

    loss: SeveralOutputs
    mixture: Mixture | None
    noise_variance: float
    units: int  # k
    fixed: int  # q
    exchangeable: bool = False  # If so, one class's pair of outputs stands for all.

    @property
    def has_target(self) -> bool:
        """Whether F is an X* to measure a distance from. A network's units can be permuted."""
        return isinstance(self.loss, CrossEntropy) and not self.mixture

    @property
    def solved_sizes(self) -> tuple[int, int]:
        return (1, 1) if self.exchangeable else (self.units, self.fixed)

    @property
    def copies(self) -> int:
        """How many independent outputs each that is solved for stands for."""
        return self.units - 1 if self.exchangeable else 1

    def model(self, b22: Floats, sampling: Sampling = USUAL) -> Model:
        task = Task(b22, self.noise_variance, self.mixture, self.exchangeable, sampling)
        return self.loss._model(task)

    def curves(self, model: Model, at: Overlaps) -> dict[str, Floats]:
        """The fields of a result that come from the overlaps at each time."""
        k, found = model.units, {"covariance": at.covariance.copy()}
        found["overlaps"] = (at.means if self.mixture else at.covariance[:, :k, k:]).copy()
        if isinstance(self.loss, TwoLayer):
            found["second_layer"] = at.second_layer.copy()
        if model.has_accuracy:
            found["accuracy"] = model.accuracies(at)
        return found


class Start(NamedTuple):
    """On a law, F has the Gram matrix S₀ times the signal, and X₀ = F·Tᵀ + random columns."""

    overlap: Any  # T, or a number that stands for that multiple of the identity
    norm: float
    signal_gram: Any  # S₀, or `None` for the identity
    signal_scale: float

    def matrices(self, k: int, q: int) -> tuple[Floats, Floats]:
        """T, and S₀ times the scale squared."""
        overlap = self.overlap if np.ndim(self.overlap) else self.overlap * np.eye(k, q)
        gram = np.eye(q) if self.signal_gram is None else self.signal_gram
        return overlap[:k, :q], self.signal_scale**2 * gram[:q, :q]

    def is_exchangeable(self) -> bool:
        matrices = (x for x in (self.overlap, self.signal_gram) if np.ndim(x))
        return all(np.array_equal(x, x[0, 0] * np.eye(*x.shape)) for x in matrices)

    def require_sizes(self, k: int, q: int) -> None:
        for name, shape in ("overlap", (k, q)), ("signal_gram", (q, q)):
            if np.shape(given := getattr(self, name)) not in ((), shape):
                raise ValueError(
                    f"{name} must have the shape {shape}, for {k} outputs and {q} fixed vectors, "
                    f"but has the shape {np.shape(given)}"
                )

    def mixing(self, outputs: Outputs) -> Floats:
        """Each row of weights, in terms of a law's own measure and its signal's."""
        k, q = outputs.solved_sizes
        overlap, signal = self.matrices(k, q)
        both, own = np.vstack([overlap, np.eye(q)]), np.diag([self.norm**2] * k + [0.0] * q)
        return np.vstack([[1, 0], _measures(np.dstack([own, both @ signal @ both.T]), k)])


def _measures(gram: Floats, k: int) -> Floats:
    """The rows of weights but the first, for Gram matrices that lie along the last axis."""
    own, cross, signal = np.trace(gram[:k, :k]), np.trace(gram[:k, k:]), np.trace(gram[k:, k:])
    entries = gram[np.triu_indices(len(gram))]
    return np.vstack([own - 2 * cross + signal, cross - signal, signal, entries])


@functools.cache
def places_in_triangle(size: int) -> Integers:
    """For each entry of a symmetric matrix, its place in the rows of the upper triangle."""
    places, upper = np.zeros((size, size), int), np.triu_indices(size)
    places[upper] = places[upper[::-1]] = np.arange(len(upper[0]))
    return places


def checked_gram(name: str, value: object) -> Floats:
    matrix = checks.array(name, value, ndim=(2,))
    allowed = max(1e-10, 16 * checks.precision_of(value)) * np.abs(matrix).max()
    is_symmetric = matrix.shape == matrix.T.shape and np.abs(matrix - matrix.T).max() <= allowed
    if not (is_symmetric and np.linalg.eigvalsh(matrix)[0] >= -allowed):
        raise ValueError(f"{name} must be a symmetric, positive semidefinite matrix")
    return finite.checked_size(name, (matrix + matrix.T) / 2)


class FiniteOutputs(finite.Listed):
    """X₀ and F in the eigenbasis of K. In each eigenspace they span at most k + q directions."""

    columns: Floats  # X₀'s and then F's, as rows, over those directions of one space after another
    units: int
    diagonal: bool  # whether the eigenbasis is the basis that the user's coordinates are in
    exchangeable: bool = False
    # How X₀ was drawn, if it was:
    overlap: Floats | None = None
    init_norm: float = 0.0
    seed: int = 0

    def _make_atoms(self, delta: float) -> Atoms:
        places = _directions(self.multiplicities, len(self.columns))[1]
        p, copies = (2, self.units - 1) if self.exchangeable else (len(self.columns), 1)
        limits.require_memory(24.0 * p * p * len(places), f"the overlaps of {p} columns")
        blocks = self.columns.reshape(p, -1, len(places))
        gram = np.einsum("aij,bij->abj", blocks, blocks) / copies
        gram = np.add.reduceat(gram, np.flatnonzero(places == 0), axis=2)
        masses = _measures(gram, 1 if self.exchangeable else self.units)
        return atoms_of(self.values, np.vstack([self.multiplicities / self.dimension, masses]))

    def _drawn(self, number: int) -> "FiniteOutputs":
        """The same teacher, with this one of the starts that its seed gives. Its own is 0."""
        assert self.overlap is not None
        k, fixed = self.units, self.columns[self.units :]
        spaces, places = _directions(self.multiplicities, len(self.columns))
        generator = np.random.default_rng([self.seed, number])
        # Beyond F's directions, Bartlett's decomposition stands for all the rest of a space.
        rank = np.arange(k)[:, None] - (places - len(fixed))
        chis = np.sqrt(generator.chisquare(self.multiplicities[spaces] - places))
        random = np.where(rank > 0, generator.standard_normal(rank.shape), (rank == 0) * chis)
        random *= self.init_norm / np.linalg.norm(random, axis=1, keepdims=True)
        start = self.overlap @ fixed + (_centred(random) if self.exchangeable else random)
        return dataclasses.replace(self, columns=np.vstack([start, fixed]))

    def _in_full(self) -> Floats:
        """The columns in all d coordinates, spread over each eigenspace by a fixed rotation."""
        limits.require_memory(32.0 * len(self.columns) * self.dimension, f"a run on {self!r}")
        if self.multiplicities.max() == 1:
            return self.columns.copy()
        generator, p = np.random.default_rng(0), len(self.columns)
        parts = np.hsplit(self.columns, np.cumsum(np.minimum(self.multiplicities, p))[:-1])
        return np.hstack(
            [
                part @ np.linalg.qr(generator.standard_normal((count, part.shape[1])))[0].T
                for part, count in zip(parts, self.multiplicities, strict=True)
            ]
        )


def _directions(counts: Integers, most: int) -> tuple[Integers, Integers]:
    """For each direction that is kept, its eigenspace and its place within it."""
    kept = np.minimum(counts, most)
    limits.require_memory(48.0 * most * kept.sum(), f"{most} columns of {kept.sum()} entries")
    spaces = np.repeat(np.arange(len(kept)), kept)
    return spaces, np.arange(len(spaces)) - (np.cumsum(kept) - kept)[spaces]


def _centred(columns: Floats) -> Floats:
    """Softmax does not see what all the logits share, and SGD never changes it."""
    return np.asarray(columns - columns.mean(axis=0))


def from_cells(cells: Cells, outputs: Outputs, start: Start, seed: int) -> FiniteOutputs:
    k, q, d = outputs.units, outputs.fixed, int(cells.counts.sum())
    if (rank := cells.counts[cells.values > 0].sum()) < q:
        raise ValueError(f"d must give K a rank of at least {q}, one for each fixed vector: {rank}")
    spaces, places = _directions(cells.counts, k + q)
    # Any q successive columns of Hartley's transform are orthogonal, so neighbours share the signal
    # evenly among the q vectors. What is left is corrected in the norm that the loss sees.
    angles = 2 * math.pi / q * np.outer(np.arange(q), np.cumsum(places < q))
    shares = (places < q) * (cells.signal / np.minimum(cells.counts, q))[spaces]
    fixed = (np.cos(angles) + np.sin(angles)) * np.sqrt(shares)
    weights = np.ones(len(spaces)) if outputs.mixture else cells.values[spaces]
    overlap, signal = start.matrices(k, q)
    gram = (fixed * weights) @ fixed.T / (weights @ shares)
    fixed = root(signal) @ np.linalg.solve(root(gram), fixed)
    columns = np.vstack(
        [np.zeros((k, len(spaces))), _centred(fixed) if outputs.exchangeable else fixed]
    )
    drawn = outputs.exchangeable, overlap, start.norm, seed
    return FiniteOutputs(d, cells.values, cells.counts, columns, k, True, *drawn)._drawn(0)


def from_arrays(covariance: Any, x_star: Any, x0: Any, outputs: Outputs) -> FiniteOutputs:
    k, q = outputs.units, outputs.fixed
    d = len(checks.array("covariance", covariance, ndim=(1, 2)))
    plain = finite.from_arrays(covariance, np.zeros(d), None)
    start = np.zeros((k, d)) if x0 is None else _checked_columns("x0", x0, d, k)
    columns = np.vstack([start, _checked_columns("x_star", x_star, d, q)])
    columns = columns @ plain.basis if isinstance(plain, finite.Dense) else columns
    return FiniteOutputs(d, plain.values, plain.multiplicities, columns, k, plain.diagonal)


def _checked_columns(name: str, given: Any, d: int, count: int) -> Floats:
    matrix = finite.checked_size(name, checks.array(name, given, ndim=(1, 2), bytes_each=72))
    for rows in np.atleast_2d(matrix.T), matrix:
        if rows.shape == (count, d):
            return rows
    raise ValueError(f"{name} must have the shape ({d}, {count}), but has the shape {matrix.shape}")
