"""Many curves on one power law, which differ only in δ and so share their nodes."""

import numpy as np

from highline.base.arrays import Floats
from highline.problem.modes import CROSS, ERROR, SIGNAL
from highline.problem.spectra.power_law import PowerLaw
from highline.solver.eliminated.solve import solve_eliminated
from highline.solver.quadratures import quadratures, resolutions_for
from highline.solver.refinement import QUADRATURE_SHARE, refinements
from highline.solver.request import DIVERGED, FINISHED, Request, Solution


def solve_each_delta(request: Request, deltas: Floats) -> list[Solution | None]:
    """The fast path's solution for each δ, or `None` where it needs more than a first try.

    The request's problem must be a `PowerLaw` with the default signal and start.
    """
    law, (coarse, _) = request.training.problem.spectrum, next(refinements(request))
    assert isinstance(law, PowerLaw)
    rules = quadratures(request, coarse)
    both = [law._modes(deltas, resolution) for resolution in resolutions_for(request, coarse)]
    signals = np.concatenate([modes.weights[1:] for modes in both], axis=1)
    weights = np.tile(rules.weights, (len(deltas), 1, 1))
    weights[:, ERROR], weights[:, CROSS], weights[:, SIGNAL] = signals, -signals, signals

    cases = []
    for own, *masses in zip(weights, *(modes.frozen[1:].tolist() for modes in both), strict=True):
        frozen = [[0.0, mass, -mass, mass] for mass in masses]
        cases.append(rules._replace(weights=own, frozen=frozen))
    solutions = solve_eliminated(request, cases, QUADRATURE_SHARE * request.rtol)
    return [found if found.status in (FINISHED, DIVERGED) else None for found in solutions]
