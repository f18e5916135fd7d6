"""The NumPy twins of the finite campaign are right, and its judges catch what they are meant to."""

import ast
import re
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import highline as hl
from validation.checks.finite import calls, evidence, inputs, judges, trial, twins
from validation.checks.finite.twins import expectation, losses
from validation.checks.finite.twins.losses import Moments
from validation.checks.finite.twins.runs import Training

D, NOISE, STEPS = 20, 0.5, np.array([10, 40])
ISOTROPIC = twins.Problem(twins.Isotropic(), noise_std=NOISE).at_dimension(D)
DENSE = inputs.gaussian(0, inputs.powers(6, 1.0), 0.3, 1.0, overlap=0.3, scatter=0.5, dense=True)
CALL = (
    f"problem = hl.Problem(hl.Isotropic(), noise_std={NOISE}).at_dimension({D})\n"
    "answer = hl.predict(problem, hl.optim.SGD(0.02), iterations=[10, 40])"
)


def isotropic_mean(lr, steps):
    kept = 1 - 2 * lr + (D + 2) * lr**2
    plateau = lr**2 * D * NOISE**2 / (1 - kept)
    return (plateau + (1 - plateau) * kept**steps) / 2


def excess_of_runs(training, count, steps=STEPS, seed=1):
    return training.runs(count, steps, np.random.default_rng(seed))["excess_risk"]


def standard_error(runs):
    return runs.std(axis=0, ddof=1) / len(runs) ** 0.5


def verdict(findings):
    return evidence.worst(findings).verdict


def test_the_twins_import_nothing_from_the_package():
    for file in Path(twins.__file__).parent.glob("*.py"):
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
        names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        names += [
            each.name for node in nodes if isinstance(node, ast.Import) for each in node.names
        ]
        ours = [name for name in names if name.startswith(("highline", "validation"))]
        assert all(name.startswith(twins.__name__) for name in ours), file


def test_a_call_repeats_and_every_line_can_be_reached():
    assert calls.Call(0, 7).source == calls.Call(0, 7).source != calls.Call(1, 7).source
    lines = [line for lines in calls.LINES.values() for line in lines]
    named = {name for line in lines for name in re.findall(r"\{(\w+)\}", line)}
    assert named == {*calls.LINES, *calls.NUMBERS} - {"call", "problem"}


def test_the_loop_and_the_recursion_match_the_isotropic_closed_form():
    training, expected = Training(ISOTROPIC, twins.optim.SGD(0.02)), isotropic_mean(0.02, STEPS)
    runs = excess_of_runs(training, 2000)
    assert np.all(np.abs(runs.mean(axis=0) - expected) < 4 * standard_error(runs))
    assert np.all(4 * standard_error(runs) < 0.03 * expected)
    assert expectation.means(training, STEPS)["excess_risk"] == pytest.approx(expected, rel=1e-12)
    assert expectation.limit(training) == pytest.approx(isotropic_mean(0.02, np.inf))
    threshold = 2 * D / (D + 2)
    assert expectation.limit(training, 0.999 * threshold) < np.inf
    assert expectation.limit(training, 1.001 * threshold) == np.inf


def test_the_loop_and_the_recursion_agree_on_nested_updates():
    rule = twins.ScheduleFree(twins.WeightDecay(twins.Momentum(twins.Constant(2.0), 2.0), 0.1))
    training = Training(twins.Problem.from_arrays(**DENSE, noise_std=0.3), rule, batch_size=4)
    runs, exact = excess_of_runs(training, 4000), expectation.means(training, STEPS)
    assert np.all(np.abs(runs.mean(axis=0) - exact["excess_risk"]) < 4 * standard_error(runs))


@pytest.mark.parametrize("loss", [twins.LeastSquares(), twins.Logistic("hard")], ids=type)
def test_a_projected_batch_has_the_law_of_a_whole_one(loss):
    problem = twins.Problem.from_arrays(**DENSE, loss=loss, noise_std=0.3)
    error, generator = np.tile(problem.start, (20_000, 1)), np.random.default_rng(0)
    whole, projected = (
        draw(error, 3, generator).gradient
        for draw in (problem.whole_batch, problem.projected_batch)
    )
    assert stats.ks_2samp(whole, projected).pvalue.min() > 1e-4
    gap = whole.mean(axis=0) - problem.population(problem.start[None]).gradient
    assert np.all(np.abs(gap) < 4 * standard_error(whole))


@pytest.mark.parametrize(
    "loss", [twins.Huber(0.5), twins.PhaseRetrieval(), twins.Logistic(), twins.Logistic("hard")]
)
def test_a_losss_averages_are_those_of_its_samples(loss):
    generator = np.random.default_rng(0)
    target, other, noise = generator.standard_normal((3, 200_000))
    residual, label = 0.6 * other - 0.5 * target, loss.label(target, 0.4 * noise, generator)
    moments = Moments(np.array([[0.61]]), np.array([[-0.5]]), 1.0, 0.16)
    curvature, pull, squared_slope = loss.averages(moments)
    slope = loss.slope(residual, target, label)
    for samples, average in (
        (loss.value(residual, target, label), sum(loss.risks(moments))),
        (slope**2, squared_slope),
        (slope * other, 0.6 * curvature),  # by Stein's lemma
        (slope * target, 0.5 * curvature - pull),
    ):
        assert abs(samples.mean() - average) < 4 * standard_error(samples)


