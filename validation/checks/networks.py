"""Networks, softmax and mixtures: against real runs, direct integration and the known results."""

import math
import warnings
from collections.abc import Iterator

import numpy as np
from scipy import stats

import highline as hl
from highline.models.outputs.base import Overlaps, Task
from validation.checks.finite.twins.outputs import ACTIVATIONS
from validation.checks.harness import LEVEL, Check, equations, worst_point
from validation.references import networks

D, TIMES, RUNS, GAP = 1000, [1, 2, 5, 10, 20], 24, 0.02
SPECTRA = {
    "four eigenvalues": {"spectrum": hl.Eigenvalues([0.1, 0.5, 1, 2.4])},
    "a power law": {"spectrum": hl.PowerLaw(0.2), "delta": 0.5},
}
LAYER = [0.5, 0.4, 0.6, 0.3]
XOR = hl.Mixture([[2, 0], [-2, 0], [0, 2], [0, -2]], labels=[1, 1, 0, 0])


def start(k, q, **settings):
    overlap = 0.2 * np.random.default_rng(0).standard_normal((k, q))
    return {"overlap": overlap, "init_norm": 0.5, **settings}


def student(activation="erf", rate=1.0):
    loss = hl.TwoLayer(4, [1, 1], activation=activation, second_layer=LAYER, second_layer_rate=rate)
    return start(4, 2, loss=loss, noise_std=0.2)


SOFTMAX = start(3, 3, loss=hl.CrossEntropy(3), signal_scale=2)
MODELS = {
    "erf with v fixed": (start(2, 2, loss=hl.TwoLayer(2, [1, 1]), noise_std=0.2), 0.8),
    "erf with spare units": (student(), 1.0),
    "ReLU with spare units": (student("relu"), 0.7),
    "a user's activation": (student(lambda x: np.logaddexp(0, 2 * x) / 2, rate=0), 0.5),
    "softmax with any teacher": (SOFTMAX, 1.0),
    "10 exchangeable classes": ({"loss": hl.CrossEntropy(10), "signal_scale": 2}, 4.0),
    "a logistic mixture": (
        {"loss": hl.Logistic(), "mixture": hl.Mixture([1, -1], [1, 0], [0.3, 0.7])},
        0.5,
    ),
    "a softmax mixture": (
        start(3, 3, loss=hl.CrossEntropy(), mixture=hl.Mixture(np.eye(3), [0, 1, 2], [5, 3, 2])),
        0.5,
    ),
    "XOR": (
        start(
            4,
            2,
            mixture=XOR,
            signal_scale=0.7,
            loss=hl.TwoLayer(
                4,
                activation="relu",
                second_layer=[1, 1, -1, -1],
                second_layer_rate=1,
                loss=hl.Logistic(),
            ),
        ),
        0.3,
    ),
}
RULES = {
    "AdaGrad-Norm with decay, in fours": (hl.WeightDecay(hl.AdaGradNorm(2, 0.5), 0.01), 4),
    "heavy ball": (hl.Momentum(hl.Constant(0.8), 0.5), 1),
    "Schedule-Free with a cosine": (hl.ScheduleFree(hl.Scaled(hl.Constant(1), hl.Cosine(25))), 1),
    "DoG": (hl.DoG(0.2), 1),
}


def against_runs(name, problem, rule, times=TIMES, runs=RUNS, batch_size=1) -> Iterator[Check]:
    """Each gap must be within 2%, or else within sampling error."""
    curve = equations(problem, rule, times, batch_size=batch_size, rtol=1e-5)
    done = hl.simulate(problem, rule, times, runs=runs, seed=0, batch_size=batch_size)
    quantile = stats.t.isf(LEVEL / (2 * len(times)), runs - 1)
    for quantity in "excess_risk", "accuracy":
        if (expected := getattr(curve, quantity)) is not None:
            values = getattr(done, quantity)
            error = quantile * values.std(axis=0, ddof=1) / runs**0.5 / expected
            yield worst_point(
                f"{name}: {quantity}", values.mean(axis=0), expected, np.fmax(error, GAP)
            )


def real_runs() -> Iterator[Check]:
    for where, spectrum in SPECTRA.items():
        for name, (model, gamma) in MODELS.items():
            problem = hl.Problem(**spectrum, **model).at_dimension(D)
            yield from against_runs(f"{name} on {where}", problem, hl.Constant(gamma))
    four = SPECTRA["four eigenvalues"]
    problem = hl.Problem(**four, **student(rate=0.5)).at_dimension(D)
    for name, (rule, size) in RULES.items():
        yield from against_runs(f"erf, {name}", problem, rule, runs=12, batch_size=size)
    yield from against_runs("erf, line search", problem, hl.LineSearch(), [1, 2, 4], runs=12)
    problem = hl.Problem(**four, **SOFTMAX).at_dimension(D)
    yield from against_runs("softmax, Polyak", problem, hl.Polyak(), [1, 2], runs=12)
    problem = hl.Problem(hl.Isotropic(), hl.CrossEntropy(100), signal_scale=2).at_dimension(D)
    yield from against_runs("100 exchangeable classes", problem, hl.Constant(4), [2, 5], runs=8)


