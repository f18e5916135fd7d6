"""Networks with φ(z) = max(z, 0). The tables are Cho and Saul's arc-cosine kernels (2009).

J is a sum of averages over four units. For their correlations ρ, Stein's lemma gives

    E φ′_i·φ′_l·φ_a·φ_b = σ_a·σ_b·(P·ρ + ρ·G·ρ)_ab,

where P is the chance that all four are positive. Off its diagonal, G_ef = ∂P/∂ρ_ef, and the
diagonal makes each row of G∘ρ add up to 0. Where units coincide, independent ones fill the set up.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from highline.base import limits
from highline.base.arrays import Floats, Integers
from highline.models.outputs.networks import Network
from highline.numerics.quadrature import gauss_rule

# The six pairs of a set of four, and for each the places of its other two members.
FIRST, SECOND = np.triu_indices(4, 1)
THIRD, FOURTH = FIRST[::-1], SECOND[::-1]
# Correlations are kept this far from singular, where each term of J is lost in rounding.
LEAST_GAP = 1e-12


class _Sets(NamedTuple):
    """The sets of four units in J, and its terms."""

    members: Integers  # (4, sets). The fillers are numbered from k + q, and full sets come last.
    partial: int  # how many sets have fillers
    # For each term: its entry of J, its place in an array of shape (sets, 4, 4), and a and b.
    terms: Integers
    weights: Floats  # Each filler halves P and G, and each pair a ≠ b stands once.


class ReluNetwork(Network):
    floor, _margin = 1e-9, 3e-7

    def _tables(self, covariance: Floats, c: Floats) -> tuple[Floats, Floats, Floats]:
        deviations, correlations = _standardised(covariance)
        slopes = np.arccos(-correlations) / (2 * math.pi)
        sines = np.sqrt((1 - correlations) * (1 + correlations)) / (2 * math.pi)
        values = np.outer(deviations, deviations) * (sines + correlations * slopes)
        return values, slopes, sines * deviations / deviations[:, None]

    def _weighted_errors(self, covariance: Floats, c: Floats, squared_error: float) -> Floats:
        k, p, (deviations, correlations) = self.units, len(c), _standardised(covariance)
        sets, least = _sets_of(k, p), np.linalg.eigvalsh(correlations)[0]
        filled, gap = np.eye(p + 3), max(least, LEAST_GAP)
        filled[:p, :p] = (correlations + (gap - least) * np.eye(p)) / (1 + gap - least)
        rho = filled[sets.members[:, None], sets.members]

        chances = 1 / 16 + np.arcsin(rho[FIRST, SECOND]).sum(axis=0) / (8 * math.pi)
        chances[sets.partial :] = _orthant_chances(rho[..., sets.partial :], gap)
        g = np.zeros_like(rho)
        g[FIRST, SECOND] = g[SECOND, FIRST] = _orthant_slopes(rho, np.ones((1, 1, 1)))[0]
        g[range(4), range(4)] = -(g * rho).sum(axis=1)
        means = chances[:, None, None] * rho.T + rho.T @ g.T @ rho.T

        (entry, place, a, b), scaled = sets.terms, c * deviations
        terms = sets.weights * scaled[a] * scaled[b] * means.ravel()[place]
        upper = np.bincount(entry, terms, k * k).reshape(k, k)
        return np.asarray(upper + np.triu(upper, 1).T)


def _standardised(covariance: Floats) -> tuple[Floats, Floats]:
    # A unit that decays may get a variance just below 0.
    deviations = np.sqrt(np.abs(covariance.diagonal()) + 1e-200)
    correlations = np.clip(covariance / deviations / deviations[:, None], -1.0, 1.0)
    np.fill_diagonal(correlations, 1.0)
    return deviations, correlations


def _orthant_slopes(rho: Floats, shares: Floats) -> Floats:
    """∂P/∂ρ_ef where the correlations are each of `shares` times ρ, of shape (shares, 6, sets).

    It is the density of the pair at 0, times the chance that the other two are then positive.
    """
    ef, eg, eh = (shares * rho[FIRST, other] for other in (SECOND, THIRD, FOURTH))
    fg, fh = shares * rho[SECOND, THIRD] - ef * eg, shares * rho[SECOND, FOURTH] - ef * eh
    inverse = 1 / ((1 - ef) * (1 + ef))
    shared = shares * rho[THIRD, FOURTH] - eg * eh - fg * fh * inverse
    variances = (1 - eg * eg - fg * fg * inverse) * (1 - eh * eh - fh * fh * inverse)
    partial = np.clip(shared / np.sqrt(np.maximum(variances, 1e-60)), -1.0, 1.0)
    return np.asarray(np.arccos(-partial) * np.sqrt(inverse) / (4 * math.pi**2))


def _orthant_chances(rho: Floats, gap: float) -> Floats:
    """P, by integrating from independence along τ·ρ (Plackett, Biometrika 41, 1954).

    The integrand is singular just beyond τ = 1 + `gap`, and below −⅓. So the nodes are Gauss's in
    the logarithm of the ratio of those two distances.
    """
    span = math.log(4 * (1 + gap) / gap)
    nodes, weights = gauss_rule(math.ceil(8 + 2 * span))
    ratios = 0.75 * gap * np.exp(span * nodes)
    shares = (1 + gap - ratios / 3) / (1 + ratios)
    weights = weights * span * ratios * (shares + 1 / 3) / (1 + ratios)
    slopes = np.tensordot(weights, _orthant_slopes(rho, shares[:, None, None]), 1)
    return np.asarray(1 / 16 + (slopes * rho[FIRST, SECOND]).sum(axis=0))


@functools.lru_cache(maxsize=8)
def _sets_of(k: int, p: int) -> _Sets:
    # Each set of four has several arrays with a row for each of Plackett's nodes.
    sets = math.comb(p, 4) - math.comb(p - k, 4) - k * math.comb(p - k, 3)
    limits.require_memory(1e4 * sets + 100.0 * (k * p) ** 2, f"the noise of {k} ReLU units")
    pairs = functools.partial(itertools.combinations_with_replacement, r=2)
    units = [(*left, *right) for left in pairs(range(k)) for right in pairs(range(p))]
    distinct = [tuple(sorted(set(four))) for four in units]
    numbers = {members: n for n, members in enumerate(sorted(set(distinct), key=len))}
    terms, weights = [], []
    for (i, j, a, b), members in zip(units, distinct, strict=True):
        place = 16 * numbers[members] + 4 * members.index(a) + members.index(b)
        terms.append((i * k + j, place, a, b))
        weights.append(2.0 ** (4 - len(members) + (a != b)))
    filled = np.array([(*members, p, p + 1, p + 2)[:4] for members in numbers]).T
    return _Sets(filled, int((filled[3] >= p).sum()), np.array(terms).T.copy(), np.array(weights))
