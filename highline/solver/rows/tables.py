"""All that the solver needs of a data set. It is built once, and none of it grows with the rows."""

from typing import NamedTuple

import numpy as np

from highline.arrays import Floats
from highline.problem.data import Data
from highline.solver.rows.forms import Form, form_of, slope_of
from highline.solver.rows.nodes import Nodes, nodes_of
from highline.solver.rows.noise import Echoes, Noise, noise_of


class Tables(NamedTuple):
    values: Floats  # λ of each mode
    nodes: Nodes
    directions: Floats  # as in `forms`
    noise: Noise
    echoes: Echoes
    energy: Form  # (X − X*)ᵀK(X − X*)
    distance: Form
    cross: Floats  # the weights of the mean in (X − X*)ᵀKX*
    test: tuple[float, Floats, Form] | None  # the test risk's terms in X − X₀, of degree 0, 1 and 2


def tables_of(data: Data) -> Tables:
    if Tables not in data._tables:
        data._tables[Tables] = _built(data)
    tables: Tables = data._tables[Tables]
    return tables


def _built(data: Data) -> Tables:
    fit, test = data._fit, None
    nodes, basis = nodes_of(fit.values), fit.basis
    directions = np.array([fit.error, fit.error + fit.star][: 1 + bool(data.x0.any())])
    if held_out := data._held_out:
        bend = form_of(basis.T @ held_out.covariance @ basis / 2, nodes, directions)
        test = held_out.first_risk, slope_of(held_out.gradient @ basis, nodes, directions), bend
    return Tables(
        fit.values,
        nodes,
        directions,
        *noise_of(data.features, fit, nodes, directions),
        energy=form_of(fit.values, nodes, directions),
        distance=form_of(np.ones(len(fit.values)), nodes, directions),
        cross=slope_of(fit.values * fit.star, nodes, directions),
        test=test,
    )
