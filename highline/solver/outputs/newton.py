"""Newton's linear systems, when each node has too many unknowns to factorise.

In the eigenbasis of A, the equations of a node fall apart (`eigenbasis.py`). A change in the
coefficients forces its U by [Z, λ·Z, source]·[δL₀, δL₁, δN/2]ᵀ, the drivers times the changes. So a
change in unit i's rows of L and N moves only that unit's columns of U. The sums' response to the
coefficients is therefore a small array, and it gives the Schur complement of the blocks.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from highline.base import limits
from highline.base.arrays import Complexes, Floats, Integers
from highline.jit.callbacks import Server
from highline.jit.packs import LANES
from highline.numerics.memory import aligned_zeros, isolated
from highline.numerics.ode.jacobian import DIFFERENCE, FACTORISE, LEAST_NUDGE, REVIEW
from highline.numerics.ode.system import OwnSolver, Work
from highline.numerics.ode.tableau import PAIRS, STAGES
from highline.problem.outputs import places_in_triangle
from highline.solver.equations import Equations
from highline.solver.moments import CONSTANT, SLOPE, ZERO
from highline.solver.outputs import schur
from highline.solver.outputs.eigenbasis import Blocks, respond

# The coupling is differentiated again once its inputs have moved this far in a stiff step.
STALE = 0.03
# Or at once, after a step that failed or took more iterations than this.
MANY_ITERATIONS = 6
# Where h·L is below this, Newton's method converges as fast without that node's Jacobian.
SLOW = 0.5


class NewtonSolver:
    """For one solve. `which` says which of the `functions` of λ weighs each sum."""

    def __init__(
        self,
        system: Equations,
        work: Work,
        functions: Floats,
        which: Integers,
        linearise: Callable[[bool], None],
    ) -> None:
        shape, moments, s = work.shape, system.moments, len(system.vectors.positions)
        self._work, self._moments, self._operator = work, moments, moments.matrices[:ZERO]
        (m, p), n, inputs = moments.matrices.shape[1:], shape.blocks, shape.inputs
        self._sizes, self._sources = (s, m // s, m, p, n), system.dimension * moments.sources
        size = 16.0 * PAIRS * (n * m * (4 * m * s**2 + 6 * p) + 6 * m * p * len(inputs))
        limits.require_memory(size, f"a solve of {shape.block_size} overlaps on {n} nodes")

        read = inputs[inputs < len(shape.sums)]
        used, which = np.unique(which[read], return_inverse=True)
        self._functions, self._read = functions[used], np.c_[which, shape.offsets[read] // n]
        self._alone = aligned_zeros((n // LANES, p, m, STAGES, LANES))
        self._scratch = aligned_zeros((3, p, m, STAGES, LANES))
        self._sums = aligned_zeros((len(used), STAGES, shape.block_size * LANES))
        self._loops = aligned_zeros((len(inputs), len(inputs), STAGES))
        self._moved = aligned_zeros((len(inputs), STAGES))

        self.server = Server(self._answer, 3 + 2 * PAIRS)
        coefficients = self._operator.reshape(-1), moments.noise.reshape(-1)
        count = 2 * m * p + m * m + shape.scalars + shape.probes
        self.shared = OwnSolver(
            self.server.callback, coefficients, np.zeros((len(inputs) + 1, count))
        )
        self._sampled_at = np.full(len(work.values), math.inf), self._operator.copy()
        self._time, self._iterations, self._linearise = -1.0, 0, linearise

    @np.errstate(all="ignore")  # Newton's method may try any state at all.
    def _answer(self, task: float, t: float, h: float, *eigenvalues: float) -> list[float]:
        if task == REVIEW:
            self._h, self._mu = h, np.array(eigenvalues).view(complex)
            self._is_fresh = self._is_stale(t)
            self._linearise(self._is_fresh)  # for the samples
            return [self._is_fresh]
        if task == FACTORISE:
            self._linearise(False)
            if self._is_fresh:
                self._differentiate()
            self._factorise()
        else:
            self._iterations += 1
            schur.solve(self._blocks, self._loop, self._moved, self._work.residuals)
        return []

    def _is_stale(self, t: float) -> bool:
        work, (values, operator) = self._work, self._sampled_at
        moved = (np.abs(work.values - values) / work.nudges)[work.shape.inputs].max()
        sizes = np.abs(self._operator).max(axis=(1, 2))
        drift = max(moved, np.abs(self._operator - operator).max() / sizes.max())
        stiffness = min(self._h * (sizes[CONSTANT] + sizes[SLOPE] * self._moments.nodes.max()), 1)
        struggled = t <= self._time or self._iterations > MANY_ITERATIONS
        self._time, self._iterations = t, 0
        return not drift * stiffness <= (STALE**2 if struggled else STALE)

    def _differentiate(self) -> None:
        work, samples, (*_, m, p, _) = self._work, self.shared.samples, self._sizes
        self._sampled_at = work.values.copy(), self._operator.copy()
        nudges = work.nudges[work.shape.inputs]
        self._nudges = np.where(nudges > LEAST_NUDGE, nudges, 1.0)
        slopes = samples[:-1]  # They overwrite the samples.
        slopes -= samples[-1]
        slopes *= 1 / DIFFERENCE
        operator, noise, self._scalar_slopes = np.hsplit(slopes, [2 * m * p, 2 * m * p + m * m])
        self._slopes = operator.reshape(-1, 2, m, p), noise.reshape(-1, m, m)

    def _factorise(self) -> None:
        """The loops are the Schur complements, with each input in units of its nudge."""
        gains, (s, k, m, _, n), shape = self._invert_blocks(), self._sizes, self._work.shape
        loops, split, scales = self._loops.view(complex), len(self._read), -1 / self._nudges
        changes, drivers = self._changes, self._changes.shape[2]
        by_unit = changes.reshape(-1, s, k, drivers).transpose(2, 1, 3, 0)
        merged = by_unit.reshape(k, s * drivers, -1)
        respond(self._blocks, gains, merged, self._read, scales, self._loops)
        _, scalars, probes = np.split(self._scalar_slopes.T, [1, shape.scalars])
        loops[split:] = np.multiply.outer(scalars * scales[split:, None], self._h / self._mu)
        np.einsum("aaj->aj", loops)[:] += 1
        schur.factorise(loops)
        self._loop: schur.Loop = schur.Loop(
            loops,
            self._read,
            shape.block_size * n + 1,
            self._nudges,
            changes,
            probes.copy(),
            self._moved.view(complex),
            aligned_zeros((m, drivers, STAGES)),
        )

    def _in_eigenbasis(self) -> tuple[Floats, Floats, Floats]:
        """Set the changes. Return the basis, and h·L and the drivers at the stiff nodes."""
        (s, k, m, p, n), h, moments, work = self._sizes, self._h, self._moments, self._work
        # Each vector's rows of L₁ start with a multiple of A.
        multiples = np.nan_to_num(self._operator[SLOPE, :, :k]).reshape(s, k, k)
        whole, vectors = np.eye(p), np.linalg.eigh(max(multiples, key=np.linalg.norm))[1]
        for a in range(0, m, k):
            whole[a : a + k, a : a + k] = vectors
        basis = whole[:m, :m].copy()

        sizes = np.maximum(np.abs(self._operator), np.abs(self._slopes[0]).max(axis=0))
        sizes, powers = sizes.sum(axis=2).max(axis=1), np.array([np.ones(n), moments.nodes[0]])
        first = np.argmin(np.append((h * sizes @ powers)[:-1] < SLOW, False)) // LANES * LANES
        parts = slice(not sizes[CONSTANT], None)  # Plain SGD with a teacher has no L₀.
        powers, turned = powers[parts, first:], h * basis.T

        moving = work.point[: work.shape.block_size * n].reshape(-1, n)
        z = np.vstack([moving, moments.constants]).T[first:].take(places_in_triangle(p), 1)
        z = whole.T @ z @ whole
        sources = self._sources[first:, None, None] * np.eye(p, m)
        drivers = np.dstack([*(powers[..., None, None] * z), sources])
        # `respond` reads STAGES inputs at a time.
        count = len(self._nudges)
        self._changes = np.zeros((count + -count % STAGES, m, drivers.shape[2]))
        *operators, noise = np.split(self._changes[:count], p * (1 + np.arange(len(powers))), 2)
        for out, slopes in zip(operators, self._slopes[0].swapaxes(0, 1)[parts], strict=True):
            np.matmul(turned @ slopes, whole, out=out)
        np.matmul(turned @ self._slopes[1], basis / 2, out=noise)
        return basis, np.tensordot(powers.T, turned @ self._operator[parts] @ whole, 1), drivers

    def _invert_blocks(self) -> Floats:
        """Return the gains from the drivers' changes to the sums."""
        (s, k, m, _, nodes), (basis, operators, drivers) = self._sizes, self._in_eigenbasis()
        n, pulls, unit = len(operators), operators[..., m:], np.eye(s)
        # Each unit has a small L of its own, and each pair of units the Kronecker sum of two.
        own = np.einsum("naici->acin", operators[..., :m].reshape(n, s, k, s, k))
        pair = np.einsum("acin,bd->abcdin", own, unit)[:, :, :, :, None]
        pair = pair + np.einsum("bdln,ac->abcdln", own, unit)[..., None, :]
        singles = _resolvents(own, self._mu)
        pairs = _resolvents(pair.reshape(s * s, s * s, -1, n), self._mu)
        pairs = pairs.reshape(s, s, s, s, k, k, PAIRS, n)
        with_fixed, with_units = _in_parts(singles[:, None, :, None, None]), _in_parts(pairs)
        over_mu = _in_parts(np.diag(1 / self._mu).repeat(2, axis=1) * np.tile([1, 1j], PAIRS))
        matrices = over_mu, basis, basis.T.copy(), _in_packs(pulls), with_fixed, with_units
        scratch = self._alone[: n // LANES], self._scratch, self._sums
        self._blocks = Blocks(nodes - n, *matrices, _in_packs(drivers), self._functions, *scratch)

        # The overlaps of two units are forced at once, and through those with F.
        delayed: Any = sum(pairs[:, :, e, None] * singles[e, :, None, None] for e in range(s))
        gains = self._gains(with_units, drivers[:, :m])
        gains += self._gains(_in_parts(delayed), pulls @ drivers[:, m:])
        fixed = self._gains(with_fixed, drivers[:, m:])
        whole = aligned_zeros((len(gains), m, drivers.shape[1], *gains.shape[3:]))
        return np.concatenate([gains, fixed], axis=2, out=whole)

    def _gains(self, inverses: Floats, forcing: Floats) -> Floats:
        """The sums over the nodes of U[b·l, a·i], for a change in the driver y of column c·i.

        The axes are the sums' functions w, a·i, b·l, c·y and the stepper's rows.
        """
        (s, k, m, *_), (n, rows, y), w = self._sizes, forcing.shape, len(self._functions)
        weighted = np.einsum("wn,nry->rnwy", self._functions[:, -n:], forcing, order="C")
        weighted = weighted.reshape(inverses.shape[3], -1, n, w * y)
        sums = (inverses.reshape(*inverses.shape[:5], -1, n) @ weighted).sum(axis=3)
        sums = np.einsum("abclirwy->waiblcyr", sums.reshape(*sums.shape[:4], k, STAGES, w, y))
        return np.asarray(sums.reshape(w, m, rows, s * y, STAGES))


def _in_packs(values: Floats) -> Floats:
    """With the first axis cut into packs, whose lanes come last."""
    return isolated(np.moveaxis(values.reshape(-1, LANES, *values.shape[1:]), 1, -1))


def _in_parts(values: Complexes) -> Floats:
    """With a row for the real part and one for the imaginary part of each system."""
    parts = aligned_zeros((*values.shape[:-2], STAGES, values.shape[-1]))
    parts[..., ::2, :], parts[..., 1::2, :] = values.real, values.imag
    return parts


def _resolvents(matrices: Floats, eigenvalues: Complexes) -> Complexes:
    """(μ − matrix)⁻¹ on the first two of four axes, with a new one for μ before the last.

    It is Gauss–Jordan elimination, which needs no pivoting for the reason given in `ode/jacobian`.
    """
    size = len(matrices)
    shifts = np.multiply.outer(np.eye(size), eigenvalues)[:, :, None, :, None]
    inverse = np.subtract(shifts, matrices[..., None, :], order="C")
    for j in range(size):
        pivot, inverse[j, j] = np.reciprocal(inverse[j, j]), 1.0
        inverse[j] *= pivot
        for i in range(size):
            if i != j:
                factor, inverse[i, j] = inverse[i, j].copy(), 0.0
                inverse[i] -= factor * inverse[j]
    return np.asarray(inverse)
