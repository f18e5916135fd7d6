"""Classifiers on real rows, the bias, and stacks of runs."""

import dataclasses
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import threadpoolctl
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, softmax
from sklearn.datasets import load_iris
from update_twins import picked_rows, shuffled_rows

import highline as hl
from highline.analysis import rounds
from highline.methods.predict import question_of
from highline.methods.runs import SEED, means_of
from highline.simulator import runs as runs_module
from highline.simulator import stacks
from highline.training import checked_training

SAVED = Path(__file__).parent / "fixtures/saved"
LOSS = hl.CrossEntropy()
SCORES = "risk", "accuracy", "test_risk", "test_accuracy"

_generator = np.random.default_rng(0)
ROWS, TEST_ROWS, START = (_generator.standard_normal(x) for x in ((23, 5), (9, 5), (3, 6)))
CLASSES, TEST_CLASSES = (x[:, :3].argmax(axis=1) for x in (ROWS, TEST_ROWS))
TEST = TEST_ROWS, TEST_CLASSES
PROBLEM = hl.Problem.from_data(ROWS, CLASSES, START, loss=LOSS, test=TEST, bias=True)
SQUARES = hl.Problem.from_data(ROWS, np.eye(3)[CLASSES], test=(TEST_ROWS, np.eye(3)[TEST_CLASSES]))
RUN = {"iterations": 30, "batch_size": 5, "shuffle": True}


@pytest.fixture
def stack_sizes(monkeypatch):
    """The number of runs in each stack that is set up."""
    sizes, empty_products = [], stacks.empty_products

    def counted(table, runs, *rest):
        sizes.append(runs)
        return empty_products(table, runs, *rest)

    monkeypatch.setattr(stacks, "empty_products", counted)
    return sizes


def with_ones(rows):
    return np.c_[rows, np.ones(len(rows))]


def plain_run(step, batches, weights=START):
    """The four scores before and after each step."""
    history, state, rows = [weights], {}, with_ones(ROWS)
    for batch in batches:
        chances = softmax(rows[batch] @ history[-1].T, axis=1)
        gradient = (chances - np.eye(len(weights))[CLASSES[batch]]).T @ rows[batch] / len(batch)
        history.append(history[-1] - step(state, gradient, history[-1]))
    scores = []
    for rows, classes in (ROWS, CLASSES), TEST:
        logits = with_ones(rows) @ np.array(history).mT
        scores.append(-log_softmax(logits, axis=2)[:, range(len(rows)), classes].mean(axis=1))
        scores.append((logits.argmax(axis=2) == classes).mean(axis=1))
    return dict(zip(SCORES, scores, strict=True))


def heavy_ball(state, g, w):
    state["u"] = 0.8 * state.get("u", 0) + g + 0.1 * w
    return 0.2 * state["u"]


def adagrad_norm(state, g, w):
    state["sum"] = state.get("sum", 1.0) + (g**2).sum() / 36
    return 2 / math.sqrt(state["sum"]) / 6 * g


class Softened(hl.Update):
    def start(self):
        return {"last": 0.0}

    def step(self, now, memory, direction):
        mixed, memory.last = direction + memory.last / 2, direction
        return math.tanh(mixed)


def softened(state, g, w):
    mixed, state["last"] = g + state.get("last", 0) / 2, g
    return 0.3 * np.tanh(mixed)


RULES = {
    heavy_ball: hl.optim.SGD(0.2, 0.8, weight_decay=0.1),
    adagrad_norm: hl.AdaGradNorm(2, 1),
    softened: Softened(hl.optim.SGD(0.3)),
}


@pytest.mark.parametrize(("batch_size", "shuffle"), [(1, False), (6, False), (5, True), (40, True)])
@pytest.mark.parametrize("step", RULES, ids=lambda step: step.__name__)
def test_a_run_is_the_plain_loop_step_for_step(step, batch_size, shuffle):
    expected = plain_run(step, (shuffled_rows if shuffle else picked_rows)(3, 23, 30, batch_size))
    options = {"batch_size": batch_size, "shuffle": shuffle, "seed": 3}
    run = hl.simulate(PROBLEM, RULES[step], iterations=range(31), **options)
    for name in SCORES:
        assert_allclose(getattr(run, name)[0], expected[name], rtol=2e-6)
    assert run.excess_risk is run.squared_distance is run.covariance is None


