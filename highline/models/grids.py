"""Choosing the quadrature grid of a loss that has no averages of its own."""

import math
from collections.abc import Sequence

import numpy as np

from highline.models.compiled import Averages, CompiledLoss
from highline.models.evaluation import State, evaluate_averages
from highline.models.templates import COARSEST_STEP, LEAST_DEVIATION, Grid

COARSEST_GRID = Grid(step=COARSEST_STEP, sharpness=0.0, radius=9.0, unit=0.0)
# A grid is not refined past this many nodes: a solve needs thousands of averages.
MOST_REFINED_NODES = 6e5
# Accuracy is relative, except that the excess risk may be off by this much.
EXCESS_FLOOR = 1e-13


def on_grid(loss: CompiledLoss, grid: Grid) -> CompiledLoss:
    """`loss` on another grid. The kinks, which follow the grid in its array, stay."""
    return loss._replace(grid=np.r_[grid, loss.grid[len(grid) :]])


def choose_grid(
    loss: CompiledLoss, states: Sequence[State], tolerance: float
) -> tuple[CompiledLoss, float]:
    """The coarsest grid that a finer and wider one confirms. A kink shows up as slow progress."""

    grid, best = Grid(*loss.grid[: len(COARSEST_GRID)]), (loss, math.inf)
    if not loss.residual_only:
        # Nearer to X*, two grids would differ by rounding, and X* stands in.
        least = LEAST_DEVIATION**2 * max(loss.b22, grid.unit**2)
        states = [state for state in states if state[0] > least]
    states = [*states, (0.0, 0.0)]

    def averages_on(grid: Grid) -> tuple[list[Averages], float]:
        trial = on_grid(loss, grid)
        found = [(evaluate_averages(trial, *state), trial.scratch[-1]) for state in states]
        return [averages for averages, _ in found], max(nodes for _, nodes in found)

    for level in range(40):
        # The last state is X*, whose risk stands in for the least one.
        coarse, _ = averages_on(grid)
        finer = grid._replace(step=grid.step * 0.55, radius=min(grid.radius + 2, 14.0))
        fine, nodes = averages_on(finer)
        gaps = [_gap(a, b, fine[-1].risk, tolerance) for a, b in zip(coarse, fine, strict=True)]
        # At a kink the error falls as step², so the finer grid has a third of it left.
        error = 1.5 * float(np.max(gaps))
        if error < best[1]:
            best = on_grid(loss, grid), error
        if error <= tolerance or (level > 0 and not nodes <= MOST_REFINED_NODES):
            break
        grid = grid._replace(sharpness=1.4) if level == 0 else finer
    return best


def _gap(coarse: Averages, fine: Averages, least_risk: float, tolerance: float) -> float:
    tiny = 1e-300
    risk_scale = abs(fine.risk - least_risk) + 10 * EXCESS_FLOOR * max(1, fine.risk) / tolerance
    slope_scale = abs(fine.curvature) + abs(fine.mismatch) + tiny
    gaps = (
        abs(coarse.risk - fine.risk) / risk_scale,
        abs(coarse.curvature - fine.curvature) / slope_scale,
        abs(coarse.mismatch - fine.mismatch) / slope_scale,
        abs(coarse.squared_slope - fine.squared_slope) / (fine.squared_slope + tiny),
    )
    return float(np.max(gaps))
