"""What derivatives cannot see: a kink in the rate near the path, and a noisy running maximum."""

import numpy as np

from highline.bands.spread.steps import Derivatives, ratio
from highline.bands.spread.system import OLD_PEAK, RATE, System
from highline.base.arrays import Floats, Integers

# A kink is looked for within this many deviations of the path, and averaged over this many draws.
PROBE, DRAWS = 5.0, 1024
# A random walk's maximum is below that of its Brownian motion by this many steps: −ζ(½)/√(2π).
DISCRETENESS = 0.5826
# Each round of the search for an overshoot at least halves the logarithm of its error.
ROUNDS = 12


def effects_of_kinks(system: System, t: Floats, local: Derivatives, covariances: Floats) -> Floats:
    """Three rows, given the inputs' relative `covariances` at each time.

    The first is the largest gap of log γ from its tangent, along the main axes of the inputs. Where
    that passes one deviation, the others are what it adds to the variance and to the mean.
    """
    variances, axes = np.linalg.eigh(covariances)
    deviations = np.sqrt(np.maximum(variances, 0.0))[..., None]
    slopes = ratio(local.first[..., RATE], local.values[:, RATE, None])[..., None]
    # A rising maximum is the watched quantity itself, on either side of the path.
    inputs = local.inputs.copy()
    inputs[local.rising, OLD_PEAK] = -np.inf

    def log_rates(k: Integers, moves: Floats) -> Floats:
        moves = np.expm1(np.pad(moves, ((0, 0), (1, 0), (0, 0))))
        rates = system.respond(t[k], inputs[k, None] + local.sizes[k, None] * moves)[0][..., RATE]
        return np.where(rates == rates[:, :1], 0.0, np.log(rates / rates[:, :1]))[:, 1:]

    effects, moves = np.zeros((3, len(t))), np.minimum(PROBE * deviations, 1.0) * axes.mT
    moves = np.concatenate([moves, -moves], axis=1)
    gaps = np.abs(log_rates(np.arange(len(t)), moves) - (moves @ slopes)[..., 0])
    effects[0] = np.nan_to_num(gaps, nan=1e3, posinf=1e3).max(axis=1)

    spread = np.linalg.norm(deviations * axes.mT @ slopes, axis=(1, 2))
    near = np.flatnonzero((effects[0] > np.maximum(spread, system.step_time)) & (effects[0] < 1))
    if len(near):
        moves = _normals(inputs.shape[1]) @ (deviations * axes.mT)[near]
        logs, tangent = log_rates(near, moves), (moves @ slopes[near])[..., 0]
        # The mean already has the terms of the second degree.
        bends = np.einsum("kab,kab->k", covariances[near], local.second[near, ..., RATE]) / 2
        higher = np.expm1(logs) - (np.expm1(moves) @ slopes[near])[..., 0]
        effects[1, near] = logs.var(axis=1) - tangent.var(axis=1)
        effects[2, near] = higher.mean(axis=1) - ratio(bends, local.values[near, RATE])
    return np.asarray(np.nan_to_num(effects))


def overshoots(t: Floats, watched: Floats, noise: Floats, points: Integers, h: float) -> Floats:
    """An estimate of how far a noisy curve's running maximum is above that of its mean, `watched`.

    The rows of `noise` are its variance, and what steps of length `h` add to that in a unit of t.
    The maximum draws on the times when the mean was within the overshoot of it. If those add a
    variance v, the overshoot is √(v/2), which is exact for a steady rise. On a long plateau it
    grows only as the largest of many normals does. The result is relative, at the `points`.
    """
    (variance, kicks), peaks = noise, np.maximum.accumulate(watched)
    summits = np.maximum.accumulate(np.arange(len(t)) * (watched == peaks))[points]
    added = np.diff(t) * (kicks[1:] + kicks[:-1]) / 2 * (np.arange(len(t) - 1) < points[:, None])
    depths = peaks[points, None] - np.maximum(watched[1:], watched[:-1])
    heights, variance = np.abs(np.diff(watched)) + 1e-300, variance[summits]
    found = 3 * np.sqrt(variance)
    for _ in range(ROUNDS):
        within = (added * np.clip((found[:, None] - depths) / heights, 0, 1)).sum(axis=1)
        found = np.sqrt(2 * variance * np.log1p(ratio(within, 4 * variance)))
    found *= ratio(found, found + DISCRETENESS * np.sqrt(h * kicks[summits]))
    return ratio(found, peaks[points])


def _normals(count: int) -> Floats:
    """Rows of `count` normals, with exactly the right mean and covariance."""
    half = np.linalg.qr(np.random.default_rng(0).standard_normal((DRAWS // 2, count)))[0]
    return np.asarray(np.vstack([half, -half]) * (DRAWS / 2) ** 0.5)