def test_a_run_depends_on_neither_its_company_nor_its_slices(monkeypatch):
    threads = threadpoolctl.threadpool_info()
    whole = hl.simulate(PROBLEM, RULES[heavy_ball], runs=200, seed=1, **RUN)
    few = hl.simulate(PROBLEM, RULES[heavy_ball], runs=2, seed=1, **RUN)
    assert_array_equal(few.test_risk, whole.test_risk[:2])
    assert all(library in threadpoolctl.threadpool_info() for library in threads)
    monkeypatch.setattr(runs_module, "MOST_KEPT", 2 * START.size)
    monkeypatch.setattr(runs_module, "SLICE_SECONDS", 0.0)
    sliced = hl.simulate(PROBLEM, RULES[heavy_ball], runs=2, seed=1, **RUN)
    assert_allclose(sliced.test_risk, few.test_risk, rtol=1e-6)


def test_a_prediction_is_a_mean_of_runs_that_the_plain_loop_confirms():
    curve = hl.predict(PROBLEM, RULES[heavy_ball], iterations=[10], batch_size=5, shuffle=True)
    runs = [plain_run(heavy_ball, shuffled_rows(seed, 23, 10, 5)) for seed in range(200)]
    assert (curve.method, curve.settled) == ("runs", True)
    for name in SCORES:
        values = np.array([run[name][-1] for run in runs])
        error = math.hypot(values.std() / 200**0.5, curve.standard_error[name][0])
        assert abs(getattr(curve, name)[0] - values.mean()) < 4 * error < 0.1 * values.mean()


@pytest.mark.parametrize(("problem", "rtol"), [(PROBLEM, 1e-5), (SQUARES, 1e-11)], ids=["ce", "ls"])
def test_a_stack_of_unlike_rules_gives_each_its_own_runs(problem, rtol, stack_sizes):
    rules = [
        hl.optim.SGD(0.1),
        hl.optim.SGD(1, weight_decay=1e30),
        hl.optim.SGD(0.05, 0.9, weight_decay=0.01, schedule=hl.Cosine(30)),
        hl.Averaged(hl.AdaGradNorm()),
        hl.optim.AdamW(0.01),
        hl.optim.Adam(0.1),
    ]
    counts = [3, 1, 2, 3, 3, 2]
    questions = [question_of(checked_training(problem, x, None, **RUN), x) for x in rules]
    means = means_of(questions, counts)
    assert max(stack_sizes) >= 4
    assert [mean.diverged_at is not None for mean in means] == [rule is rules[1] for rule in rules]
    for rule, count, mean in zip(rules, counts, means, strict=True):
        with pytest.warns() if mean.diverged_at else np.errstate():
            alone = hl.simulate(problem, rule, runs=count, seed=SEED, **RUN)
        for name, values in alone._given().items():
            assert_allclose(getattr(mean, name), values.mean(axis=0), rtol=rtol)


def test_a_sweeps_cells_are_predictions_and_a_faulty_rule_spoils_no_other(stack_sizes):
    @dataclasses.dataclass
    class Faulty(hl.Rule):
        gamma: float

        def rate(self, now, memory):
            return self.gamma

    grid = {"gamma": [0.5, -1.0, 1.0, 2.0]}
    with pytest.warns(hl.ValidityWarning, match="1 of the 4 cells .* gamma = -1.* the rate -1"):
        found = hl.sweep(PROBLEM, Faulty, grid=grid, **RUN)
    assert (found.quantity, max(stack_sizes)) == ("test_risk", 4)
    curve = hl.predict(PROBLEM, hl.Constant(2.0), **RUN)
    assert_allclose(found.values[3], curve.test_risk[-1], atol=3 * found.standard_error[3])
    assert np.isnan(found.values).tolist() == [False, True, False, False]


def test_a_stack_is_split_to_fit_in_memory(stack_sizes, monkeypatch):
    rows = np.random.default_rng(1).standard_normal((30, 4000))
    problem = hl.Problem.from_data(rows, np.arange(30) % 3, loss=LOSS)
    options = {"grid": {"lr": np.geomspace(1e-4, 1e-2, 12)}, "runs": 1} | RUN
    whole = hl.sweep(problem, hl.optim.SGD, **options)
    assert stack_sizes == [12]
    assert np.isnan(whole.standard_error).all()
    monkeypatch.setenv("HIGHLINE_MAX_BYTES", str(3e6 * hl.base.parallel.core_count()))
    assert_allclose(hl.sweep(problem, hl.optim.SGD, **options).values, whole.values, rtol=1e-5)
    assert stack_sizes[1:] == [4, 4, 4]
    with pytest.raises(ValueError, match="batches of 100000 rows would need"):
        hl.simulate(problem, hl.optim.SGD(), iterations=1, batch_size=100_000)


