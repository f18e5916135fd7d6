"""About how long real runs take, known before anything is built for them."""

from typing import NamedTuple

import numpy as np

from highline.algorithms.updates.base import factor_among, stack_of
from highline.models.least_squares import is_least_squares
from highline.problem.classes import Classification
from highline.problem.data import Data
from highline.problem.finite import Dense, Finite
from highline.problem.random_features import RandomFeatures
from highline.simulator.observation import reads_averages
from highline.training import Training

# Seconds on one core. They are constants, so that a choice which rests on them is repeatable.
RUN, STEP, SCHEDULE = 2e-4, 6e-8, 3e-7
COORDINATE = 1e-9  # for each coordinate of each vector
SAMPLE, ENTRY = 2e-8, 3e-10  # for each sample of a batch, and each entry of a real row
FIT, DRAW, PRODUCT = 1e-3, 2e-8, 1e-10  # for each W, each of its entries, each product in WᵀCW
ROTATION = 4e-11  # for each product that takes real rows to the eigenbasis
LOGIT, SINGLE_PRODUCT = 5e-9, 2.5e-11  # for each logit of a classifier, and each product in it
AVERAGES, QUADRATURE = 2e-6, 2e-4  # a loss's Gaussian averages, in closed form or not
# With several outputs: a normal, and an entry of a column, in each sample. Then the Python in one
# average, and an entry of a point or of a column in it.
NORMAL, COLUMN, OVERLAPS, POINT = 1e-9, 4e-10, 6e-5, 1e-8
FOURS = {"erf": 8e-10, "relu": 5e-7}  # A network's noise has a term for each set of four units.


class Cost(NamedTuple):
    """The seconds that one run takes."""

    setup: float
    step: float
    dimension: int
    shared: float = 0.0  # once, for all the runs on a problem

    def of(self, horizon: float) -> float:
        return self.setup + max(horizon * self.dimension, 1.0) * self.step


def cost_of(training: Training) -> Cost:
    problem, instance, batch = training.problem, training.problem.spectrum, training.batch_size
    d, vectors = problem.dimension or 1, len(stack_of(training.updates, with_buffers=True).start)
    setup, step = RUN, STEP + SCHEDULE * training.timetable.is_sampled
    if isinstance(instance, Data | Classification):
        rows = min(batch, len(instance.features)) if training.shuffle else batch
    if isinstance(instance, Classification):
        per_row = len(instance.x0) * (LOGIT + SINGLE_PRODUCT * d)
        scored = len(instance.labels) + np.size(instance.test_labels)  # type: ignore[arg-type]
        step += (2 * per_row + SAMPLE + ENTRY * d) * rows + COORDINATE * instance.x0.size * vectors
        return Cost(setup + len(training.times) * scored * per_row, step, d)
    if isinstance(instance, Data):
        setup += PRODUCT * 2 * len(training.times) * instance.x0.size * min(instance.features.shape)
        step += (SAMPLE + ENTRY * instance.x0.size) * (rows + vectors)
        return Cost(
            setup, step, d, ROTATION * instance.features.size * min(instance.features.shape)
        )

    if outputs := problem._outputs:
        k, p = outputs.units, outputs.units + outputs.fixed
        classes = len(outputs.mixture.means) if outputs.mixture else 1
        average = OVERLAPS + (POINT * d + PRODUCT * p * d) * k / 4
        activation = str(getattr(outputs.loss, "activation", ""))
        fours = 0.0 if outputs.mixture else FOURS.get(activation, 0.0)
        if not fours:
            average += classes * (OVERLAPS + POINT * outputs.loss.points * k * (1 + k / 10))
        step += batch * (SAMPLE * p + d * (NORMAL + COLUMN * p)) + COLUMN * (1 + vectors) * k * d
        step += (average + fours * (k * p) ** 2) * reads_averages(training)
        return Cost(10 * RUN + average * (len(training.times) + 2), step, d)

    factor, squares = factor_among(training.updates), is_least_squares(problem.loss)
    if not squares or problem.noise_dof or (factor and factor._reads_loss):
        step += SAMPLE * (batch - 1)
    if not squares:
        averages = AVERAGES if problem.loss._has_closed_form() else QUADRATURE
        setup += averages * len(training.times)
        step += averages * reads_averages(training)
    coordinates, isotropic = d, all(update._isotropic for update in training.updates)
    if isinstance(instance, RandomFeatures):
        v = instance._latent_dimension
        setup += FIT + v * d * (DRAW + PRODUCT * min(d, v))
    elif isinstance(instance, Finite) and isotropic:  # Equal eigenvalues are folded.
        coordinates = min(d, (vectors + 4) * instance._distinct_count)
    elif isinstance(instance, Dense):
        step += ENTRY * d * d
    return Cost(setup, step + COORDINATE * (1 + vectors) * coordinates, d)
