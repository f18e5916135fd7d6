"""Coordinate-wise updates on a dense K, whose diagonal is Λ.

The mean step is X′ = −γH·∇R, where H is diagonal and holds the gains. If H is a number times
Λ^(−1/2), then Λ^(1/4)·X follows the usual equations for the covariance Λ^(−1/4)·K·Λ^(−1/4).
Otherwise no basis stays fixed, and there are no equations.
"""

import dataclasses

import numpy as np

from highline.problem.finite import Dense
from highline.solver.request import Request


def needs_rescaling(request: Request) -> bool:
    updates = request.training.updates
    if not (updates and request.setting.is_uneven):
        return False
    if not all(update._homogeneous for update in updates[:-1]):
        raise ValueError(
            f"no equations are known for {request.training.rule!r} on a dense covariance with an "
            "uneven diagonal, since its weight decay is coupled"
        )
    return True


def in_fixed_basis(request: Request) -> Request:
    """The request that gives the same risks. Its distances are not those of X."""
    training, diagonal = request.training, request.setting.diagonal
    if request.statistics:
        raise ValueError(
            f"statistics cannot be predicted for {training.rule!r} on a dense covariance with an "
            "uneven diagonal, where it mixes the eigenvectors; leave them out"
        )
    dense, mean = training.problem.spectrum, request.setting.mean
    assert isinstance(dense, Dense) and diagonal is not None
    scales = np.where(diagonal > 0, diagonal / mean, 1.0) ** 0.25
    problem = dataclasses.replace(training.problem, spectrum=dense._rescaled(scales))
    return request._replace(training=training._replace(problem=problem))