def test_a_diverged_run_has_no_accuracy_and_loses_a_sweep():
    wild = hl.optim.SGD(1, weight_decay=1e3)
    for iterations in [0, 100], [100]:
        with pytest.warns(hl.DivergenceWarning):
            run = hl.simulate(PROBLEM, wild, iterations=iterations)
        assert run.risk[0, -1] == run.test_risk[0, -1] == np.inf
        assert np.isnan(run.accuracy[0, -1])
    grid, quantity = {"lr": [1], "weight_decay": [1e3, 0, 1.5]}, "accuracy"
    found = hl.sweep(PROBLEM, hl.optim.SGD, grid=grid, quantity=quantity, runs=4, **RUN)
    assert found.values[0, 0] == -np.inf
    assert found.best == {"lr": 1, "weight_decay": 0}
    assert "The greatest accuracy" in str(found)
    assert found.plot().axes


@pytest.mark.parametrize("quantity", ["test_risk", "test_accuracy"])
def test_tune_finds_the_best_of_a_fine_grid(quantity, monkeypatch):
    for name in "FIRST", "CAREFUL":
        monkeypatch.setattr(rounds, name, getattr(rounds, name)._replace(seconds=0.2))
    monkeypatch.setattr(rounds, "LATER", [x._replace(seconds=0.1) for x in rounds.LATER])
    rows, classes = load_iris(return_X_y=True)
    test = rows[1::2], classes[1::2]
    problem = hl.Problem.from_data(rows[::2], classes[::2], loss=LOSS, test=test, bias=True)
    options = {"iterations": 50, "batch_size": 16, "shuffle": True, "quantity": quantity}

    def sgd(lr):
        return hl.optim.SGD(lr, schedule=hl.Cosine(50))

    best = hl.tune(problem, sgd, bounds={"lr": (1e-3, 100)}, **options)
    rates = [best.settings["lr"], *np.geomspace(0.03, 10, 15)]
    picked, *others = hl.sweep(problem, sgd, grid={"lr": rates}, runs=128, **options).values
    assert_allclose(picked, min(others) if quantity == "test_risk" else max(others), rtol=0.03)
    assert_allclose(best.value, picked, rtol=0.05)
    assert best.plot().axes


@pytest.mark.parametrize("loss", [LOSS, hl.LeastSquares()], ids=repr)
def test_leaving_a_start_that_fits_the_training_rows_is_no_blow_up(loss):
    rows, labels, wrong = np.eye(2), [0, 1], [1, 0]
    start = 20 * rows if loss is LOSS else labels
    problem = hl.Problem.from_data(rows, labels, start, loss=loss, test=(rows, wrong))
    options = {"iterations": 20, "batch_size": 2, "shuffle": True, "quantity": "test_risk"}

    def sgd(decay):
        return hl.optim.SGD(0.1, weight_decay=decay)

    with pytest.warns(hl.ValidityWarning, match="upper bound"):
        best = hl.tune(problem, sgd, bounds={"decay": (1, 5)}, **options)
    assert best.settings == {"decay": 5}


def test_the_loss_breaks_a_tie_between_accuracies():
    problem = hl.Problem.from_data([[1.0], [-1.0]], ["yes", "no"], loss=LOSS)
    options = {"iterations": [1, 5], "batch_size": 2, "shuffle": True, "quantity": "accuracy"}
    with pytest.warns(hl.ValidityWarning, match="upper bound"):
        best = hl.tune(problem, hl.optim.SGD, bounds={"lr": (0.01, 1)}, **options)
    assert (best.settings, best.iterations, best.value) == ({"lr": 1}, 5, 1)


