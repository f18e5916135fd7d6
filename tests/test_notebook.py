"""Results as tables, and the choices that a plot of curves offers."""

import io
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import highline as hl
from highline.base.frozen import all_built_in
from highline.results.base import Result

SAVED = {
    path.stem: hl.load(path) for path in (Path(__file__).parent / "fixtures/saved").glob("*.npz")
}
LAW = hl.Problem(hl.PowerLaw(0.2), delta=1.3, noise_std=0.5)
RULE = hl.AdaGradNorm()


def test_the_saved_files_cover_every_kind_of_result():
    kinds = {
        cls for cls in all_built_in().values() if issubclass(cls, Result) and "_table" in vars(cls)
    }
    assert kinds - {Result} <= {type(result) for result in SAVED.values()}


@pytest.mark.parametrize("name", sorted(SAVED))
def test_a_frame_is_the_csv_file_and_may_be_changed(name, tmp_path):
    result = SAVED[name]
    result.save(tmp_path / "table.csv")
    frame = result.to_frame()
    written = pd.read_csv(tmp_path / "table.csv")
    pd.testing.assert_frame_equal(frame.replace("", np.nan), written, check_dtype=False)
    frame.iloc[0, -1] = frame.iloc[-1, -1]
    assert result == hl.load(Path(__file__).parent / f"fixtures/saved/{name}.npz")


@pytest.mark.parametrize("name", ["simulation", "comparison_with_bands", "fluctuations"])
def test_everything_in_a_panel_follows_the_chosen_quantity_and_clock(name):
    result = SAVED[name]
    curves = getattr(result, "simulation", None) or getattr(result, "prediction", result)
    (panel,) = result.plot(quantities="excess_risk", x="iterations").axes
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("iterations", "excess risk")
    assert_allclose(panel.lines[0].get_ydata(), np.atleast_2d(curves.excess_risk).mean(axis=0))
    steps = curves.t * curves.problem.dimension
    for line in filter(lambda line: len(line.get_xdata()), panel.lines):
        assert_array_equal(line.get_xdata(), steps)
    (band,) = panel.collections
    assert band.get_paths()[0].vertices[:, 0].max() == steps.max()


def test_asymptotes_follow_the_quantities():
    curve = hl.predict(LAW, RULE, 1e8, statistics={"cost $": np.square})
    names = ["learning_rate", "cost $", "excess_risk", "risk"]
    figure = curve.plot(quantities=names, asymptotes=hl.asymptotics(LAW, RULE))
    figure.savefig(io.BytesIO())
    assert [len(panel.lines) for panel in figure.axes] == [2, 1, 2, 2]
    for panel in figure.axes:
        ends = [line.get_ydata()[-1] for line in panel.lines]
        assert ends[-1] == pytest.approx(ends[0], rel=0.02)
    assert_array_equal(figure.axes[1].lines[0].get_ydata(), curve.statistics["cost $"])


def test_asymptotes_lie_over_runs_too():
    runs = SAVED["simulation"]
    laws = hl.asymptotics(LAW, runs.rule)
    _, law = runs.plot(quantities="excess_risk", asymptotes=laws).axes[0].lines
    assert_allclose(law.get_ydata(), laws.excess_risk(law.get_xdata()))


@pytest.mark.parametrize(("count", "shown"), [(20, 20), (21, 8)])
def test_only_a_long_table_is_printed_in_part(count, shown):
    text = str(hl.Prediction.from_arrays(range(count), risk=np.full(count, 0.25)))
    assert text.count("0.25") == shown
    assert (f"({shown} of {count} rows)" in text) == (shown < count)


@pytest.mark.parametrize(("shuffle", "samples"), [(False, [4, 12, 16]), (True, [4, 10, 14])])
def test_samples_count_a_short_last_batch_as_short(shuffle, samples):
    problem = hl.Problem.from_data(np.random.default_rng(0).normal(size=(10, 2)), np.ones(10))
    runs = hl.simulate(
        problem, hl.Constant(0.1), iterations=[1, 3, 4], batch_size=4, shuffle=shuffle, seed=0
    )
    assert runs.plot(x="samples").axes[0].lines[0].get_xdata().tolist() == samples


def test_a_single_axes_takes_the_risk_or_the_quantity_named():
    curve, (figure, panel) = SAVED["probe_prediction"], plt.subplots()
    assert curve.plot(panel) is figure
    curve.plot(panel, quantities=["test_risk"])
    drawn = [line.get_ydata() for line in panel.lines]
    assert_array_equal(drawn, [curve.risk, curve.test_risk, curve.test_risk])


@pytest.mark.parametrize("name", ["prediction", "minibatch_prediction"])
def test_a_label_is_mathematics_only_on_request(name):
    def entry(**options):
        legend = SAVED[name].plot(label=r"$\eta$", **options).axes[0].get_legend()
        return legend.get_texts()[0].get_text()

    assert (entry(), entry(latex=True)) == (r"\$\eta\$", r"$\eta$")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantities": "loss"}, "quantities.*excess_risk"),
        ({"quantities": "test_risk"}, "quantities.*excess_risk"),
        ({"quantities": []}, "quantities"),
        ({"quantities": ["risk", "risk"]}, "repeat"),
        ({"x": "epochs"}, "iterations"),
        ({"x": "samples"}, "at_dimension"),
        ({"label": r"$\nonsense$", "latex": True}, "typeset"),
    ],
)
def test_a_faulty_choice_is_refused_before_a_figure_is_made(options, message):
    with pytest.raises(ValueError, match=message):
        SAVED["prediction"].plot(**options)
    assert not plt.get_fignums()
