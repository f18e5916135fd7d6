"""Phase diagrams: their numbers, their marked cells, their files and their plot."""

import csv
import math
import signal
import threading
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import highline as hl
from highline.analysis import phases
from highline.cli.main import main

SAVED = Path(__file__).parent / "fixtures" / "saved"
ADAGRAD = hl.AdaGradNorm()


def troubled(problem):
    """Diverges at β = 0.5, and fails at δ = 0.25."""
    if problem.delta == 0.25:
        raise RuntimeError("=no rule here")
    return hl.Constant(100 if problem.spectrum.beta == 0.5 else 1)


@pytest.fixture(scope="module")
def marked():
    with pytest.warns((hl.DivergenceWarning, hl.ValidityWarning)) as caught:
        diagram = hl.phase_diagram(troubled, beta=[0.5, 0], delta=[0, 0.25, 1.5])
    assert [w.category for w in caught] == [hl.DivergenceWarning, hl.ValidityWarning]
    return diagram


def test_adagrad_matches_theory_away_from_the_critical_line():
    beta, delta = np.linspace(0, 0.95, 6), np.linspace(0, 2, 41)
    diagram = hl.phase_diagram(ADAGRAD, beta=beta, delta=delta)
    total = np.add.outer(beta, delta).round(9)
    theory = np.where(total < 1, total - 2, 1 - 2 / np.maximum(total, 1))
    theory[total >= 2] = np.nan
    np.testing.assert_allclose(diagram.theory_excess_risk_exponent, theory, atol=1e-12)
    gap = np.abs(diagram.excess_risk_exponent - theory)
    assert gap[(np.abs(total - 1).round(9) >= 0.3) & (total < 2)].max() < 0.025
    # The measurement owes nothing to theory: near the line, the gap is real.
    assert 0.07 < np.nanmax(gap) < 0.1
    assert np.array_equal(np.isnan(diagram.learning_rate_exponent), total >= 2)
    names = ["steady rate", "critical", "vanishing rate"]
    phase = np.select([total < 1, total == 1, total < 2], names, "infinite initial risk")
    assert np.array_equal(diagram.phase, phase)
    assert diagram.failures == ()


@pytest.mark.parametrize("rule", [hl.Constant(1), ADAGRAD, hl.Polyak(), hl.LineSearch()], ids=repr)
@pytest.mark.parametrize("noise", [0, 1])
def test_other_rules_and_noise(rule, noise):
    diagram = hl.phase_diagram(rule, beta=[0.2], delta=[0.2, 1.2], noise_std=noise)
    for name in "excess_risk_exponent", "learning_rate_exponent":
        theory = getattr(diagram, f"theory_{name}")
        np.testing.assert_allclose(getattr(diagram, name), theory, atol=0.005, equal_nan=False)


@pytest.mark.parametrize("t_max", [3, 1e3, 1e12])
def test_a_slope_is_the_local_one_at_t_max(t_max):
    problem = hl.Problem(hl.PowerLaw(0.5), delta=0.6)
    curve = hl.predict(problem, ADAGRAD, t_max * np.exp([-1e-3, 1e-3]), rtol=1e-11)
    diagram = hl.phase_diagram(ADAGRAD, beta=0.5, delta=0.6, t_max=t_max)
    for name in "excess_risk", "learning_rate":
        slope = np.diff(np.log(getattr(curve, name))) / 2e-3
        tolerance = 1e-5 if t_max > 10 else 3e-4
        assert getattr(diagram, f"{name}_exponent") == pytest.approx(slope[None], abs=tolerance)


def test_a_rule_without_a_theory_is_still_measured():
    diagram = hl.phase_diagram(hl.Schedule(lambda t: (1 + t) ** -0.25), beta=0.2, delta=[0.3, 1.3])
    assert diagram.learning_rate_exponent[0] == pytest.approx([-0.25, -0.25], abs=1e-6)
    assert diagram.excess_risk_exponent[0] == pytest.approx([-1.125, -0.375], abs=1e-3)
    assert np.isnan(diagram.theory_excess_risk_exponent).all()
    assert (diagram.phase == "unknown").all()
    assert [panel.get_title() for panel in diagram.plot().axes] == ["excess risk", "learning rate"]
    four = diagram.plot(plt.subplots(2, 2)[1]).axes
    assert [panel.axison for panel in four] == [True, True, False, False]


