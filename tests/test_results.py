"""Results print, plot, convert, save and load."""

import csv
import inspect
import io
import pickle
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import highline as hl
from highline.base.frozen import Frozen, all_built_in
from highline.results import migrations

SAVED = Path(__file__).parent / "fixtures/saved"
LAW = hl.Problem(hl.PowerLaw(0.2), delta=1.3, noise_std=0.5)
RULE = hl.AdaGradNorm(2.0, 3.0)
KINDS = ("prediction", "simulation", "comparison", "concentration", "fluctuations")


def examples():
    t, statistics = [0, 1, 2], {"gradient": np.square}
    runs = hl.simulate(LAW, RULE, t, d=32, runs=5, seed=1, statistics=statistics)
    return {
        "prediction": hl.predict(LAW, RULE, t, statistics=statistics),
        "simulation": runs,
        "comparison": hl.compare(hl.predict(runs.problem, RULE, t), runs),
        "concentration": hl.concentration(LAW, RULE, t, d=[16, 32], runs=5, seed=1),
        "fluctuations": hl.fluctuations(LAW, RULE, t, d=128),
        "given": hl.Prediction.from_arrays(t, excess_risk=[3, 2, 1]),
    }


@pytest.fixture(scope="module")
def results():
    return examples()


@pytest.fixture(params=[*KINDS, "given"])
def result(request, results):
    return results[request.param]


def test_a_file_holds_the_whole_result(result, tmp_path):
    result.save(tmp_path / "r.npz")
    loaded = hl.load(tmp_path / "r.npz")
    assert loaded == result == pickle.loads(pickle.dumps(result))
    assert str(loaded) == str(result)
    assert 2 < len(str(result).splitlines()) < 15
    assert any(panel.lines for panel in loaded.plot().axes)
    with np.load(tmp_path / "r.npz", allow_pickle=False) as raw:
        assert all(raw[name].dtype != object for name in raw.files)


@pytest.mark.parametrize("kind", KINDS)
def test_format_version_1_still_opens(kind):
    loaded = hl.load(SAVED / f"{kind}.npz")
    assert type(loaded).__name__.lower() == kind
    assert loaded.plot().axes[0].lines
    comparison = loaded.comparisons[1] if kind == "concentration" else loaded
    curves = getattr(comparison, "prediction", loaded)
    assert curves.rule == RULE
    assert_allclose(curves.risk[..., 0], 0.8 + 0.125)
    expected = hl.predict(curves.problem, curves.rule, curves.t, method="eigen").risk
    assert_allclose(
        np.atleast_2d(curves.risk).mean(0), expected, 0.2 if kind == "simulation" else 2e-8
    )


@pytest.mark.parametrize("path", sorted(SAVED.glob("settings/*.npz")), ids=lambda path: path.stem)
def test_every_built_in_setting_of_format_version_1_still_runs(path):
    old = hl.load(path)
    if path.stem == "optim_adamw":
        # Its "eigen" had corrections for a finite d. Those approximated the real steps, as the
        # default does now, so the two may differ by order 1/d.
        again = hl.predict(old.problem, old.rule, old.t)
        assert_allclose(again.risk, old.risk, rtol=1 / old.problem.dimension)
        return
    again = hl.predict(old.problem, old.rule, old.t, method=old.method)
    assert_allclose(again.risk, old.risk, rtol=old.rtol * 2)


