"""All that the solver needs of a data set. It is built once, and serves every later curve."""

from typing import NamedTuple

import numpy as np

from highline.base import limits
from highline.base.arrays import Floats
from highline.problem.data import Data
from highline.problem.fit import Fit, fit
from highline.solver.rows.forms import Form, Quadratic, form_of, slope_of
from highline.solver.rows.nodes import Nodes, nodes_of
from highline.solver.rows.noise import Echoes, Noise, noise_of


class Tables(NamedTuple):
    modes: Fit  # Its basis takes the modes to the data's own coordinates.
    nodes: Nodes
    directions: Floats  # as in `forms`
    noise: Noise
    echoes: Echoes
    energy: Form  # (X − X*)ᵀK(X − X*)
    cross: Floats  # the weights of the mean in (X − X*)ᵀKX*
    distance: Quadratic
    test: Quadratic | None


def tables_of(data: Data, rescaled: bool = False) -> Tables:
    """The modes are those of K or, if `rescaled`, of the features divided by K_ii^(1/4)."""
    if rescaled not in data._tables:
        data._tables[rescaled] = _built(data, _rescaled(data) if rescaled else data._fit)
    tables: Tables = data._tables[rescaled]
    return tables


def statistic_of(
    data: Data, modes: Fit, nodes: Nodes, directions: Floats, weights: Floats, in_null_space: float
) -> Quadratic:
    """(X − X*)ᵀq(K)(X − X*), where q has these `weights` at the modes of K itself."""
    own = data._fit
    if modes is own:
        return Quadratic(form_of(weights, nodes, directions))
    # The rescaled problem's optimum differs from X* within the null space.
    offset = modes.star @ modes.basis.T - own.star @ own.basis.T
    rank = np.count_nonzero(own.values)
    inside, gaps = modes.basis.T @ own.basis[:, :rank], weights[:rank] - in_null_space
    matrix = inside * gaps @ inside.T + in_null_space * modes.basis.T @ modes.basis
    slope = slope_of(2 * in_null_space * offset @ modes.basis, nodes, directions)
    constant = in_null_space * float(np.vdot(offset, offset))
    return Quadratic(form_of(matrix, nodes, directions), slope, constant)


def _rescaled(data: Data) -> Fit:
    rows = data.features
    limits.require_memory(2 * rows.nbytes, "rescaling the features")
    diagonal = np.einsum("ij,ij->j", rows, rows) / len(rows)
    scales = np.where(diagonal > 0, diagonal, 1.0) ** -0.25
    solved = fit(rows * scales, data.labels, data.x0 / scales, len(rows), data.precision)
    return solved._replace(basis=scales[:, None] * solved.basis)


def _built(data: Data, modes: Fit) -> Tables:
    nodes, basis, test = nodes_of(modes.values), modes.basis, None
    directions = np.array([modes.error, modes.error + modes.star][: 1 + bool(data.x0.any())])
    if held_out := data._held_out:
        form = form_of(basis.T @ held_out.covariance @ basis / 2, nodes, directions)
        slope = slope_of(held_out.gradient @ basis, nodes, directions)
        test = Quadratic(form, slope, held_out.first_risk, about_start=True)
    return Tables(
        modes,
        nodes,
        directions,
        *noise_of(data.features, modes, nodes, directions),
        energy=form_of(modes.values, nodes, directions),
        cross=slope_of(modes.values * modes.star, nodes, directions),
        distance=statistic_of(data, modes, nodes, directions, np.ones(len(data._fit.values)), 1.0),
        test=test,
    )
