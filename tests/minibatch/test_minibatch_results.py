"""Printing, plotting, saving and loading."""

import csv
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from minibatch_problems import in_python, parabolas, regression

from highline import minibatch as mb
from highline.base.errors import DivergenceWarning
from highline.results.base import load

# These tests use small batches, whose own law they know.
pytestmark = pytest.mark.filterwarnings("ignore:.*not the tempered posterior")

SAVED = Path(__file__).parents[1] / "fixtures" / "saved"
P = parabolas()
CALLS = {
    "runs": lambda: mb.optimise(regression(), mb.BCOS(0.1, blocks=[1, 2]), 5, batch_size=4, runs=3),
    "prediction": lambda: mb.predict(P, mb.Balanced(0.02), [4, 0, 2], batch_size=1),
    "chains": lambda: mb.sample(
        mb.GaussianStream([1, 2], [0, 1]), mb.RSGLD(0.1, effective_size=2), 20, batch_size=9, runs=2
    ),
}


def drawn(result):
    axes = Figure().subplots(1, 2 if isinstance(result, mb.Chains) else 1)
    figure = result.plot(axes, label=r"_$\oops", color="black")
    figure.draw_without_rendering()
    return figure


@pytest.mark.parametrize("kind", CALLS)
def test_a_result_survives_its_file(kind, tmp_path):
    result = CALLS[kind]()
    result.save(tmp_path / "result.npz")
    loaded = load(tmp_path / "result.npz")
    assert loaded == result and repr(loaded) == repr(result)
    assert drawn(loaded).axes[-1].get_legend() is not None


def test_a_dictionary_holds_copies_of_the_arrays():
    runs = CALLS["runs"]()
    fields = runs.to_dict()
    assert (fields["squared_distance"] == runs.squared_distance).all()
    assert fields["squared_distance"].flags.writeable and not runs.squared_distance.flags.writeable


def test_a_loaded_result_runs_again(tmp_path):
    CALLS["runs"]().save(tmp_path / "runs.npz")
    old = load(tmp_path / "runs.npz")
    again = mb.optimise(old.objective, old.method, old.epochs, batch_size=4, runs=3, seed=old.seed)
    assert again == old


def test_a_users_functions_are_saved_by_name(tmp_path):
    runs = mb.optimise(in_python(P), mb.SGD(0.1), 3, batch_size=1)
    runs.save(tmp_path / "runs.npz")
    loaded = load(tmp_path / "runs.npz")
    assert (loaded.x == runs.x).all()
    with pytest.raises(ValueError, match="gradient was loaded from a file"):
        mb.optimise(loaded.objective, loaded.method, 3, batch_size=1)


@pytest.mark.parametrize(
    ("kind", "column", "values"),
    [
        ("runs", "x_2", lambda result: result.x[:, :, 2]),
        ("runs", "epoch", lambda result: np.tile(result.epochs, 3)),
        ("prediction", "squared_distance", lambda result: result.squared_distance),
        ("chains", "theta_1", lambda result: result.draws[:, :, 1]),
        ("chains", "chain", lambda result: np.repeat([0, 1], 20)),
    ],
)
def test_a_table_keeps_every_digit(kind, column, values, tmp_path):
    result = CALLS[kind]()
    result.save(tmp_path / "table.csv")
    rows = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert [float(row[column]) for row in rows] == values(result).ravel().tolist()


def test_a_prediction_lies_over_its_runs():
    arguments, settings = (P, mb.SGD(0.1), [4, 0, 2]), {"batch_size": 1, "order": "cyclic"}
    figure = drawn(mb.optimise(*arguments, **settings))
    mb.predict(*arguments, **settings).plot(figure.axes)
    real, exact = (line.get_xydata() for line in figure.axes[0].lines)
    np.testing.assert_allclose(real, exact)
    assert real[:, 0].tolist() == [0, 2, 4]


def test_divergent_results_print_and_plot():
    with pytest.warns(DivergenceWarning):
        results = [
            mb.optimise(P, mb.SGD(1e200), [5, 9], batch_size=1, runs=2),
            mb.optimise(P, mb.SGD(3), 100, batch_size=1, runs=2),
            mb.predict(P, mb.SGD(3), 100, batch_size=1),
            mb.sample(P, mb.SGLD(10, effective_size=1), 300, batch_size=1),
            mb.sample(P, mb.SGLD(10, effective_size=1), 3, batch_size=1, burn_in=300),
        ]
    for result in results:
        assert "inf" in repr(result) and "nan" not in repr(result)
        drawn(result)


def test_files_from_the_first_release_still_open():
    runs = load(SAVED / "minibatch_optimisation.npz")
    assert runs.objective == P and runs.method == mb.BCOS(0.1, weight_decay=0.1)
    assert runs.x[0, -1, 0] == pytest.approx(0.732863539)
    exact = load(SAVED / "minibatch_prediction.npz")
    assert (exact.method, exact.order) == (mb.HeavyBall(0.01), "symmetric")
    assert exact.stationary == pytest.approx(2.8016e-8, rel=3e-5) and exact.diverged_at is None
    chains = load(SAVED / "minibatch_chains.npz")
    assert chains.sampler == mb.RSGLD(0.5, effective_size=2) and chains.temperature == 2
    moves = np.diff(chains.draws[:, :, 0], prepend=0) != 0
    assert moves.shape == (2, 20) and (moves.mean(axis=1) == chains.acceptance_rate).all()
