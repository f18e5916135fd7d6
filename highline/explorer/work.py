"""The computations behind the curves and the two buttons."""

import contextlib
from typing import Any, NamedTuple

import numpy as np

import highline as hl
from highline.analysis.trials import TRIAL_RTOL
from highline.analysis.tuning import BLOWN_UP
from highline.base.arrays import Floats
from highline.base.errors import ValidityWarning, muted, warn
from highline.explorer.controls import NUMBERS
from highline.explorer.state import Call, State
from highline.methods.predict import by_equations
from highline.results.asymptotics import LATE
from highline.results.phase_diagram import INFINITE_RISK
from highline.training import checked_training

# Far finer than a pixel.
RTOL = 1e-5
SEED = 0
# The shares of a tuned rate that are tried in turn, until real SGD is stable.
RETREATS = 1, 0.99, 0.98, 0.97, 0.95, 0.9, 0.85, 0.8, 0.7, 0.5, 0.3, 0.1, 0.01
REFUSALS = ArithmeticError, TypeError, ValueError, hl.SolverError

PHASES = {
    "steady rate": "The learning rate stays above 0, and the risk falls as a power of t.",
    "critical": "This is the border of two phases, where the laws gain a logarithm.",
    "vanishing rate": "The learning rate falls to 0, and the initial error sets the pace.",
    "noise-limited": "The initial error is soon gone, and the label noise sets the pace.",
    "exponential": "The risk falls exponentially.",
    "plateau": "The noise of the steps holds the risk above its minimum.",
    "marginal": "The learning rate is exactly at the limit of stability.",
    "divergent": "The learning rate is above the limit of stability, so the risk blows up.",
    "at rest": "The weights never move.",
    INFINITE_RISK: "With β + δ ≥ 2, the risk grows without bound with d, so there is no limiting "
    "curve. Real SGD can still be run at a finite d.",
    "unknown": "No long-time law has been derived for this algorithm.",
}


class Curve(NamedTuple):
    """What could be found for one state, and what went wrong or needs care."""

    state: State
    laws: hl.Asymptotics | None = None
    prediction: hl.Prediction | None = None
    notes: tuple[str, ...] = ()

    def asymptote(self, quantity: str) -> tuple[Floats, Floats]:
        """The times and values of the long-time law, which are empty if it is not known."""
        t = np.geomspace(min(LATE, self.state["horizon"] / LATE**0.5), self.state["horizon"], 40)
        with contextlib.suppress(ValueError):
            if self.laws and self.prediction:
                return t, getattr(self.laws, quantity)(t)
        return t[:0], t[:0]


def prediction_call(state: State, problem: Any, rule: Any) -> Call:
    return Call("predict", problem, rule, state["horizon"], **state.batch(), rtol=RTOL)


def curve_of(state: State) -> Curve:
    laws = prediction = None
    with muted() as notes:
        try:
            problem, rule = state.problem().make(), state.rule().make()
            laws = hl.asymptotics(problem, rule, **state.batch())
            if laws.phase != INFINITE_RISK:
                prediction = prediction_call(state, problem, rule).make()
        except REFUSALS as error:
            notes.append(f"There is no curve: {error}")
    return Curve(state, laws, prediction, tuple(notes))


def simulation_call(state: State, problem: Any, rule: Any) -> Call:
    """The runs end at the horizon, or sooner if that would take more than the steps allowed."""
    t = min(state["horizon"], float(f"{state['steps'] / state['d']:.3g}"))
    settings = {"d": state["d"], "runs": state["runs"], **state.batch(), "seed": SEED}
    return Call("simulate", problem, rule, t, **settings)


def comparison_of(state: State) -> hl.Comparison:
    runs = simulation_call(state, state.problem(), state.rule()).make()
    training = checked_training(runs.problem, runs.rule, runs.t, None, runs.batch_size)
    return hl.compare(by_equations(training, runs.rule), runs)


def bounds_of(state: State) -> dict[str, tuple[float, float]]:
    """The range of each of the rule's own sliders, widened to hold what was typed."""
    return {
        name: (min(NUMBERS[name].low, state[name]), max(NUMBERS[name].high, state[name]))
        for name in state.option("rule").sliders.values()
    }


def tuned_curve_of(state: State) -> Curve:
    """The curve of the best settings, to three digits, that real SGD survives at the page's d."""
    if not (bounds := bounds_of(state)):
        raise ValueError(f"{state.option('rule').label} has no settings")
    tuning = hl.tune(
        state.problem().make(),
        lambda **settings: state.but(**settings).rule().make(),
        state["horizon"],
        bounds=bounds,
        rtol=RTOL,
        **state.batch(),
    )
    scale = next(iter(bounds))  # Each rule's first slider scales its steps.
    trouble = f"the best {scale} in the limit is {tuning.settings[scale]:.3g}, but real SGD would "
    trouble += f"blow up there at d = {state['d']}"
    for share in RETREATS:
        settings = tuning.settings | {scale: share * tuning.settings[scale]}
        best = state.but(**{name: float(f"{value:.3g}") for name, value in settings.items()})
        if not _blows_up(best):
            if share < 1:
                warn(f"{trouble}, so it was lowered", ValidityWarning)
            return curve_of(best)
    raise ValueError(f"{trouble}, and far below it too; raise d")


def _blows_up(state: State) -> bool:
    """Whether the risk does so at the page's d, where the limit of stability is lower."""
    problem, rule = state.problem().make().at_dimension(state["d"]), state.rule().make()
    training = checked_training(problem, rule, state["horizon"], None, state["batch"])
    with muted():
        risk = by_equations(training, rule, TRIAL_RTOL).risk
    return bool(risk.max() > BLOWN_UP * risk[0])
