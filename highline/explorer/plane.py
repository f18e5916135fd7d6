"""The (β, δ) plane of one algorithm, which fills in coarsely first."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from contourpy import contour_generator

import highline as hl
from highline.base.arrays import Floats
from highline.explorer.controls import NUMBERS
from highline.explorer.state import State
from highline.results.phase_diagram import INFINITE_RISK, QUANTITIES

BETA, DELTA = NUMBERS["beta"].high, NUMBERS["delta"].high
SIDES = 4, 8, 16, 32, 64  # cells along each axis, in one pass after another
# No pass of solved curves starts if it would take longer than this, judging by the last.
MOST_SECONDS = 30.0
BOUNDARY_NODES, BISECTIONS = 12, 6
# The phases that have no exponent.
BLANK = INFINITE_RISK, "divergent", "marginal"


class Plane(NamedTuple):
    """A picture of the plane. `state` has no schedule, since one that ends leaves no exponent."""

    state: State
    measured: bool  # whether the exponents are slopes at the horizon, and not from theory
    side: int
    exponents: dict[str, Floats]  # by quantity, with a row for each β
    boundaries: list[Floats]  # lines through points (δ, β)
    regions: list[tuple[str, float, float]]  # a phase, and a (δ, β) well inside it


def subject_of(state: State) -> State:
    """`state`, without what no plane depends on."""
    default = State()
    kept = state.but(schedule="none").of_curve() | {"source": state["source"]}
    return default.but(**kept).but(beta=default["beta"], delta=default["delta"])


def centres(length: float, side: int) -> Floats:
    return (np.arange(side) + 0.5) * length / side


def planes_of(state: State, heartbeat: Callable[[], None] = lambda: None) -> Iterator[Plane]:
    """Ever finer pictures. `heartbeat` is called often, and may raise to end the work."""
    rule, noise, batch = state.rule().make(), state["noise"], state["batch"]

    def laws_at(delta: float, beta: float) -> hl.Asymptotics:
        heartbeat()
        problem = hl.Problem(hl.PowerLaw(beta), delta=delta, noise_std=noise)
        return hl.asymptotics(problem, rule, batch_size=batch)

    def theory(beta: float, deltas: Floats) -> Any:
        row = [laws_at(delta, beta) for delta in deltas]
        return [[getattr(laws, f"{name}_exponent") for laws in row] for name in QUANTITIES]

    def slopes(beta: float, deltas: Floats) -> Any:
        row = hl.phase_diagram(
            rule, beta=beta, delta=deltas, noise_std=noise, batch_size=batch, t_max=state["horizon"]
        )
        return [row._measured(name)[0] for name in QUANTITIES]

    samples = [laws_at(x, y) for y in centres(BETA, SIDES[0]) for x in centres(DELTA, SIDES[0])]
    known = all(laws.excess_risk_exponent is not None or laws.phase in BLANK for laws in samples)
    measured = state["source"] == "measured" or not known
    boundaries, regions = _phases(lambda delta, beta: laws_at(delta, beta).phase)
    for side in SIDES:
        rows, ends, deltas = [], [time.monotonic()], centres(DELTA, side)
        for beta in centres(BETA, side):
            finite = deltas[beta + deltas < 2]
            row = np.array((slopes if measured else theory)(beta, finite), dtype=float)
            # The last cell runs on under the grey triangle, which so keeps a straight edge.
            rows.append(np.pad(row, ((0, 0), (0, side - len(finite))), "edge"))
            ends.append(time.monotonic())
        exponents = dict(zip(QUANTITIES, np.stack(rows, axis=1), strict=True))
        yield Plane(state, measured, side, exponents, boundaries, regions)
        # The next pass has four times the cells. The median leaves out a wait for the compiler.
        if measured and 4 * side * np.median(np.diff(ends)) > MOST_SECONDS:
            return


def _phases(phase_of: Callable[[float, float], str]) -> tuple[list[Floats], list[Any]]:
    """Find where the phase changes between the nodes of a grid, and bisect for the exact place."""
    spacing = np.array([DELTA, BETA]) / (BOUNDARY_NODES - 1)

    def phase_at(index: Floats) -> str:
        delta, beta = index * spacing
        # Stay just off the critical line, and short of an infinite risk.
        return phase_of(min(delta, 2 - beta - 1e-5) + 1e-6, beta)

    def crossing(middle: Floats) -> Floats:
        near, far = np.floor(middle), np.ceil(middle)
        phase = phase_at(near)
        for _ in range(BISECTIONS):
            near, far = (middle, far) if phase_at(middle) == phase else (near, middle)
            middle = (near + far) / 2
        return np.asarray(middle * spacing)

    nodes = np.indices((BOUNDARY_NODES, BOUNDARY_NODES))[::-1].transpose(1, 2, 0)
    phases = np.array([[phase_at(node) for node in row] for row in nodes])
    finite, names = (nodes * spacing).sum(axis=-1) < 2, np.unique(phases).tolist()
    boundaries = [
        np.array([crossing(np.round(2 * np.asarray(point)) / 2) for point in line])
        for name in names[1:]
        for line in contour_generator(z=1.0 * (phases == name), line_type="Separate").lines(0.5)
    ]
    regions = [
        (name, *(inside.mean(axis=0) * spacing))
        for name in names
        if name != "unknown" and len(inside := nodes[finite & (phases == name)])
    ]
    return boundaries, regions
