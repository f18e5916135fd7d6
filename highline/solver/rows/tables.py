"""All that the solver needs of a data set. It is built once, and serves every later curve."""

from typing import NamedTuple

import numpy as np

from highline.base.arrays import Floats
from highline.problem.data import Data
from highline.problem.fit import Fit
from highline.solver.rows.forms import Form, form_of, slope_of
from highline.solver.rows.nodes import Nodes, nodes_of
from highline.solver.rows.noise import Feedback, Noise, noise_of

POWER_STEPS = 12


class Tables(NamedTuple):
    modes: Fit  # Its basis takes the modes to the data's own coordinates.
    nodes: Nodes
    directions: Floats  # as in `forms`
    noise: Noise
    feedback: Feedback
    energy: Form  # (X − X*)ᵀK(X − X*)
    cross: Floats  # the weights of the mean in (X − X*)ᵀKX*
    distance: Form
    test: Form | None
    stretch: float  # the most that any direction's mean square is larger in the test rows


def tables_of(data: Data) -> Tables:
    if not data._tables:
        data._tables[Tables] = _built(data, data._fit)
    tables: Tables = data._tables[Tables]
    return tables


def _built(data: Data, modes: Fit) -> Tables:
    nodes, basis, test, stretch = nodes_of(modes.values), modes.basis, None, 0.0
    directions = np.array([modes.error, modes.error + modes.star][: 1 + bool(data.x0.any())])
    if held_out := data._held_out:
        covariance = held_out.bent(basis.T) @ basis
        form = form_of(covariance / 2, nodes, directions)
        slope = slope_of(held_out.gradient @ basis, nodes, directions)
        test = form._replace(slope=slope, constant=held_out.risk, about_start=True)
        stretch = _stretch(covariance, modes.values)
    return Tables(
        modes,
        nodes,
        directions,
        *noise_of(data.features, modes, nodes, directions),
        energy=form_of(modes.values, nodes, directions),
        cross=slope_of(modes.values * modes.star, nodes, directions),
        distance=form_of(np.ones(len(modes.values)), nodes, directions),
        test=test,
        stretch=stretch,
    )


def _stretch(covariance: Floats, values: Floats) -> float:
    """The largest eigenvalue of the test covariance in the units of K, by the power method."""
    scales = np.divide(1, np.sqrt(values), out=np.zeros(len(values)), where=values > 0)
    vector, length = np.ones(len(values)), 0.0
    for _ in range(POWER_STEPS):
        vector = scales * (covariance @ (scales * vector))
        vector /= (length := float(np.linalg.norm(vector))) or 1.0
    return length
