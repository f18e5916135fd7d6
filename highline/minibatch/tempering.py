"""How much wider a sampler's law is than the tempered posterior that it stands for.

A width is the mean excess loss, which is d/2c under that posterior if the loss is quadratic.
"""

import math

import numpy as np

from highline.base.arrays import Floats
from highline.base.errors import ValidityWarning, warn
from highline.minibatch.objectives import LinearModel, Objective, row_slope
from highline.minibatch.results import Chains
from highline.minibatch.samplers import SGLD
from highline.minibatch.targets import GaussianStream

LARGEST_WIDENING = 0.1


def warn_of_width(chains: Chains) -> None:
    target, sampler, m = chains.target, chains.sampler, chains.batch_size
    if np.isfinite(chains.diverged_at).any():
        return
    c, d = sampler.effective_size, target.dimension
    # The variance of a batch's mean, as a share of one row's.
    sampling = 1 / m - (0 if isinstance(target, GaussianStream) else 1 / target.size)
    if isinstance(sampler, SGLD):
        if isinstance(target, Objective):
            return
        with np.errstate(all="ignore"):
            curvature, noise = _traces(target, chains.draws.mean(axis=(0, 1)))
        widening = sampler.step * (curvature + c * sampling * noise) / (2 * d)
        advice = "lower the step"
    elif isinstance(target, GaussianStream):
        widening = (m + c * target.noise_std**2) / (m - d - 2) - 1 if m > d + 2 else math.inf
        advice = "raise batch_size"
    else:
        # If the model is right, a batch's minimiser scatters as the posterior of m rows does.
        widening, advice = c * sampling, "raise batch_size or lower effective_size"
    if widening > LARGEST_WIDENING:
        size = f"about {1 + widening:.2g} times" if widening < math.inf else "infinitely many times"
        warn(
            f"the law of {sampler!r} with batch_size={m} is not the tempered posterior: its "
            f"variance may be {size} as large; to come closer, {advice}",
            ValidityWarning,
        )


def _traces(target: LinearModel | GaussianStream, x: Floats) -> tuple[float, float]:
    """The traces of the Hessian, and of the covariance of one row's gradient, near the mode x."""
    if isinstance(target, GaussianStream):
        trace = float(np.sum(target._root() ** 2))
        return trace, trace * target.noise_std**2
    scores, lengths = target.features @ x, np.einsum("ij,ij->i", target.features, target.features)
    slopes = row_slope(target._is_logistic, scores, target.labels)
    mean = slopes @ target.features / target.size
    curvature = np.mean(target._curvatures(scores) * lengths) + target.ridge * len(x)
    return float(curvature), float(np.mean(slopes**2 * lengths) - mean @ mean)