# Every class that a released version can have saved. Add to these, and never take one away.
SAVED_NAMES = """
    AdaGrad AdaGradNorm Adam Armijo Asymptotics Averaged BCOS Clipped Comparison Concentration
    Constant Cosine DANA DAdaptation Data Dense Density DoG Eigenvalues Finite Fluctuations Frontier
    Implicit InSteps InverseTime Isotropic LeastSquares LineSearch Linear Logistic MarchenkoPastur
    Momentum Normalised OptimalSchedule PhaseDiagram PhaseRetrieval Polyak PowerLaw PowerLawFit
    PowerTerm Prediction Problem RMSprop RMSpropNorm RandomFeatures Resolvent Scaled ScalingLaw
    Schedule ScheduleFree SignSGD Simulation Spline StochasticPolyak Tuning UserCode
    WarmupStableDecay WeightDecay optim.Adagrad optim.Adam optim.AdamW optim.RMSprop optim.SGD
    minibatch.BCOS minibatch.Balanced minibatch.Chains minibatch.GaussianStream minibatch.HeavyBall
    minibatch.IMEXAdam minibatch.Implicit minibatch.LeastSquares minibatch.Logistic minibatch.MHBT
    minibatch.Objective minibatch.Optimisation minibatch.Prediction minibatch.RSGLD minibatch.SGD
    minibatch.SGLD minibatch.SSA2 BrokenLine Forecast LogFit LogSchedule LogTuning logs.Support
    Buffer CriticalBatchSize MeanSquaredError Sweep optim.DANA optim.Lion optim.LionUpdate
    CrossEntropy FiniteOutputs Mixture TwoLayer
"""


def test_every_name_that_was_ever_saved_is_known():
    assert {
        migrations.RENAMED.get(name, name) for name in SAVED_NAMES.split()
    } <= all_built_in().keys()


def test_a_renamed_class_opens_through_its_migration(monkeypatch):
    monkeypatch.setitem(migrations.RENAMED, "AdaGradNorm", "Constant")
    monkeypatch.setitem(migrations.MIGRATIONS, "Constant", lambda old: {"gamma": old["eta"]})
    assert hl.load(SAVED / "prediction.npz").rule == hl.Constant(2.0)


def test_half_precision_features_of_release_2_get_back_their_weak_directions():
    problem = hl.load(SAVED / "migrated/half_precision.npz").problem
    rows, labels = problem.spectrum.features, problem.spectrum.labels
    assert problem.noise_std**2 == pytest.approx(np.linalg.lstsq(rows, labels)[1][0] / len(rows))


def test_no_class_skips_the_checks_of_its_fields():
    for cls in filter(lambda cls: cls._checks, all_built_in().values()):
        for parent in cls.__mro__[: cls.__mro__.index(Frozen)]:
            if "__post_init__" in vars(parent):
                assert "super().__post_init__()" in inspect.getsource(parent.__post_init__), parent


def test_a_loaded_simulation_repeats(results, tmp_path):
    results["simulation"].save(tmp_path / "r.npz")
    old = hl.load(tmp_path / "r.npz")
    again = hl.simulate(old.problem, old.rule, old.t, runs=old.runs, seed=old.seed)
    assert_array_equal(again.risk, old.risk)


def test_a_users_code_is_saved_by_name_only(tmp_path):
    def halving(t):
        return 0.5**t

    runs = hl.simulate(LAW, hl.Schedule(halving), 1, d=64, runs=5, seed=0)
    curve = hl.predict(runs.problem, runs.rule, runs.t)
    runs.save(tmp_path / "r.npz")
    loaded = hl.load(tmp_path / "r.npz")
    assert "halving" in str(loaded)
    assert hl.compare(curve, loaded).deviation == hl.compare(curve, runs).deviation
    with pytest.raises(ValueError, match="halving was loaded from a file"):
        hl.predict(loaded.problem, loaded.rule, 1)


def test_a_csv_keeps_every_digit(results, tmp_path):
    results["simulation"].save(tmp_path / "r.csv")
    table = np.genfromtxt(tmp_path / "r.csv", delimiter=",", names=True)
    assert_array_equal(table["risk"].reshape(5, 3), results["simulation"].risk)
    assert_array_equal(table["run"], np.repeat(range(5), 3))


def test_users_text_stays_text(tmp_path):
    name = '=SUM(1,"2")\n/../é'
    curve = hl.predict(LAW, RULE, 1, statistics={name: np.square})
    curve.save(tmp_path / "r.csv")
    curve.save(tmp_path / "r.npz")
    with open(tmp_path / "r.csv", newline="", encoding="utf-8") as stream:
        assert next(csv.reader(stream))[-1] == f"statistic:{name}"
    assert list(hl.load(tmp_path / "r.npz").statistics) == [name]
    figure = curve.plot(label=r"_cost $\nonsense$")
    figure.savefig(io.BytesIO())
    assert "_cost" in figure.axes[0].get_legend().get_texts()[0].get_text()


