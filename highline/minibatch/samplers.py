"""Mini-batch samplers, after Wu, Wang and Wong, arXiv 1908.02910.

L_I is the mean log-likelihood of a batch I, which is minus its mean loss. The prior is flat.
"""

import math
from dataclasses import KW_ONLY
from typing import NamedTuple

from highline.base import checks
from highline.base.arrays import Floats, Integers
from highline.base.errors import DIVERGED
from highline.jit.decorators import jit
from highline.minibatch.batches import batch
from highline.minibatch.loop import Method, Run
from highline.minibatch.oracle import Oracle, mean_gradient, mean_loss
from highline.minibatch.twins import assign, coordinates, dot

WALK, REVERSIBLE, LANGEVIN = range(3)
# A chain's tally holds L at its point, and how many proposals it has accepted since burn-in.
LIKELIHOOD, ACCEPTED = range(2)


class Proposal(NamedTuple):
    """The settings of any sampler."""

    kind: int
    effective_size: float
    spread: float
    step: float = 0.0
    beta: float = 1.0


@jit
def chain_step(run: Run, i: int, count: float) -> None:
    """The state is θ and ∇L there. Each batch comes with its Z, its coin and its threshold."""
    proposal, burn_in, normals, uniforms, tally = run.tuning
    theta, slope, candidate, new_slope = run.state[0], run.state[1], run.work[0], run.work[1]
    step, spread = proposal.step, proposal.spread
    if proposal.kind == REVERSIBLE and uniforms[i, 0] < 0.5:
        step, spread = -step, proposal.beta * spread
    for j in coordinates(theta):
        candidate[j] = theta[j] + step * slope[j] + spread * normals[i, j]
    likelihood = math.nan
    if dot(candidate, candidate) <= DIVERGED:
        likelihood = evaluate(run.oracle, proposal, batch(run.batches, i)[0], candidate, new_slope)
    log_ratio = proposal.effective_size * (likelihood - tally[LIKELIHOOD])
    if proposal.kind == REVERSIBLE and log_ratio > -math.inf:
        log_ratio += log_density(proposal, candidate, new_slope, theta, run.work[2])
        log_ratio -= log_density(proposal, theta, slope, candidate, run.work[2])
    if not log_ratio < math.inf:
        theta[0] = math.nan
    elif log_ratio >= 0 or uniforms[i, 1] < math.exp(log_ratio):
        # The batch is accepted with the point. After a rejection, the old batch's values stand.
        assign(theta, candidate)
        assign(slope, new_slope)
        tally[LIKELIHOOD] = likelihood
        tally[ACCEPTED] += count > burn_in


@jit
def evaluate(oracle: Oracle, proposal: Proposal, rows: Integers, x: Floats, slope: Floats) -> float:
    """Return L at x, and set `slope` to ∇L. SGLD takes L for 0, and so accepts every proposal."""
    likelihood = 0.0 if proposal.kind == LANGEVIN else -mean_loss(oracle, rows, x)
    if proposal.kind != WALK and likelihood != -math.inf:
        mean_gradient(oracle, rows, -1.0, x, slope)
    return likelihood


@jit
def log_density(proposal: Proposal, x: Floats, slope: Floats, to: Floats, work: Floats) -> float:
    """The log of the reversible proposal's density from x to `to`, up to a constant."""
    for j in coordinates(to):
        work[j] = (to[j] - x[j] - proposal.step * slope[j]) / proposal.spread
    forward = -dot(work, work) / 2
    for j in coordinates(to):
        work[j] = (to[j] - x[j] + proposal.step * slope[j]) / proposal.spread
    backward = -dot(work, work) / (2 * proposal.beta**2) - len(to) * math.log(proposal.beta)
    if forward == -math.inf:
        return backward
    return max(forward, backward) + math.log1p(math.exp(-abs(forward - backward)))


class Sampler(Method):
    """A sampler of the posterior at about the temperature n/c, where c is `effective_size`."""

    _: KW_ONLY
    effective_size: checks.Positive

    _visit = chain_step

    def _proposal(self) -> Proposal:
        raise NotImplementedError


class MHBT(Sampler):
    """Metropolis–Hastings with batch tempering, and a Gaussian random walk.

    The state is a point and its batch, (θ, I). A proposal θ′ comes with a fresh batch J, and both
    are accepted with probability min(1, exp(c[L_J(θ′) − L_I(θ)])). The exact law of θ is
    proportional to E_I exp(cL_I(θ)). It is near the tempered posterior only if c ≪ `batch_size`.

    Attributes:
        spread: The walk's standard deviation in each coordinate.
        effective_size: c, the number of rows that the likelihood counts as.
    """

    spread: checks.Positive

    def _proposal(self) -> Proposal:
        return Proposal(WALK, self.effective_size, self.spread)


class RSGLD(Sampler):
    """MHBT with the reversible Langevin proposal. Its exact law is that of `MHBT`.

    With g = ∇L_I(θ), a fair coin proposes θ + εg + sZ or θ − εg + βsZ. The acceptance uses the
    density of the whole mixture, and ∇L_J(θ′) for the way back.

    Attributes:
        step: ε.
        effective_size: c, the number of rows that the likelihood counts as.
        beta: β, which widens the backward move.
        spread: s. The default is √(2ε/c), which accepts far more than the paper's √(2ε)/n.
    """

    step: checks.Positive
    _: KW_ONLY
    beta: checks.Positive = 2.0
    spread: checks.Positive | None = None

    def _proposal(self) -> Proposal:
        spread = self.spread or math.sqrt(2 * self.step / self.effective_size)
        return Proposal(REVERSIBLE, self.effective_size, spread, self.step, self.beta)


class SGLD(Sampler):
    """Stochastic-gradient Langevin dynamics: θ ← θ + ε∇L_I(θ) + √(2ε/c)·Z, with no correction.

    Its law tends to the tempered posterior as ε → 0, and is biased at any fixed step.

    Attributes:
        step: ε.
        effective_size: c. The number of rows gives the posterior itself.
    """

    step: checks.Positive

    def _proposal(self) -> Proposal:
        spread = math.sqrt(2 * self.step / self.effective_size)
        return Proposal(LANGEVIN, self.effective_size, spread, self.step)
