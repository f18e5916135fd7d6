"""Many curves on one power law, which differ only in δ and so share their nodes."""

import itertools

import numpy as np

from highline.base.arrays import Floats
from highline.problem.modes import CROSS, EIGEN, ERROR, SIGNAL
from highline.problem.spectra.power_law import PowerLaw
from highline.solver.eliminated.solve import solve_cases
from highline.solver.quadratures import resolutions
from highline.solver.request import DIVERGED, FINISHED, Request, Solution


def solve_each_delta(request: Request, deltas: Floats) -> list[Solution | None]:
    """The fast path's solution for each δ, or `None` where it needs more than a first try.

    The request's problem must be a `PowerLaw` with the default signal and start.
    """
    law = request.training.problem.spectrum
    assert isinstance(law, PowerLaw)
    coarse, fine = (law._modes(deltas, each) for each in itertools.islice(resolutions(request), 2))
    rows = np.hstack([fine.weights, coarse.weights])
    weights = np.empty((len(deltas), 4, rows.shape[1]))
    weights[:, EIGEN], weights[:, ERROR] = rows[0], rows[1:]
    weights[:, CROSS], weights[:, SIGNAL] = -rows[1:], rows[1:]
    frozen = np.column_stack([fine.frozen[1:], coarse.frozen[1:]])
    found = solve_cases(
        request, np.append(fine.nodes, coarse.nodes), len(fine.nodes), weights, frozen
    )
    return [each if each.status in (FINISHED, DIVERGED) else None for each in found]