def test_on_separable_rows_the_loss_keeps_its_digits_as_it_falls():
    """Each step of Lion adds 2·lr to the margin, whose loss is log(1 + e^(−margin))."""
    problem = hl.Problem.from_data([[1.0], [-1.0]], [1, 0], loss=LOSS)
    curve = hl.predict(problem, hl.optim.Lion(1.0), iterations=[0, 1, 10, 100])
    margins = 2.0 * curve.iterations
    assert_allclose(curve.risk, np.log1p(np.exp(-margins)), rtol=1e-4)
    assert curve.accuracy.tolist() == [0.5, 1, 1, 1]


def test_a_tie_goes_to_the_first_class():
    problem = hl.Problem.from_data(np.ones((8, 1)), [*"bbbbbcca"], loss=LOSS)
    run = hl.simulate(problem, hl.optim.SGD(), iterations=[0])
    assert (run.accuracy.item(), run.risk.item()) == (1 / 8, pytest.approx(math.log(3)))


WORDS = np.array(["cat", "dog", "émeu"])


@pytest.mark.parametrize(
    "written",
    [
        lambda y: WORDS[y],
        lambda y: WORDS[y].tolist(),
        lambda y: np.char.encode(WORDS[y], "utf-8"),
        lambda y: pd.Series(WORDS[y], dtype="category"),
        lambda y: pd.DataFrame({"kind": WORDS[y]}),
        lambda y: pd.Series(y, dtype="Int64"),
        lambda y: y.astype(np.float32)[:, None],
        lambda y: y + 1,
        lambda y: y - 1,
        lambda y: 10 * y + 3,
    ],
)
def test_every_way_to_write_classes_gives_the_same_problem(written):
    test = TEST_ROWS, written(TEST_CLASSES)
    data = hl.Problem.from_data(ROWS, written(CLASSES), loss=LOSS, test=test).spectrum
    assert_array_equal(data.labels, CLASSES)
    assert_array_equal(data.test_labels, TEST_CLASSES)


def test_a_stated_number_of_classes_keeps_an_output_for_an_absent_one():
    problem = hl.Problem.from_data(ROWS, CLASSES, loss=hl.CrossEntropy(5), test=TEST, bias=True)
    expected = plain_run(heavy_ball, picked_rows(0, 23, 9, 1), np.zeros((5, 6)))
    run = hl.simulate(problem, RULES[heavy_ball], iterations=range(10), seed=0)
    assert_allclose(run.test_risk[0], expected["test_risk"], rtol=2e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": np.ones(23)}, "needs two classes, but every label is 1"),
        ({"labels": 2 * CLASSES}, r"no training row has the class 1; give CrossEntropy\(5\)"),
        ({"labels": np.array([-100, 0, 1])[CLASSES]}, "drop the rows with -100"),
        ({"labels": np.array(["a", "a ", "b"])[CLASSES]}, "'a' and 'a ' differ only by spaces"),
        ({"labels": CLASSES / 3}, r"must be classes.* row \d+ .* has 0.\d+"),
        ({"labels": np.arange(23)}, "23 different values, so they do not look like classes"),
        ({"labels": np.eye(3)[CLASSES]}, r"argmax\(axis=1\)"),
        ({"labels": [*WORDS[CLASSES[1:]], np.nan]}, "row 22 .* has nan"),
        ({"labels": [None, *CLASSES[1:]]}, "row 0 .* has None"),
        ({"labels": pd.Series([*CLASSES[1:], None], dtype="Int64")}, "row 22 .* has <NA>"),
        ({"labels": CLASSES[1:]}, "must have 23 entries"),
        ({"test": (TEST_ROWS, np.full(9, 3))}, "the class 3, which no training row has"),
        ({"test": (TEST_ROWS, ["1"] * 9)}, "the class '1', which no training row has"),
        ({"loss": hl.CrossEntropy(2)}, "the loss has 2 classes, but the labels have 3"),
        ({"loss": hl.CrossEntropy(labels="soft")}, "CrossEntropy with hard labels"),
        ({"features": 1e20 * ROWS}, "single precision"),
        ({"x0": START[:, :5], "bias": True}, "x0 must have 6 columns"),
        ({"x0": START[:2, :5]}, r"x0 must have shape \(3, 5\)"),
    ],
)
def test_bad_classes_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        hl.Problem.from_data(**{"features": ROWS, "labels": CLASSES, "loss": LOSS} | changes)


