"""`optimal_schedule`, against closed forms, reference optima and a search over every step."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import wrightomega

import highline as hl
from highline.algorithms.rules.spline import Spline


def power_law(delta):
    return hl.Problem(hl.PowerLaw(0.2), delta=delta, noise_std=0.5)


@pytest.fixture(scope="module")
def capped():
    return hl.optimal_schedule(power_law(1.3), 1e4)


@pytest.mark.parametrize(("noise", "t", "batch"), [(0.5, 10, 1), (0.5, 1e8, 8), (1e-20, 150, 1)])
def test_white_data_has_a_closed_form(noise, t, batch):
    """D = 2E solves ω²(1/D − 1) − ln D = B·t, and γ = B·D/(D + ω²)."""
    problem = hl.Problem(hl.Isotropic(), noise_std=noise)
    best = hl.optimal_schedule(problem, t, batch_size=batch)
    times = np.array([0.1, 0.5, 1]) * t
    distance = noise**2 / wrightomega(batch * times + noise**2 + 2 * math.log(noise))
    assert_allclose(best.value, distance[-1] / 2, rtol=2e-3)
    assert_allclose(best.rule.function(times), batch * distance / (distance + noise**2), rtol=0.06)
    assert best.prediction == hl.predict(problem, best.rule, t, batch_size=batch)
    assert best.value == best.prediction.excess_risk[-1]


@pytest.mark.parametrize(
    ("delta", "t", "optimum"), [(0.3, 1e4, 2.536e-5), (1.3, 10, 0.17595), (1.3, 1e8, 2.3976e-5)]
)
def test_reference_optima(delta, t, optimum):
    best = hl.optimal_schedule(power_law(delta), t, max_rate=math.inf)
    assert_allclose(best.value, optimum, rtol=2e-3)


def test_the_default_cap(capped):
    assert_allclose(capped.settings["max_rate"], 0.9 * 2 / (0.8 / 1.8))
    rates = capped.rule.function(np.linspace(0, 1e4, 5001))
    assert 0.999 < rates.max() / capped.settings["max_rate"] <= 1
    assert 1.03 < capped.value / 2.7237e-3 < 1.06


def test_the_rivals_are_tuned_and_lose():
    problem, t = power_law(0.3), 1e3
    best = hl.optimal_schedule(problem, t)

    def cosine(gamma):
        return hl.Scaled(hl.Constant(gamma), hl.Cosine(t))

    for name, family in ("constant", hl.Constant), ("cosine", cosine):
        tuned = hl.tune(problem, family, t, bounds={"gamma": (1e-5, 4)})
        assert_allclose(best.rivals[name].excess_risk[-1], tuned.value, rtol=1e-3)
        assert tuned.value > 1.5 * best.value


def test_a_gap_in_the_spectrum_does_not_trap_it():
    """Leaving the slow half unfit is a local optimum, at 2.5e-5. Fitting it costs ω²/2T a half."""
    problem = hl.Problem(hl.Eigenvalues([1e-4, 1]), noise_std=0.5)
    assert_allclose(hl.optimal_schedule(problem, 1e8).value, 0.25 / 1e8, rtol=0.01)


def test_the_contour_gives_the_same_schedule():
    problem = hl.Problem(hl.MarchenkoPastur(2), noise_std=0.1)
    values = [hl.optimal_schedule(problem, 100, method=m).value for m in ("eigen", "contour")]
    assert_allclose(*values, rtol=1e-4)


@pytest.mark.parametrize("batch", [1, 64])
def test_real_steps_come_near_a_search_over_every_rate(batch):
    d, steps, noise = 30, 150, 0.09
    values, star = np.arange(1.0, d + 1) ** -1.5, np.arange(1.0, d + 1) ** -0.4
    problem = hl.Problem.from_arrays(values, star, noise_std=math.sqrt(noise))
    best = hl.optimal_schedule(problem, iterations=steps, batch_size=batch)

    def log_risk(rates):
        """For each column of step sizes."""
        errors = np.outer(star**2, np.ones(rates.shape[1]))
        for h in rates:
            x, kicks = np.outer(values, h), h**2 * (values @ errors + noise) / batch
            errors = ((1 - x) ** 2 + x**2 / batch) * errors + np.outer(values, kicks)
        return np.log(values @ errors / 2)

    def with_slopes(rates):
        nudged = log_risk(rates[:, None] + 1e-20j * np.eye(steps))
        return nudged[0].real, nudged.imag * 1e20

    ours = best.rule.function(np.arange(steps) / d) / d
    assert_allclose(best.value, np.exp(log_risk(ours[:, None])), rtol=1e-7)
    bounds, options = [(0, best.settings["max_rate"] / d)] * steps, {"maxfun": 15}
    found = minimize(with_slopes, ours, jac=True, bounds=bounds, options=options)
    assert 1 < best.value / math.exp(found.fun) < 1.01


def test_where_single_steps_matter_it_finds_the_best_steps():
    """Each step at the best rate multiplies the risk by 1 − B/(d + B + 1)."""
    problem = hl.Problem(hl.Isotropic()).at_dimension(20)
    best = hl.optimal_schedule(problem, iterations=20, batch_size=100)
    assert_allclose(best.value, (21 / 121) ** 20 / 2, rtol=1e-4)


def test_large_batches_come_near_the_greedy_steps():
    """For K = I, the step that lowers the risk most is also the best in the long run."""
    d, noise, batch, distance = 20, 0.01, 1024, 20.0
    problem = hl.Problem.from_arrays(np.ones(d), np.ones(d), noise_std=noise**0.5)
    for _ in range(100):
        variance = ((d + 1) * distance + d * noise) / batch
        distance *= variance / (distance + variance)
    best = hl.optimal_schedule(problem, iterations=100, batch_size=batch)
    assert 1 <= best.value / (distance / 2) < 1.01


def test_a_cap_that_real_runs_lower_is_the_one_reported(monkeypatch):
    """One long row makes real runs unstable at far lower rates than Gaussian samples would."""
    monkeypatch.setattr("highline.methods.runs.SETTLED_ERROR", 0.1)
    generator = np.random.default_rng(0)
    rows = generator.standard_normal((200, 5)) / np.sqrt(np.arange(1, 6))
    rows[0] *= 10
    labels = rows @ generator.standard_normal(5) + generator.standard_normal(200) / 2
    problem = hl.Problem.from_data(rows[:100], labels[:100])
    best = hl.optimal_schedule(problem, iterations=40)
    assert best.settings["max_rate"] < hl.largest_stable_lr(problem, hl.Constant(1))
    assert_allclose(best.rivals["cosine"].learning_rate.max(), best.settings["max_rate"], rtol=0.02)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"problem": hl.Problem(hl.Isotropic(), hl.Logistic())}, ValueError, "least squares only"),
        ({"problem": hl.Problem(hl.Isotropic(), overlap=1)}, ValueError, "starts at its optimum"),
        ({"t": 1e4}, ValueError, "end the run earlier"),
        ({"t": 0}, ValueError, "t must be finite and above 0"),
        ({"t": [1, 2]}, TypeError, "t must be a real number"),
        ({"t": hl.optim.SGD(0.1, 0.9), "iterations": 10}, TypeError, "takes no rule"),
        ({"iterations": 10}, ValueError, "not both"),
        ({"max_rate": 0}, ValueError, "max_rate must be"),
        ({"max_rate": math.nan}, ValueError, "max_rate must be"),
    ],
)
def test_bad_input(changes, error, message):
    with pytest.raises(error, match=message):
        hl.optimal_schedule(**{"problem": hl.Problem(hl.Isotropic()), "t": 10} | changes)


def test_a_spline_follows_a_line_and_never_overshoots():
    times, t = np.geomspace(1, 1e3, 20) - 1, np.linspace(0, 1100, 999)
    assert_allclose(Spline(times, 2 + times)(t), 2 + np.minimum(t, 999))
    step = Spline(times, 1.0 * (times < 100))(t)
    assert (np.diff(step) <= 1e-15).all()
    assert (step[0], step[-1]) == (1, 0)


def test_the_schedule_is_saved_whole_and_plots_beside_its_rivals(capped, tmp_path):
    capped.save(tmp_path / "s.npz")
    loaded = hl.load(tmp_path / "s.npz")
    assert isinstance(loaded, hl.Tuning)
    assert loaded == capped
    assert hl.predict(power_law(1.3), loaded.rule, 1e4).excess_risk[-1] == capped.value
    names = [text.get_text() for text in loaded.plot().axes[0].get_legend().get_texts()]
    assert names == ["optimal", "constant", "cosine", "WSD"]
    assert all(name in str(loaded) for name in names)

    capped.save(tmp_path / "s.csv")
    t, rates = np.loadtxt(tmp_path / "s.csv", delimiter=",", skiprows=1, unpack=True)
    table = hl.Schedule(lambda now: np.interp(now, t, rates))
    again = hl.predict(power_law(1.3), table, [1e4], rtol=1e-4)
    assert_allclose(again.excess_risk, capped.value, rtol=1e-3)
