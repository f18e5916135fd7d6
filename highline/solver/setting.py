"""What the updates are told of the problem, and what their equations then are."""

import math

import numpy as np

from highline.algorithms.updates.base import Course, Setting, factor_among
from highline.base.arrays import Floats
from highline.models.least_squares import is_least_squares
from highline.problem.finite import Dense
from highline.problem.modes import EIGEN, ERROR, Resolution
from highline.solver.request import Request
from highline.training import Training

# Enough for the first moments of a spectrum.
DIGITS = 12


def setting_of(training: Training) -> Setting:
    problem, spectrum, d = training.problem, training.problem.spectrum, training.problem.dimension
    largest, has_factor, spread = spectrum._edges()[1], bool(factor_among(training.updates)), 0.0
    if d and has_factor:
        nodes, weights, _ = problem._modes(Resolution(1 / largest, DIGITS), contour=False)
        spread = float(weights[EIGEN] @ nodes) / d
    by_coordinate = not all(update._isotropic for update in training.updates)
    return Setting(
        dimension=d,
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
        raise ValueError(
            f"the equations of {training.rule!r} do not hold here: {reason}; use simulate"
        ) from None


def course_of(request: Request, rates: Floats, risks: Floats) -> Course:
    """`rates` and `risks` are those at the request's first times."""
    training, setting, timetable = request.training, request.setting, request.training.timetable
    course = Course(rates, 2 * np.abs(risks) / setting.batch_size)
    if not (request.remembers and setting.dimension):
        return course
    rate = rates[0] * timetable.at(0.0) / (timetable.at(request.times[0]) or math.inf)
    if not setting.least_squares:
        return course._replace(first_rate=rate, first_slope=course.squared_slopes.max())
    resolution, apart = Resolution(1 / setting.largest, DIGITS), request.by_coordinate
    nodes, weights, _ = training.problem._modes(resolution, contour=False, apart=apart)
    total = float(weights[ERROR].sum()) + training.problem._noise_variance()
    each = weights[ERROR] * nodes / weights[EIGEN] / setting.dimension if apart else np.zeros(1)
    return Course(*course[:2], rate, total / setting.batch_size, each.max() / (total or 1.0))