@pytest.mark.parametrize(
    ("rule", "weight"),
    [
        # Two steps of each formula in PyTorch's documentation, on f = (w − 1)²/2 from w = 0.
        (twins.optim.SGD(0.1, 0.5), 0.1 + 0.1 * (0.5 + 0.9)),
        (twins.optim.SGD(0.1, 0.5, nesterov=True), 0.15 + 0.1 * (0.85 + 0.5 * 1.35)),
        (twins.optim.SGD(0.1, weight_decay=2), 0.1 + 0.1 * (0.9 - 2 * 0.1)),
        (twins.optim.SGD(0.1, schedule=twins.Cosine(3)), 0.1 + 0.075 * 0.9),
        (twins.optim.Adam(0.1), 0.1 + 0.1 * (0.18 / 0.19) / (0.001809 / 0.001999) ** 0.5),
        (twins.optim.AdamW(0.1, (0, 0), weight_decay=2), 0.1 * (1 - 0.2) + 0.1),
        (twins.optim.RMSprop(0.1, 0.75), 0.2 + 0.1 * 0.8 / (0.1875 + 0.16) ** 0.5),
        (twins.optim.Adagrad(0.1, lr_decay=1), 0.1 + 0.05 * 0.9 / 1.81**0.5),
    ],
)
def test_the_optimisers_take_pytorchs_steps(rule, weight):
    training = Training(twins.Problem.from_data(np.ones((1, 1)), np.ones(1)), rule)
    assert excess_of_runs(training, 1, [2]).item() == pytest.approx((weight - 1) ** 2 / 2)


def test_a_shuffled_epoch_visits_every_row_once():
    problem = twins.Problem.from_data(np.eye(5), np.ones(5))
    runs = excess_of_runs(Training(problem, twins.optim.SGD(1.0), 2, shuffle=True), 20, [3])
    # The four rows in full batches go half of the way, and the last row all of it.
    assert runs == pytest.approx(4 * 0.5**2 / 10)


ADAPTIVE = twins.AdaGradNorm(0.5, 1.0)


def mean_of_runs(count, factor=1.0, error_factor=1.0):
    found = Training(ISOTROPIC, ADAPTIVE).runs(count, STEPS, np.random.default_rng(1))
    return SimpleNamespace(
        **{name: factor * runs.mean(axis=0) for name, runs in found.items()},
        standard_error={name: error_factor * standard_error(runs) for name, runs in found.items()},
        iterations=STEPS,
        method="runs",
        runs=count,
        settled=True,
    )


@pytest.mark.parametrize(
    ("method", "settings", "expected"),
    [
        ("runs", (1000,), "right"),
        ("runs", (1000, 1.1), "wrong"),
        ("runs", (1000, 0.9), "wrong"),
        ("runs", (1000, 1.0, 0.3), "wrong"),  # Its standard error is too small.
        ("runs", (30,), "wrong"),  # It has not settled.
        ("discrete", (4000, 1.03), "right"),
        ("discrete", (4000, 1.1), "wrong"),
        ("discrete", (4000, 0.9), "wrong"),
        ("exact", (4000, 0.94), "wrong"),
    ],
)
def test_a_curve_is_held_to_what_its_method_promises(method, settings, expected):
    curve = mean_of_runs(*settings)
    curve.method = method
    assert verdict(judges.predict(curve, ISOTROPIC, ADAPTIVE, iterations=STEPS)) == expected


@pytest.mark.parametrize(("value", "expected"), [(np.exp(8), "undecided"), (0.1, "wrong")])
def test_heavy_tails_bound_a_mean_from_below_only(value, expected):
    runs = np.random.default_rng(0).lognormal(0, 4, (500, 1))  # Their true mean is e⁸.
    claim = evidence.Claim("risk", [1], np.array([value]), 0.05)
    assert evidence.Evidence(claim, runs, 0, np.inf).finding(0).verdict == expected


@pytest.mark.parametrize(
    ("lr", "factor", "reason"),
    [(0.03, 1, "^$"), (0.03, 0.9, "'lr': 0.03},"), (0.003, 1, "'lr': 0.004")],
    ids=["true", "a wrong value", "a beaten winner"],
)
def test_a_tuned_value_must_be_reached_and_unbeaten(lr, factor, reason):
    values = np.array([factor * isotropic_mean(lr, 40)])
    curve = SimpleNamespace(excess_risk=values, iterations=np.array([40]), method="discrete")
    best = SimpleNamespace(settings={"lr": lr}, value=values[0], iterations=40, prediction=curve)
    findings = judges.tune(
        best, ISOTROPIC, twins.optim.SGD, bounds={"lr": (0.003, 0.03)}, iterations=40
    )
    assert re.search(reason, evidence.worst(findings).reason)


def test_a_true_call_is_right_and_a_refusal_is_counted():
    outcome = trial.attempt(CALL)
    assert (outcome.verdict, outcome.stray_warning) == ("right", "")
    assert trial.attempt(CALL.replace("0.02", "-1")).verdict == "refused"
    assert trial.attempt(CALL.replace("0.02", "1 / 0")).verdict == "failed"


def test_a_warning_about_the_equations_is_a_fault(monkeypatch):
    def doubting(*arguments, **keywords):
        warnings.warn("this may be far off", hl.ValidityWarning, stacklevel=1)
        return predict(*arguments, **keywords)

    predict = hl.predict
    monkeypatch.setattr(hl, "predict", doubting)
    assert trial.attempt(CALL).stray_warning == "this may be far off"


@pytest.mark.parametrize("output", [1e-6, 1.0, 1e4, 1e9])
def test_the_twin_of_the_logistic_loss_holds_at_any_variance(output):
    overlap = 0.6 * (2 * output) ** 0.5
    residual, cross = output - 2 * overlap + 2, overlap - 2
    moments = losses.Moments(*np.array([[[residual]], [[cross]]]), 2.0, 0.0)
    expected = hl.Logistic().averages(hl.Moments(output, overlap, 2.0, residual, cross, 0.0))[1:]
    found = [each.item() for each in losses.Logistic().averages(moments)]
    assert found == pytest.approx(expected, rel=2e-3)