def test_results_overlay(results):
    figure, axes = plt.subplots(1, 2)
    assert results["simulation"].plot(axes, label="SGD") is figure
    results["prediction"].plot(axes, color="black")
    assert_array_equal(axes[0].lines[1].get_ydata(), results["prediction"].risk)
    assert axes[1].lines[1].get_color() == "black"
    with pytest.raises(ValueError, match="2 matplotlib Axes"):
        results["prediction"].plot([*axes, axes[0]])


@pytest.mark.filterwarnings("ignore::highline.DivergenceWarning")
@pytest.mark.parametrize("gamma", [1, 3])
def test_underflow_and_divergence_can_be_drawn(gamma):
    runs = hl.simulate(hl.Problem(hl.Isotropic()), hl.Constant(gamma), 2000, d=64, runs=5, seed=0)
    figure = hl.compare(hl.predict(runs.problem, runs.rule, runs.t), runs).plot()
    figure.savefig(io.BytesIO())
    assert figure.axes[0].get_yscale() == "log"


def test_to_dict_gives_copies(results):
    curve = results["prediction"]
    curve.to_dict()["risk"][:] = 0
    assert_array_equal(curve.to_dict()["risk"], curve.excess_risk + 0.125)


def test_a_failed_save_loses_nothing(results, tmp_path, monkeypatch):
    def full_disk(stream, **arrays):
        stream.write(b"half")
        raise OSError(28, "No space left on device")

    (tmp_path / "r.npz").write_text("precious")
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match=r"No space.*r\.npz"):
        results["prediction"].save(tmp_path / "r.npz")
    with pytest.raises(ValueError, match=r"\.npz or \.csv"):
        results["prediction"].save(tmp_path / "r.txt")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_files_that_are_not_results(tmp_path):
    path, good = tmp_path / "r.npz", (SAVED / "prediction.npz").read_bytes()
    with np.load(SAVED / "prediction.npz") as raw:
        entries = dict(raw)

    def refused(message):
        with pytest.raises(ValueError, match=message):
            hl.load(path)

    for length in 0, 10, len(good) // 2, len(good) - 5:
        path.write_bytes(good[:length])
        refused("truncated")
    path.write_bytes(good.replace(entries["risk"].tobytes(), bytes(24)))
    refused("damaged")
    np.savez(path, x=np.ones(3))
    refused("not a result saved by highline")
    np.savez(path, **entries | {"format_version": 2})
    refused("format version 2.*upgrade")
    np.savez(path, **entries | {"risk": np.array([print], dtype=object)})
    refused("damaged.*allow_pickle")
    del entries["risk"]
    np.savez(path, **entries)
    refused("damaged.*risk")


def test_a_single_time_is_drawn_as_a_point():
    assert hl.predict(LAW, RULE, [5]).plot().axes[0].lines[0].get_marker() == "o"


def test_a_band_has_no_corner_off_its_logarithmic_axes():
    runs = hl.simulate(hl.Problem(hl.Isotropic()), hl.Constant(1), 1000, d=32, runs=5, seed=0)
    assert runs.risk.min() == 0
    (outline,) = runs.plot().axes[0].collections[0].get_paths()
    assert outline.vertices.min() > 0


def test_a_concentration_prints_the_seed_that_repeats_it():
    result = hl.concentration(LAW, RULE, 1, d=[32, 64], runs=5, seed=12345)
    assert "seed 12345" in str(result)


@pytest.mark.parametrize("kind", KINDS)
def test_styles_may_be_abbreviated(results, kind):
    line = results[kind].plot(c="red", ls=":").axes[0].lines[0]
    assert (line.get_color(), line.get_linestyle()) == ("red", ":")


@pytest.mark.parametrize("horizon", [10, 1000])
def test_a_cosine_does_not_stretch_its_axis_to_a_rounded_zero(horizon):
    rule = hl.Schedule(lambda t: np.cos(np.pi / 2 * t / horizon) ** 2)
    panel = hl.predict(LAW, rule, horizon).plot().axes[1]
    assert panel.get_yscale() == "linear"
    assert panel.lines[0].get_ydata()[-1] == 0
