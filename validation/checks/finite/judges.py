"""A judge for each analysis, under its name. It gets the answer and the arguments' twins."""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy import stats

from validation.checks.finite import evidence, twins
from validation.checks.finite.evidence import (
    LARGE_ERROR,
    MOST_WORK,
    PROMISED_GAP,
    RIGHT,
    UNDECIDED,
    WRONG,
    Claim,
    Finding,
    weigh,
)
from validation.checks.finite.twins import expectation
from validation.checks.finite.twins.problems import Classes
from validation.checks.finite.twins.runs import Training

Findings = Iterator[Finding]

JUDGED_TIMES = 8
# A winner is clearly beaten if both it and its rival would have to be off by more than is promised.
BEATEN = 2 * PROMISED_GAP
# A mean with this relative error is that of its one worst run.
SPOILT_ERROR = 0.95
RIVAL_WORK = MOST_WORK / 10
# A band for 90% of the runs must hold a share in this range.
COVERAGE = 0.8, 0.98
LONGEST_RUN = 20_000
# The risk of a single run is itself a numerical average, for a loss other than least squares.
QUADRATURE_GAP = 1e-3


def predict(curve, problem, rule, t=None, *, iterations=None, samples=None, **options) -> Findings:
    if samples is not None:
        iterations = Training(problem, rule, **options).steps_within(samples)
    if not _has_times(curve, problem, t, iterations):
        yield Finding(WRONG, f"it is for other steps than were asked for: {curve.iterations}")
    training = Training(problem, rule, **options)
    if missing := [name for name in problem.judged if getattr(curve, name) is None]:
        yield Finding(WRONG, f"it has no {missing[0]}")
        return
    claims = [_claim(curve, training, name, _some_times(curve)) for name in problem.judged]
    for claim in claims:
        yield from _is_settled(curve, training, claim)
    yield weigh(training, claims)


def tune(best, problem, family, t=None, *, bounds, iterations=None, **options) -> Findings:
    samples, quantity = options.pop("samples", None), options.pop("quantity", _usual(problem))

    def run_with(settings):
        """The training, and the steps at which it may stop."""
        own = dict(settings)
        size = round(own.pop("batch_size", options.get("batch_size", 1)))
        run, stops = (
            Training(problem, family(**own), **options | {"batch_size": size}),
            _steps(problem, t, iterations),
        )
        return run, np.unique(
            stops if samples is None else np.minimum(stops, run.steps_within(samples))
        )

    curve, (training, stops) = best.prediction, run_with(best.settings)
    if best.iterations not in stops:
        yield Finding(WRONG, f"it stops after {best.iterations} steps, and not at {stops}")
    stop = np.flatnonzero(curve.iterations == best.iterations)[:1]
    if not all(low <= best.settings[name] <= high for name, (low, high) in bounds.items()):
        yield Finding(WRONG, f"{best.settings} lie outside the bounds")
    claim = _claim(curve, training, quantity, stop)._replace(values=np.array([best.value]))
    if not (np.isfinite(best.value) and np.all(claim.errors <= SPOILT_ERROR * best.value)):
        yield Finding(WRONG, f"rare runs have spoilt its best value: {claim.said(0)}")
    yield from _is_settled(curve, training, claim)
    yield _about(best.settings, weigh(training, [claim]))

    rounded = {name: float(f"{value:.3g}") for name, value in best.settings.items()}
    survives = claim._replace(gap=PROMISED_GAP, may_be_higher=True)
    yield _about(rounded, weigh(run_with(rounded)[0], [survives], MOST_WORK / 2))

    points = 7 if len(bounds) == 1 else 4
    axes = [np.geomspace(low or high / 1e4, high, points) for low, high in bounds.values()]
    for point in itertools.product(*axes):
        rival = dict(zip(bounds, np.array(point).tolist(), strict=True))
        yield _about(rival, _is_unbeaten(claim, *run_with(rival)))


def sweep(found, problem, family, *, grid, samples, **options) -> Findings:
    """Its grid has `lr` and `batch_size`."""
    for place, value in np.ndenumerate(found.values):
        lr, size = (values[i] for values, i in zip(grid.values(), place, strict=True))
        training = Training(problem, family(lr), size, **options)
        steps = np.array([training.steps_within(samples)])
        gap = 1e-4 if expectation.is_exact(training) else PROMISED_GAP
        claim = Claim(_usual(problem), steps, np.array([value]), gap)
        yield _about((lr, size), weigh(training, [claim], MOST_WORK / found.values.size))