SGD, SEARCH = hl.optim.SGD(0.1), {"bounds": {"lr": (0.1, 1)}, "iterations": 5}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hl.predict(PROBLEM, SGD, 1, method="discrete"), "no equations"),
        (lambda: hl.predict(PROBLEM, SGD, 1, method="eigen"), "no equations"),
        (lambda: hl.predict(PROBLEM, SGD, iterations=[10**10]), "wait for them with method='runs'"),
        (lambda: hl.predict(PROBLEM, hl.Polyak(), 1), "reads only its gradients"),
        (lambda: hl.predict(PROBLEM, hl.Armijo(1), 1), "reads only its gradients"),
        (lambda: hl.predict(PROBLEM, SGD, 1, statistics={"q": np.sqrt}), r"measured from X\*"),
        (lambda: hl.largest_stable_lr(PROBLEM, SGD), "needs least squares"),
        (lambda: hl.optimal_schedule(PROBLEM, 1), "least squares only"),
        (lambda: hl.fit_power_law(PROBLEM), "with the squared error"),
        (
            lambda: hl.compare(
                hl.predict(PROBLEM, SGD, [1]), hl.simulate(PROBLEM, SGD, [1], runs=9)
            ),
            "no equations",
        ),
        (lambda: hl.tune(PROBLEM, hl.optim.SGD, quantity="excess_risk", **SEARCH), r"has no X\*"),
        (lambda: hl.tune(SQUARES, hl.optim.SGD, quantity="accuracy", **SEARCH), "classifier"),
        (lambda: dataclasses.replace(PROBLEM, loss=hl.Logistic()), "loss cannot be chosen"),
        (lambda: dataclasses.replace(PROBLEM, loss=hl.CrossEntropy(7)), "loss cannot be chosen"),
    ],
)
def test_what_a_classifier_lacks_is_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("loss", [hl.LeastSquares(), hl.MeanSquaredError(), LOSS], ids=repr)
def test_a_bias_is_a_column_of_ones(loss):
    by_hand = {"test": (with_ones(TEST_ROWS), TEST_CLASSES), "loss": loss}
    biased = hl.Problem.from_data(ROWS, CLASSES, test=TEST, loss=loss, bias=True)
    assert biased == hl.Problem.from_data(with_ones(ROWS), CLASSES, **by_hand)


def test_a_saved_classifier_opens_and_trains_again():
    old = hl.load(SAVED / "classifier_prediction.npz")
    assert old.problem.spectrum.classes == tuple(WORDS)
    new = hl.predict(old.problem, old.rule, iterations=old.iterations, batch_size=5, shuffle=True)
    for name in SCORES:
        errors = np.hypot(old.standard_error[name], new.standard_error[name])
        assert np.all(np.abs(getattr(new, name) - getattr(old, name)) <= 4 * errors + 1e-6)
    assert [panel.get_ylabel() for panel in old.plot().axes] == ["risk", "accuracy"]


def test_the_command_line_trains_a_classifier(run):
    for name, (rows, classes) in {"train": (ROWS, CLASSES), "test": TEST}.items():
        frame = pd.DataFrame(rows, columns=[*"abcde"]).assign(kind=WORDS[classes])
        frame.to_csv(f"{name}.csv", index=False)
    np.save("x0.npy", START)
    flags = "--data train.csv --label kind --test test.csv --loss cross-entropy --bias --x0 x0.npy"
    flags += " --iterations 30 --batch-size 5 --shuffle"
    run(f"simulate {flags} --rule sgd:lr=0.1 --seed 1 --runs 2 --out runs.npz")
    expected = hl.simulate(PROBLEM, SGD, runs=2, seed=1, **RUN)
    assert_allclose(hl.load("runs.npz").test_risk, expected.test_risk, rtol=1e-6)
    assert "test_accuracy" in run(f"predict {flags} --rule sgd:lr=0.1").out
    swept = run(f"sweep {flags} --rule adam:lr=0.01..1 --quantity test_accuracy --runs 2")
    assert "The greatest test_accuracy" in swept.out
    assert "--one-hot has no meaning" in run(f"predict {flags} --one-hot", 2).err


def test_the_summary_says_which_loss_each_standard_error_belongs_to():
    curve = hl.predict(PROBLEM, hl.optim.SGD(0.1), **RUN)
    for name in "risk", "test_risk":
        share = np.max(curve.standard_error[name] / getattr(curve, name))
        assert f"{share:.2%} in {name}" in str(curve)