def closed_forms(doublings=21) -> Iterator[Check]:
    """Quasi-random sums are good to about 1e-4 at ReLU's steps, and to 1e-5 without any."""
    columns = 0.45 * np.random.default_rng(0).standard_normal((5, 7))
    b, v, teacher = columns @ columns.T, np.array([0.7, -0.4, 1.1]), [1, 0.6]
    z = networks.normals(b, doublings)
    for name, allowed in ("erf", 2e-5), ("relu", 2e-4):
        model = hl.TwoLayer(3, teacher, activation=name)._model(Task(b[3:, 3:], 0.04, None))
        found = model.averages(Overlaps(b, np.zeros((3, 2)), v))
        ours = found.excess_risk, found.pull @ b, found.noise, found.layer_slope
        weights = np.full(z.shape[1], 1 / z.shape[1])
        direct = networks.direct_averages(*ACTIVATIONS[name], z, weights, v, teacher, 0.2)
        gap = max(np.abs(x - y).max() for x, y in zip(ours, direct, strict=True))
        yield Check(f"the averages of {name} against direct sums", gap, 0, allowed, relative=False)


def plain_solver() -> Iterator[Check]:
    values, settings, times = [0.1, 0.5, 1, 2.4], student(), [1, 10, 100, 300]
    curve = hl.predict(hl.Problem(hl.Eigenvalues(values), **settings), hl.Constant(1), times)
    first = networks.gram_of(settings["overlap"], settings["init_norm"])
    plain = networks.erf_curve(values, first, np.array(LAYER), [1, 1], 1, times, 0.2, 1)
    yield worst_point("an erf network against a plain solver", curve.excess_risk, plain, 1e-7)


def known_results() -> Iterator[Check]:
    """Both are the leading order in γ, so they are held to a few times γ."""
    gamma = 1e-3
    for k in 2, 3, 5:
        problem = hl.Problem(hl.Isotropic(), hl.TwoLayer(k, np.ones(k)), init_norm=0.5)
        with warnings.catch_warnings(action="ignore", category=hl.ValidityWarning):
            curve = hl.predict(problem, hl.Constant(gamma), [1e4 / gamma], rtol=1e-6)
        height = k / math.pi * (math.pi / 6 - k * math.asin(1 / (2 * k)))
        yield Check(f"Saad and Solla's plateau, with {k} units", curve.risk[0], height, 3 * gamma)
        overlap = 1 / math.sqrt(k * (2 * k - 1))
        yield Check("its overlaps", curve.overlaps[0, 0, -1], overlap, 3 * gamma)
    for q, spare in (2, 0), (2, 1), (3, 3):
        # The spare units differ, or the start would be symmetric.
        overlap = np.vstack([0.8 * np.eye(q), 0.01 * np.eye(spare, q)])
        loss = hl.TwoLayer(q + spare, np.ones(q))
        problem = hl.Problem(hl.Isotropic(), loss, overlap=overlap, init_norm=0.1, noise_std=0.01)
        (excess,) = hl.predict(problem, hl.Constant(gamma), [1e7 / gamma], rtol=1e-4).excess_risk
        expected = 0.01**2 * gamma / (2 * math.pi) * (spare + q / math.sqrt(3))
        name = f"the final error of Goldt et al., with {q} units and {spare} spare"
        yield Check(name, excess, expected, 0.01)


def plateau() -> Iterator[Check]:
    law = hl.Problem(hl.Isotropic(), hl.TwoLayer(2, [1, 1]), init_norm=0.5)
    problem, rule, times = law.at_dimension(400), hl.Constant(1.5), np.arange(161.0)
    curves = hl.predict(problem, rule, times, starts=60)
    runs = hl.simulate(problem, rule, times, starts=60, seed=0)
    solved, real = (
        np.median((risks < 0.01).argmax(axis=1)) for risks in (curves.starts["risk"], runs.risk)
    )
    # Each median has a standard error of about 4%.
    yield Check("the median time on the plateau at d = 400", real, solved, 0.15)
    yield Check("compare accepts those starts", hl.compare(curves, runs).agrees, 1, 0)
    wrong = hl.predict(law.at_dimension(10**5), rule, times, starts=60)
    yield Check("and rejects those of d = 1e5", hl.compare(wrong, runs).agrees, 0, 0, False)


def run() -> Iterator[Check]:
    for part in closed_forms, plain_solver, known_results, plateau, real_runs:
        yield from part()


def quick() -> Iterator[Check]:
    yield from plain_solver()