def critical_batch_size(found, problem, family, *, bounds, samples, overhead=0.2) -> Findings:
    """Its batch reaches the target, and none of a few rates takes one of twice the size there."""
    size, allowed = found.batch_size, int((1 + overhead) * samples + 1e-9)
    (place,) = np.flatnonzero(found.batch_sizes == size)
    lr, steps = found.settings["lr"][place], found.iterations[place]

    def value(lr, size, steps):
        return expectation.means(Training(problem, family(lr), size), [steps])["excess_risk"][0]

    if not np.isclose(
        value(found.settings["lr"][0], 1, samples), found.target, problem.precision, 0
    ):
        yield Finding(WRONG, f"batches of 1 do not end at the target {found.target:.4g}")
    if size * steps > allowed or value(lr, size, steps) > (1 + problem.precision) * found.target:
        yield Finding(WRONG, f"batches of {size} do not reach the target in time")
    if any(
        value(x, 2 * size, allowed // (2 * size)) < found.target
        for x in lr * 1.3 ** np.arange(-1, 4)
    ):
        yield Finding(WRONG, f"batches of {2 * size} reach the target too")


def largest_stable_lr(lr, problem, optimiser, batch_size=1) -> Findings:
    for share in 0.999, 1.001:
        rule = twins.optim.SGD(share * lr, optimiser.momentum)
        if (expectation.limit(Training(problem, rule, batch_size)) < np.inf) != (share < 1):
            yield Finding(WRONG, f"the mean's fate does not change at {share} times {lr:.6g}")


def optimal_schedule(
    best, problem, t=None, *, iterations=None, samples=None, momentum=0, **options
) -> Findings:
    def carried(rule):
        return twins.Momentum(rule, problem.d * (1 - momentum)) if momentum else rule

    if samples:
        options["batch_size"] = sizes = best.prediction.batch_size
        if (used := np.resize(sizes, best.iterations).sum()) > samples:
            yield Finding(WRONG, f"it uses {used} samples")
    spline = (best.rule.rule if momentum else best.rule).function
    training, end = (
        Training(problem, carried(twins.Schedule(spline)), **options),
        _steps(problem, t, iterations),
    )
    claim = _claim(best.prediction, training, "excess_risk", [-1])
    claim = claim._replace(steps=end, values=np.array([best.value]))
    yield weigh(training, [claim])

    horizon, mean = end[0] / problem.d, problem.values.mean()
    for peak in best.settings["max_rate"] / np.array([1, 3, 10, 30]):
        shapes = {
            "linear": twins.Linear(horizon),
            "1/t": lambda t, peak=peak: 1 / (1 + peak * mean * t),
        }
        for name, shape in shapes.items():
            rival = training.with_rule(carried(twins.Scaled(twins.Constant(peak), shape)))
            yield _about(
                f"a {name} fall from {peak:.3g}", _is_unbeaten(claim, rival, end, PROMISED_GAP)
            )


def fluctuations(bands, problem, rule, t=None, *, iterations=None, **options) -> Findings:
    training, chosen = Training(problem, rule, **options), _some_times(bands.prediction)
    steps, (low, high) = (
        bands.prediction.iterations[chosen],
        np.array(bands.band("excess_risk"))[:, chosen],
    )
    floor, ceiling = evidence.meaningful_range(training, "excess_risk")
    for pool in evidence.pools(training, steps, MOST_WORK / 2):
        runs, middle = pool["excess_risk"], np.median(pool["excess_risk"], axis=0)
        judged = (
            (floor < middle)
            & (middle < ceiling)
            & (runs.max(axis=0) > (1 + 1e-6) * runs.min(axis=0))
        )
        count, held = len(runs), np.sum((low <= runs) & (runs <= high), axis=0)
        chances = np.minimum(
            stats.binom.cdf(held, count, COVERAGE[0]), stats.binom.sf(held - 1, count, COVERAGE[1])
        )
        if count > 100 and np.all(np.abs(held / count - 0.9)[judged] < 0.07):
            break
    for k in np.flatnonzero(judged & (chances < evidence.TEST_LEVEL))[:1]:
        band = f"the 90% band after {steps[k]} steps, from {low[k]:.4g} to {high[k]:.4g},"
        yield Finding(
            WRONG, f"{band} holds {held[k]} of {count} runs, whose median is {middle[k]:.4g}"
        )


def compute_optimal(frontier, family, rule, *, d, batch_size=1) -> Findings:
    """The families have no label noise, so the frontier holds their whole risk.

    A size may lack a curve only if its runs blow up.
    """
    for size in set(d) - set(frontier.curve_d):
        blows_up = Claim("risk", np.array([100 * size]), np.array([np.inf]), PROMISED_GAP)
        training = Training(family(size), rule, batch_size)
        yield _about(f"d = {size} left out", weigh(training, [blows_up], MOST_WORK / 4))
    for best, compute, risk in zip(frontier.d, frontier.compute, frontier.risk, strict=True):
        for size in d:
            steps = np.array([round(compute / size / batch_size)])
            training, claim = (
                Training(family(size), rule, batch_size),
                Claim("risk", steps, np.array([risk]), PROMISED_GAP),
            )
            if size == best and steps[0] > LONGEST_RUN:
                yield Finding(UNDECIDED, f"d = {size} takes {steps[0]} steps, too many to run")
            elif size == best:
                yield _about(f"d = {size}", weigh(training, [claim], MOST_WORK / 4))
            elif size > best and steps[0] <= LONGEST_RUN:
                yield _about(f"d = {size}", _is_unbeaten(claim, training, steps))


def asymptotics(laws, problem, rule, batch_size=1) -> Findings:
    """The threshold is that of a constant rate under the rule's updates. `None` claims nothing."""
    training, limit = Training(problem, rule, batch_size), laws.excess_risk_limit
    floor, _ = evidence.meaningful_range(training, "excess_risk")
    if (threshold := laws.stability_threshold) is not None:
        if not all(part.linear for part in rule.parts() if part.stage != twins.RATE):
            yield Finding(WRONG, f"steps of bounded size have no threshold, but it is {threshold}")
            return
        for share in 1 - PROMISED_GAP, 1 + PROMISED_GAP:
            is_bounded = expectation.limit(training, share * threshold) < np.inf
            if is_bounded != (share < 1):
                fate = "bounded" if is_bounded else "unbounded"
                yield Finding(
                    WRONG, f"at {share} times the threshold {threshold:.4g}, the mean is {fate}"
                )
    if limit is not None and all(part.linear for part in rule.parts()):
        claim = Claim("excess_risk", [expectation.FOR_EVER], np.array([limit]), PROMISED_GAP)
        yield evidence.against_mean(claim, np.array([expectation.limit(training)]), floor)
    elif limit and laws.learning_rate_limit:
        yield _plateau(training, limit, laws.learning_rate_limit)


def _plateau(training: Training, limit: float, rate: float) -> Finding:
    """Run until the rule's memory and the slowest direction have both relaxed many times over."""
    d, values = training.problem.d, training.problem.values
    late = round(20 * d * (1 + 1 / (rate * values[values > 0].min())))
    if late > LONGEST_RUN:
        return Finding(UNDECIDED, f"the plateau takes {late} steps, too many to run")
    earlier, later = np.median(
        training.runs(32, [late // 2, late], np.random.default_rng(1))["excess_risk"], axis=0
    )
    if earlier > 2 * later:
        return Finding(UNDECIDED, f"the runs are still falling after {late} steps")
    return weigh(
        training, [Claim("excess_risk", np.array([late]), np.array([limit]), PROMISED_GAP)]
    )


def _usual(problem) -> str:
    """What a search is about by default."""
    return problem.judged[-1] if isinstance(problem, Classes) else "excess_risk"


def _steps(problem, t, iterations) -> np.ndarray:
    steps = np.multiply(t, problem.d) + 1e-9 if iterations is None else iterations
    return np.atleast_1d(steps).astype(int)


def _has_times(curve, problem, t, iterations) -> bool:
    is_horizon = np.ndim(t if iterations is None else iterations) == 0
    given = curve.iterations[-1:] if is_horizon else curve.iterations
    return np.array_equal(given, _steps(problem, t, iterations))


def _some_times(curve) -> np.ndarray:
    """Where a few increasing steps stand in the curve. They crowd toward its start."""
    steps, places = np.unique(curve.iterations, return_index=True)
    places = places[steps > 0]
    shares = np.linspace(0, 1, JUDGED_TIMES) ** 2
    return places[np.unique(np.round(shares * (len(places) - 1)).astype(int))]


def _claim(curve, training: Training, name: str, chosen) -> Claim:
    """What a curve's method promises of it."""
    claim = Claim(
        name, curve.iterations[chosen], getattr(curve, name)[chosen], training.problem.precision
    )
    if curve.method == "runs":
        errors = curve.standard_error[name][chosen]
        return claim._replace(gap=max(claim.gap, QUADRATURE_GAP), errors=errors, runs=curve.runs)
    is_exact = curve.method == "exact" or expectation.is_exact(training)
    return claim if is_exact else claim._replace(gap=PROMISED_GAP)


def _is_settled(curve, training: Training, claim: Claim) -> Findings:
    if curve.method == "runs" and curve.settled:
        floor, ceiling = evidence.meaningful_range(training, claim.name)
        judged = (floor < claim.values) & (claim.values < ceiling)
        shares = claim.errors[judged] / claim.values[judged]
        if not np.all(shares <= LARGE_ERROR):
            yield Finding(
                WRONG, f"its {claim.name} has settled with an error of {shares.max():.1%}"
            )


def _is_unbeaten(winner: Claim, rival: Training, steps: np.ndarray, gap: float = BEATEN) -> Finding:
    """Whether the rival's mean is never clearly lower, after any of `steps`."""
    values, errors = (np.resize(each, len(steps)) for each in (winner.values, winner.errors))
    claim = winner._replace(steps=steps, values=values, errors=errors, gap=gap, may_be_lower=True)
    return weigh(rival, [claim], RIVAL_WORK)


def _about(what: object, finding: Finding) -> Finding:
    return (
        Finding(RIGHT)
        if finding.verdict == RIGHT
        else finding._replace(reason=f"with {what}, {finding.reason}")
    )
