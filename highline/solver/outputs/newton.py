"""Newton's linear systems, when each node has too many unknowns to factorise.

In the eigenbasis of A, the equations of a node fall apart. The overlaps of unit i with F meet only
among the updates' few vectors, and so do those of the units i and l, once the first are known. A
change in row i of L moves only row and column i of Z. So the sums' response to the coefficients is
a small array, and it gives the Schur complement of the blocks.

Arrays hold the moving rows of Z on their first two axes, then the nodes, and last the systems.
"""

import math
from typing import Any

import numpy as np
from scipy.linalg import lapack

from highline.base import limits
from highline.base.arrays import Array, Complexes, Floats, Integers
from highline.jit.callbacks import Server
from highline.numerics.ode.jacobian import DIFFERENCE, FACTORISE, LEAST_NUDGE, REVIEW, SOLVE
from highline.numerics.ode.system import OwnSolver, Shape
from highline.numerics.ode.tableau import PAIRS
from highline.solver.outputs.coupling import Coupling

# The coupling is differentiated again once its inputs have moved this far in a stiff step.
STALE = 0.03
# Or at once, after a step that failed or took more iterations than this.
MANY_ITERATIONS = 6


class NewtonSolver:
    """For one solve. `functions` are the weights of the sums, and `entries` say what each is."""

    def __init__(
        self,
        shape: Shape,
        system: Coupling,
        coefficients: Floats,
        functions: Floats,
        entries: Integers,
        dimension: float,
    ) -> None:
        self._shape, self._system, n = shape, system, shape.blocks
        (self._k, _), (m, p) = system.exchange.found.push.shape, system.moments.matrices.shape[1:]
        self._m, self._p, self._s = m, p, m // self._k
        size = (
            16.0 * PAIRS * (n * m * (6 * m * self._s**2 + 12 * p) + 12 * m * p * len(shape.inputs))
        )
        limits.require_memory(size, f"a solve of {shape.block_size} overlaps on {n} nodes")
        self._upper = np.triu_indices(m, m=p)
        self._places = np.zeros((m, p), int)
        self._places[self._upper] = np.arange(shape.block_size)
        self._places[:, :m] = np.maximum(self._places[:, :m], self._places[:, :m].T)

        which, *columns = entries[:, shape.inputs[shape.inputs < len(shape.sums)]]
        used, which = np.unique(which, return_inverse=True)
        self._functions, self._read = functions[used], (*columns, which)
        self._sources = dimension * system.moments.sources
        # L = L₀ + λ·L₁, and plain SGD with a teacher has no L₀.
        self._powers = np.array([np.ones(n), system.moments.nodes[0]])

        others = shape.scalars + shape.probes
        count, self.server = len(shape.sums) + others, Server(self._answer, 3 + 2 * PAIRS)
        self.shared = OwnSolver(
            self.server.callback,
            coefficients,
            point=np.zeros(shape.block_size * n),
            values=np.zeros(count),
            nudges=np.zeros(count),
            samples=np.zeros((len(shape.inputs) + 1, len(coefficients) + others)),
            sides=np.zeros(2 * PAIRS * (shape.block_size * n + others)),
        )
        self._sampled_at, self._time, self._iterations = np.full(count, math.inf), -1.0, 0

    @np.errstate(all="ignore")  # Newton's method may try any state at all.
    def _answer(self, task: float, t: float, h: float, *eigenvalues: float) -> list[float]:
        if task == REVIEW:
            self._h, self._mu = h, np.array(eigenvalues).view(complex)
            self._is_fresh = self._is_stale(t)
            return [self._is_fresh]
        if task == FACTORISE:
            if self._is_fresh:
                self._differentiate()
            self._factorise()
        else:
            self._solve(int(task) - SOLVE)
        return []

    def _is_stale(self, t: float) -> bool:
        shared, inputs, matrices = self.shared, self._shape.inputs, self._system.moments.matrices
        moved = np.abs(shared.values - self._sampled_at)[inputs] / shared.nudges[inputs]
        drift = float(moved.max())
        if drift < math.inf:
            drift = max(drift, np.abs(matrices - self._matrices).max() / np.abs(matrices).max())
        stiffness = min(
            self._h * np.abs(matrices).max(axis=(1, 2))[:2] @ self._powers.max(axis=1), 1
        )
        struggled = t <= self._time or self._iterations > MANY_ITERATIONS
        self._time, self._iterations = t, 0
        return not drift * stiffness <= (STALE**2 if struggled else STALE)

    def _differentiate(self) -> None:
        shared, m, p = self.shared, self._m, self._p
        self._sampled_at, self._matrices = (
            shared.values.copy(),
            self._system.moments.matrices.copy(),
        )
        nudges = shared.nudges[self._shape.inputs]
        self._nudges = np.where(nudges > LEAST_NUDGE, nudges, 1.0)[:, None]
        slopes = (shared.samples[:-1] - shared.samples[-1]).T / DIFFERENCE
        matrices, noise, self._scalar_slopes = np.split(slopes, np.cumsum([3 * m * p, m * m]))
        self._matrix_slopes = matrices.reshape(3, m, p, -1)[:2].transpose(1, 2, 0, 3)
        self._noise_slopes = noise.reshape(m, m, -1)

    def _turned(self, z: Array, basis: Floats) -> Array:
        """With the moving rows and columns in another basis."""
        m, rows = self._m, np.ascontiguousarray(z).view(float)
        rows = (basis @ rows.reshape(m, -1)).reshape(m, z.shape[1], -1)
        rows[:, :m] = basis @ rows[:, :m]
        return np.asarray(rows.view(z.dtype).reshape(z.shape))

    def _factorise(self) -> None:
        k, s, m, p, n, h = self._k, self._s, self._m, self._p, self._shape.blocks, self._h
        moments, hessian = self._system.moments, self._system.exchange.found.pull[:, :k]
        self._basis = np.kron(np.eye(s), np.linalg.eigh(np.nan_to_num(hessian))[1])
        parts = slice(not (moments.matrices[0].any() or self._matrix_slopes[:, :, 0].any()), 2)
        powers, inverse = self._powers[parts], self._basis.T
        operator = self._turned(h * moments.matrices[parts].transpose(1, 2, 0), inverse)
        self._changes = self._turned(h * self._matrix_slopes[:, :, parts], inverse)
        self._noise_changes = self._turned(h * self._noise_slopes, inverse)
        z = np.empty((p, p, n))
        z[:m] = self._turned(self.shared.point.reshape(-1, n)[self._places], inverse)
        z[m:, :m], upper = z[:m, m:].swapaxes(0, 1), np.triu_indices(p - m)
        z[m:, m:][upper] = z[m:, m:][upper[::-1]] = moments.constants

        # Each unit has a small L of its own. Its indices are a, b, c, d, and the units' are i, l.
        own = np.einsum("aicif->acif", operator[:, :m].reshape(s, k, s, k, -1)) @ powers
        unit = np.eye(s)[:, :, None, None]
        pair = own[:, None, :, None, :, None] * unit[:, None, :, None]
        pair = (pair + pair.transpose(1, 0, 3, 2, 5, 4, 6)).reshape(s * s, s * s, k, k, n)
        self._singles = _resolvents(own, self._mu)
        self._pairs = _resolvents(pair, self._mu).reshape(s, s, s, s, k, k, n, PAIRS)
        self._pull, self._used_powers = operator[:, m:].transpose(2, 0, 1), powers
        self._weighted = (z[..., None] * powers.T).transpose(1, 2, 0, 3).reshape(p * n, -1)

        response = self._turned(self._response(z), self._basis)[self._read]
        scalar_inputs = self._scalar_slopes[1 : self._shape.scalars]
        loop = np.vstack([response, (h / self._mu)[:, None] * scalar_inputs[:, None]])
        loop = np.eye(len(loop))[:, None] - loop / self._nudges[..., None]
        self._factors = [lapack.zgetrf(loop[:, j])[:2] for j in range(PAIRS)]

    def _response(self, z: Floats) -> Complexes:
        """How each input moves the sums of each entry, through the blocks.

        The axes are those of Z, the sums' functions w, the systems j and the inputs.
        """
        k, s, m, p, n, pairs = self._k, self._s, self._m, self._p, self._shape.blocks, self._pairs
        functions, powers = self._functions, self._used_powers
        weights = functions[:, None] * powers
        # A change in L reaches the overlaps of two units at once, and through those with F.
        through = np.einsum("fxc,fn,cyn->xyn", self._pull, powers, z[m:], optimize=True)
        delayed = np.einsum("abedilnj,ecinj->abcdilnj", pairs, self._singles)
        left = np.stack([pairs, delayed]).transpose(6, 5, 1, 2, 8, 3, 0, 4, 7)
        right = np.einsum(
            "tdlyn,wfn->ltdnwyf", np.reshape([z[:m], through], (2, s, k, p, n)), weights
        )
        with_units = left.reshape(k, -1, 2 * s * n) @ right.reshape(k, 2 * s * n, -1)
        with_units = with_units.reshape(k, k, s, s, PAIRS, s, len(functions), -1)
        with_fixed = np.einsum(
            "acinj,qyn,wfn->iaqwjcyf",
            self._singles,
            z[m:],
            weights,
            optimize=["einsum_path", (1, 2), (0, 1)],
        )
        shape = k, s, -1, len(functions) * PAIRS, s * p * len(powers)
        gains = np.concatenate(
            [
                with_units.transpose(1, 2, 3, 0, 6, 4, 5, 7).reshape(shape),
                with_fixed.reshape(shape),
            ],
            axis=2,
        )

        changes = self._changes.reshape(s, k, -1).swapaxes(0, 1).reshape(k, shape[-1], -1)
        response = (gains.reshape(k, -1, shape[-1]) @ changes).reshape(
            k, s, p, len(functions), PAIRS, -1
        )
        response = response.swapaxes(0, 1).reshape(m, p, len(functions), PAIRS, -1)
        heated = (functions * self._sources) @ pairs
        noise = np.einsum(
            "abcdilwj,cidlr->aiblwjr", heated, self._noise_changes.reshape(s, k, s, k, -1)
        )
        response[:, :m] += response[:, :m].swapaxes(0, 1) + noise.reshape(m, m, *response.shape[2:])
        return np.asarray(response)

    def _divide(self, sides: Complexes) -> Complexes:
        """Solve each node's own equations, in place."""
        k, s, m, (*_, n, count) = self._k, self._s, self._m, sides.shape
        with_fixed = sides[:, m:].reshape(s, k, -1, n, count)
        sides[:, m:] = np.einsum(
            "acinj,ciqnj->aiqnj", self._singles[..., :count], with_fixed
        ).reshape(m, -1, n, count)
        known = sides.view(float).reshape(m, self._p, -1)[:, m:]
        pulled: Any = 0.0
        for pull, power in zip(self._pull, self._used_powers, strict=True):
            pulled = pulled + (pull @ known) * np.repeat(power, 2 * count)
        pulled = pulled.view(complex).reshape(m, m, n, count)
        with_units = (sides[:, :m] + pulled + pulled.swapaxes(0, 1)).reshape(s, k, s, k, n, count)
        sides[:, :m] = np.einsum(
            "abcdilnj,cidlnj->aiblnj", self._pairs[..., :count], with_units
        ).reshape(m, m, n, count)
        return sides

    def _solve(self, count: int) -> None:
        shape, m, p, mu = self._shape, self._m, self._p, self._mu[:count]
        self._iterations += 1
        sides = self.shared.sides.view(complex)[
            : len(self.shared.sides) // (2 * PAIRS) * count
        ].reshape(-1, count)
        blocks, scalars, probes = np.split(sides, [shape.block_size * shape.blocks, -shape.probes])
        blocks = blocks.reshape(-1, shape.blocks, count)
        alone = self._divide(self._turned(blocks[self._places], self._basis.T))

        sums = self._turned((self._functions @ alone.view(float)).view(complex), self._basis)
        scalars /= mu
        direct = np.vstack([sums[self._read], scalars[1:]]) / self._nudges
        moved = np.column_stack(
            [lapack.zgetrs(*self._factors[j], direct[:, j])[0] for j in range(count)]
        )
        scalars[1:] = (moved * self._nudges)[len(moved) - shape.scalars + 1 :]
        probes[:] = self._scalar_slopes[shape.scalars :] @ moved

        moved = np.ascontiguousarray(moved).view(float)
        change = (self._changes.reshape(-1, len(moved)) @ moved).reshape(m, -1, 2 * count)
        forcing = (self._weighted @ change).view(complex).reshape(m, p, -1, count)
        noise = (self._noise_changes @ moved).view(complex)[:, :, None] * self._sources[:, None]
        forcing[:, :m] += forcing[:, :m].swapaxes(0, 1) + noise
        alone += self._divide(forcing)
        blocks[:] = self._turned(alone, self._basis)[self._upper]


def _resolvents(matrices: Floats, eigenvalues: Complexes) -> Complexes:
    """(μ − matrix)⁻¹ on the first two axes, with a last axis for μ.

    It is Gauss–Jordan elimination, which needs no pivoting for the reason given in `ode/jacobian`.
    """
    size = len(matrices)
    inverse: Any = np.zeros((*matrices.shape, len(eigenvalues)), complex) - matrices[..., None]
    inverse[range(size), range(size)] += eigenvalues
    for j in range(size):
        pivot, inverse[j, j] = 1 / inverse[j, j], 1.0
        inverse[j] *= pivot
        for i in range(size):
            if i != j:
                factor, inverse[i, j] = inverse[i, j].copy(), 0.0
                inverse[i] -= factor * inverse[j]
    return np.asarray(inverse)
