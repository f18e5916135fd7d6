"""Testing a prediction against real runs."""

import math

import numpy as np

from highline.algorithms.rules.base import Rule
from highline.bands.expectations import readings_of, theory_of
from highline.bands.explanations import divergence_of, notes_on
from highline.bands.fluctuations import bands, theory_for
from highline.bands.outcomes import LEAST_RUNS, Outcome, outcome_of
from highline.bands.passages import by_passages
from highline.bands.significance import least_error
from highline.base import checks
from highline.methods.predict import by_equations
from highline.methods.steps import has_exact_mean
from highline.problem.finite import Finite
from highline.results.comparison import Comparison
from highline.results.curves import Prediction, Simulation
from highline.training import Training, checked_training

COMPARED = ("risk", "test_risk", "excess_risk", "learning_rate")
# Advice aims at this share of rtol, since it rests on estimates.
AIM = 0.9


def compare(prediction: Prediction, simulation: Simulation, *, rtol: float = 0.1) -> Comparison:
    """Test whether the runs follow the prediction at every time, and say how sharp the test was.

    The risks and the learning rate are each compared in relative terms, at a level that rejects a
    true prediction at most about once in a thousand comparisons. Where `fluctuations` holds, the
    test uses its spread and shift, and one run is enough. Elsewhere it uses the runs' own spread.
    From drawn `starts`, it tests the times at which given risks are reached.

    Args:
        prediction: Best made for `simulation.problem`, at the times `simulation.t`. If it is a
            mean of runs, its equations are solved and tested in its place.
        simulation: The runs. A test by their own spread needs at least 5.
        rtol: The verdict is `"agrees"` only if a relative error this large would have been caught.
    """
    checks.instance("prediction", prediction, Prediction, "predict(problem, rule, t)")
    checks.instance("simulation", simulation, Simulation, "simulate(problem, rule, t, d=1000)")
    rtol, t, runs = checks.number("rtol", rtol, above=0), simulation.t, simulation.runs
    if prediction.t.shape != t.shape or not np.allclose(prediction.t, t, rtol=1e-12, atol=0):
        raise ValueError(
            "prediction and simulation must have the same times, in the same order; "
            "use predict(problem, rule, simulation.t)"
        )
    if prediction.starts or simulation.drew_starts:
        return by_passages(prediction, simulation, rtol)
    prediction, remarks = _equations_of(prediction)
    names = [name for name in COMPARED if name in prediction._given().keys() & simulation._given()]
    # Bonferroni's bound holds however these tests are correlated.
    tests = len(names) * len(np.unique(t))
    theory = theory_of(simulation)

    def outcomes() -> dict[str, Outcome]:
        """Those of the first reading of the prediction that passes, or else of the first."""
        if theory.failure and runs < LEAST_RUNS:
            raise ValueError(
                f"simulation must have at least {LEAST_RUNS} runs, to show its sampling error, but "
                f"has {runs}. That error cannot be predicted here, since {theory.failure}"
            )
        tried = [
            {
                name: outcome_of(name, reading, prediction, simulation, theory, tests)
                for name in names
            }
            for reading in readings_of(prediction, theory)
        ]
        return next((each for each in tried if _passes(each)), tried[0])

    found = outcomes()
    if any(outcome.too_wide for outcome in found.values()):
        theory = theory._replace(failure="the runs spread more widely than predicted")
        found = outcomes()

    within = {name: outcome.within for name, outcome in found.items()}
    resolution, fluctuations = _resolution(found, runs, tests), None
    if theory.corrections and not theory.failure:
        shifts = {name: outcome.shift for name, outcome in found.items()}
        fluctuations = bands(prediction, theory.corrections, shifts, simulation.problem)
    is_inconclusive = _passes(found) and resolution > rtol
    return Comparison(
        agrees=_passes(found),
        deviation={name: float(np.abs(outcome.gap).max()) for name, outcome in found.items()},
        gap={name: outcome.gap for name, outcome in found.items()},
        within=within,
        tolerance={name: outcome.test.tolerance(runs, tests) for name, outcome in found.items()},
        notes=remarks
        + notes_on(prediction, simulation, within, theory.failure, theory.model_error),
        prediction=prediction,
        simulation=simulation,
        fluctuations=fluctuations,
        rtol=rtol,
        _resolution=resolution,
        _remedy=_remedy(found, simulation, tests, rtol) if is_inconclusive else "",
    )


def curve_to_test(
    training: Training, rule: Rule, rtol: float = 1e-8, method: str = "auto"
) -> Prediction:
    """The equations that runs are held against, where the caller has no prediction of their own.

    The theory of the bands is about the limit, and knows its whole shift of order 1/d. Equations
    of the real steps have only a part of that shift, unless they are exact.
    """
    if method == "auto" and not has_exact_mean(training):
        _, failure = theory_for(training)
        method = "auto" if failure else "eigen"
    return by_equations(training, rule, rtol, method)


def _equations_of(prediction: Prediction) -> tuple[Prediction, tuple[str, ...]]:
    """Runs would only agree with their own mean, so such a prediction gives way to equations."""
    if prediction.method != "runs":
        return prediction, ()
    problem, rule, t = prediction.problem, prediction.rule, prediction.t
    training = checked_training(problem, rule, t, None, prediction.batch_size, prediction.shuffle)
    curve = curve_to_test(
        training._replace(counts_steps=prediction._counts_steps), rule, prediction.rtol
    )
    return curve, (
        f"the prediction was itself a mean of runs, so the equations (method={curve.method!r}) "
        "were solved and tested in its place.",
    )


def _passes(found: dict[str, Outcome]) -> bool:
    return all(outcome.within.all() for outcome in found.values())


def _resolution(found: dict[str, Outcome], runs: int, tests: int, growth: float = 1.0) -> float:
    """The least error that would be caught wherever it was, with `growth` times the dimension."""
    if all(outcome.untestable.all() for outcome in found.values()):
        return math.inf
    errors = []
    for outcome in found.values():
        test = outcome.test
        test = test._replace(spread=test.spread / growth**0.5, slack=test.slack / growth)
        errors.append(least_error(test, runs, tests) * ~outcome.untestable)
    return float(np.max(errors))


def _remedy(found: dict[str, Outcome], simulation: Simulation, tests: int, rtol: float) -> str:
    """The number of runs, or the dimension, that would bring the resolution within `rtol`."""
    if runaway := divergence_of(simulation):
        return runaway
    if all(outcome.untestable.all() for outcome in found.values()):
        return "it needs other times, since none of these has a relative error to test"
    runs, d, options = simulation.runs, simulation.problem.dimension or 1, []
    ladder = [digit * 10**power for power in range(10) for digit in (1, 2, 3, 5, 7)]
    enough = (n for n in ladder if runs < n <= 1e6 and _resolution(found, n, tests) <= AIM * rtol)
    if count := next(enough, None):
        options.append(f"about {count:,} runs")
    # Only a problem that comes from a law can be had again at a larger d.
    large = (n for n in ladder if n > d and _resolution(found, runs, tests, n / d) <= AIM * rtol)
    if type(simulation.problem.spectrum) is Finite and (size := next(large, None)):
        options.append(f"the same law at about d = {size:,}")
    if not options:
        return "no number of runs would settle it, since the equations' own bias may be too large"
    return f"{', or '.join(options)}{',' * (len(options) > 1)} would settle it"
