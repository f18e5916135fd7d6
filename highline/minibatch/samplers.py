"""Mini-batch samplers, after Wu, Wang and Wong, arXiv 1908.02910.

L_I is the mean log-likelihood of a batch I, which is minus its mean loss. The prior is flat.
"""

import math
from dataclasses import KW_ONLY
from typing import NamedTuple

from highline.base import checks
from highline.base.arrays import Floats, Integers
from highline.base.frozen import Frozen
from highline.jit.decorators import jit
from highline.minibatch.oracle import Oracle, mean_gradient, mean_loss
from highline.minibatch.twins import coordinates, dot

WALK, REVERSIBLE, LANGEVIN = range(3)


class Proposal(NamedTuple):
    """The settings of any sampler."""

    kind: int
    effective_size: float
    spread: float
    step: float = 0.0
    beta: float = 1.0


class Sampler(Frozen):
    """A sampler of the posterior at about the temperature n/c, where c is `effective_size`."""

    _: KW_ONLY
    effective_size: checks.Positive

    _namespace = "minibatch."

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


class Site(NamedTuple):
    """A point, with all that the chain needs of its batch: `likelihood[0]` is L, `slope` is ∇L."""

    theta: Floats
    slope: Floats
    likelihood: Floats


@jit
def evaluate(oracle: Oracle, proposal: Proposal, rows: Integers, site: Site) -> None:
    """Fill in what the sampler reads of the batch `rows` at the site's point."""
    if proposal.kind != LANGEVIN:
        site.likelihood[0] = -mean_loss(oracle, rows, site.theta)
    if proposal.kind != WALK and site.likelihood[0] != -math.inf:
        mean_gradient(oracle, rows, -1.0, site.theta, site.slope)


@jit
def propose(proposal: Proposal, site: Site, normals: Floats, coin: float, out: Floats) -> None:
    step, spread = proposal.step, proposal.spread
    if proposal.kind == REVERSIBLE and coin < 0.5:
        step, spread = -step, proposal.beta * spread
    for j in coordinates(out):
        out[j] = site.theta[j] + step * site.slope[j] + spread * normals[j]


@jit
def log_density(proposal: Proposal, site: Site, to: Floats, work: Floats) -> float:
    """The log of the reversible proposal's density from `site` to `to`, up to a constant."""
    for j in coordinates(to):
        work[j] = (to[j] - site.theta[j] - proposal.step * site.slope[j]) / proposal.spread
    forward = -dot(work, work) / 2
    for j in coordinates(to):
        work[j] = (to[j] - site.theta[j] + proposal.step * site.slope[j]) / proposal.spread
    backward = -dot(work, work) / (2 * proposal.beta**2) - len(to) * math.log(proposal.beta)
    if forward == -math.inf:
        return backward
    return max(forward, backward) + math.log1p(math.exp(-abs(forward - backward)))


@jit
def log_acceptance(proposal: Proposal, current: Site, candidate: Site, work: Floats) -> float:
    """The log of the Metropolis–Hastings ratio."""
    if proposal.kind == LANGEVIN:
        return 0.0
    ratio: float = proposal.effective_size * (candidate.likelihood[0] - current.likelihood[0])
    if proposal.kind == REVERSIBLE and ratio != -math.inf:
        ratio += log_density(proposal, candidate, current.theta, work)
        ratio -= log_density(proposal, current, candidate.theta, work)
    return ratio