def test_cells_that_diverge_or_fail_are_marked_and_the_rest_go_on(marked):
    assert marked.phase.tolist() == [
        ["diverged", "failed", "infinite initial risk"],
        ["steady rate", "failed", "steady rate"],
    ]
    expected = [[np.nan] * 3, [-2, np.nan, -0.5]]
    np.testing.assert_allclose(marked.excess_risk_exponent, expected, atol=1e-4)
    assert [cell[:2] for cell in marked.failures] == [(0, 0), (0, 1), (1, 1)]
    assert "infinite from t =" in marked.failures[0][2]
    assert "2 of 6 cells failed, the first at beta = 0.5, delta = 0.25: Runtime" in str(marked)


def test_a_curve_that_vanishes_has_no_slope():
    with pytest.warns(hl.ValidityWarning, match="excess risk is below 1e-280"):
        diagram = hl.phase_diagram(hl.Constant(1), beta=[-23, 0], delta=0)
    assert diagram.phase.ravel().tolist() == ["failed", "steady rate"]
    with pytest.warns(hl.ValidityWarning, match="learning rate is below"):
        diagram = hl.phase_diagram(hl.Constant(0), beta=0, delta=0)
    assert diagram.excess_risk_exponent.item() == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"rule": hl.Polyak}, TypeError, "add parentheses"),
        ({"rule": "polyak"}, TypeError, "rule must be a Rule"),
        ({"rule": lambda problem: 0.5}, TypeError, "function `rule` returns must be a Rule"),
        ({"rule": hl.Rule()}, TypeError, "must define rate"),
        ({"beta": [0, 1]}, ValueError, "beta must be finite and below 1"),
        ({"beta": []}, ValueError, "not empty"),
        ({"delta": [[0, 1]]}, ValueError, "delta must be .*dimensional"),
        ({"delta": [-1]}, ValueError, r"delta\[0\] is -1"),
        ({"noise_std": -1}, ValueError, "noise_std"),
        ({"t_max": 0}, ValueError, "t_max"),
        ({"t_max": math.inf}, ValueError, "t_max"),
        ({"rtol": 0}, ValueError, "rtol"),
        ({"executor": 4}, TypeError, "executor must be"),
        ({"beta": np.zeros(10**5), "delta": np.zeros(10**5)}, ValueError, "HIGHLINE_MAX_SECONDS"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        hl.phase_diagram(**{"rule": ADAGRAD, "beta": [0.2], "delta": [0.3], **change})


def test_ctrl_c_ends_a_sweep_inside_a_slow_cell(monkeypatch):
    finished, first = [], threading.Lock()

    def slow(problem):
        if first.acquire(blocking=False):
            signal.raise_signal(signal.SIGINT)
        return hl.Momentum(hl.DoG(), friction=1e-4)

    monkeypatch.setattr(phases, "_measured", lambda cell, *_: finished.append(cell) or cell)
    with pytest.raises(KeyboardInterrupt):
        hl.phase_diagram(slow, beta=[0, 0.1], delta=np.linspace(0, 1, 50), rtol=1e-8)
    assert not finished


def test_saving(marked, tmp_path):
    marked.save(tmp_path / "diagram.npz")
    loaded = hl.load(tmp_path / "diagram.npz")
    assert str(loaded) == str(marked)
    np.testing.assert_equal({**loaded.to_dict(), "rule": troubled}, marked.to_dict())
    with pytest.raises(ValueError, match="loaded from a file"):
        hl.phase_diagram(loaded.rule, beta=0, delta=0)

    marked.save(tmp_path / "diagram.csv")
    with (tmp_path / "diagram.csv").open(encoding="utf-8") as stream:
        rows = list(csv.DictReader(stream))
    assert (rows[5]["beta"], rows[5]["delta"], rows[5]["reason"]) == ("0.0", "1.5", "")
    assert float(rows[5]["excess_risk_exponent"]) == marked.excess_risk_exponent[1, 2]
    assert rows[4]["reason"] == "RuntimeError: =no rule here"


def test_the_saved_file_of_the_first_release():
    diagram = hl.load(SAVED / "phase_diagram.npz")
    assert diagram.rule == hl.Constant(5)
    assert diagram.phase.tolist() == [
        ["diverged", "diverged"],
        ["steady rate", "infinite initial risk"],
    ]
    assert diagram.excess_risk_exponent[1, 0] == pytest.approx(-1, abs=1e-4)
    assert "2 of 4 cells diverged" in str(diagram)
    assert len(diagram.plot().axes) == 4


def test_the_plot(marked):
    figure = marked.plot(label="$1 or $2", cmap="magma")
    figure.canvas.draw()
    risk, _, gap, _ = figure.axes
    assert (risk.get_xlabel(), risk.get_ylabel()) == ("δ", "β")
    assert risk.get_title() == r"\$1 or \$2: excess risk"
    mesh = risk.collections[-1]
    assert mesh.get_cmap().name == "magma"
    # β was given in descending order.
    np.testing.assert_equal(mesh.get_array().filled(np.nan), marked.excess_risk_exponent[::-1])
    for line, total in zip(risk.lines, (1, 2), strict=True):
        assert line.get_xydata().sum(axis=1) == pytest.approx([total, total])
    entries = [text.get_text() for text in gap.get_legend().get_texts()]
    assert entries == ["β + δ = 1", "β + δ = 2", "infinite initial risk", "diverged", "failed"]


def test_a_single_cell_without_a_value_prints_and_plots():
    diagram = hl.phase_diagram(ADAGRAD, beta=0.5, delta=2)
    assert "infinite initial risk" in str(diagram)
    assert diagram.plot().axes[0].texts[0].get_text() == "no cell has a value"


def test_the_command(tmp_path, capsys):
    out, plot = tmp_path / "phases.npz", tmp_path / "phases.pdf"
    flags = "--rule polyak --beta=-0.5:0.5:3 --delta 0,0.5 1.7 --noise-std 0.5 --t-max 1e9"
    assert main(["phase", *flags.split(), "--out", str(out), "--plot", str(plot)]) == 0
    grid = {"beta": [-0.5, 0, 0.5], "delta": [0, 0.5, 1.7]}
    expected = hl.phase_diagram(hl.Polyak(), noise_std=0.5, t_max=1e9, **grid)
    assert hl.load(out) == expected
    assert capsys.readouterr().out == f"{expected}\n"
    assert plot.read_bytes().startswith(b"%PDF")


def test_the_command_with_two_rules(tmp_path):
    flags = "--rule polyak --rule line-search --beta 0 --delta 0"
    assert main(["phase", *flags.split(), "--out", str(tmp_path / "two.csv")]) == 0
    with (tmp_path / "two.csv").open(encoding="utf-8") as stream:
        found = {row["rule"]: float(row["excess_risk_exponent"]) for row in csv.DictReader(stream)}
    assert found == pytest.approx({"polyak": -2, "line-search": -1}, abs=1e-3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--beta 0:0.9", "FIRST:LAST:COUNT"),
        ("--beta low", "FIRST:LAST:COUNT"),
        ("--beta 0:1:5", "below 1"),
        ("--delta 0:1:2.5", "whole number"),
        ("--delta 0:1:1", "at least 2"),
        ("--delta 0:inf:3", "finite"),
        ("--delta 0:1:1e15", "memory"),
        ("--rule polyak --rule dog --plot both.png", "one --rule"),
    ],
)
def test_the_command_refuses_bad_input_in_one_line(flags, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["phase", *flags.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
