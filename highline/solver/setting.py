"""What the updates are told of the problem, and what their equations then are."""

import math

from highline.algorithms.updates.base import Setting, factor_among
from highline.models.least_squares import is_least_squares
from highline.problem.finite import Dense, FixedInstance
from highline.problem.modes import EIGEN, ERROR, Resolution
from highline.solver.quadratures import gauss_resolutions
from highline.solver.request import Request
from highline.training import Training

# Enough for the first moments of a spectrum.
DIGITS = 12


def setting_of(training: Training, real_steps: bool = False, with_spread: bool = False) -> Setting:
    problem, spectrum, d = training.problem, training.problem.spectrum, training.problem.dimension
    largest, has_factor, spread = spectrum._edges()[1], bool(factor_among(training.updates)), 0.0
    if d and with_spread and isinstance(spectrum, FixedInstance):
        values, counts = spectrum._counted()
        spread = float(counts @ values**2) / d**2
    elif d and (has_factor or with_spread):
        nodes, weights, _ = problem._modes(Resolution(1 / largest, DIGITS), contour=False)
        spread = float(weights[EIGEN] @ nodes) / d
    by_coordinate = not all(update._isotropic for update in training.updates)
    return Setting(
        dimension=d,
        real_steps=real_steps,
        batch_size=training.batch_size,
        least_squares=is_least_squares(problem.loss),
        noise_dof=(problem.noise_std and problem.noise_dof) or math.inf,
        has_factor=has_factor,
        mean=spectrum._mean(),
        largest=largest,
        spread=spread,
        diagonal=spectrum._diagonal() if by_coordinate and isinstance(spectrum, Dense) else None,
    )


def within(training: Training, setting: Setting) -> Training:
    """The same, with each update as the solver needs it."""
    try:
        return training._replace(updates=[update._within(setting) for update in training.updates])
    except ValueError as reason:
        raise ValueError(f"the equations of {training.rule!r} do not hold here: {reason}") from None


def largest_share(request: Request) -> float:
    """The largest share that one coordinate has of the first risk, or 0 if that is not known."""
    problem, setting = request.training.problem, request.setting
    if not (setting.dimension and setting.diagonal is None and problem._has_coordinates()):
        return 0.0
    resolution = next(iter(gauss_resolutions(request)), Resolution(1 / setting.largest, DIGITS))
    nodes, weights, _ = problem._modes(resolution, False, apart=True)
    total = float(weights[ERROR].sum()) + problem._noise_variance()
    return float((weights[ERROR] * nodes / weights[EIGEN]).max()) / setting.dimension / (total or 1)
