"""The references of the validation report, and the commands that validate and draw."""

import ast
import math
import subprocess
import sys
import types
from concurrent.futures import Executor, Future

import matplotlib.pyplot as plt
import mpmath
import numpy as np
import pytest

from figures import __main__ as redraw
from figures import common
from validation import __main__ as report
from validation import planted_bugs
from validation.checks.harness import Check, worst_point
from validation.references import expectation, laplace, laws, volterra

ISOTROPIC = laws.LeastSquares(laws.Atoms((1.0,)), noise_std=0.5)


def isotropic_excess_risk(gamma, t):
    floor = gamma * 0.5**2 / (4 - 2 * gamma)
    return floor + (0.5 - floor) * np.exp(-gamma * (2 - gamma) * t)


def test_the_references_import_nothing_from_the_package():
    files = list((planted_bugs.ROOT / "validation" / "references").glob("*.py"))
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
    names = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    names |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert "mpmath" in names
    assert not [name for name in names if name.startswith(("highline", "validation.checks"))]


@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize(
    ("law", "density", "support"),
    [
        (laws.PowerLaw(0.2), lambda x: 0.8 * x**-0.2, (0, 1)),
        (
            laws.MarchenkoPastur(0.25),
            lambda x: mpmath.sqrt((x - 0.25) * (2.25 - x)) / (0.5 * mpmath.pi * x),
            (0.25, 2.25),
        ),
    ],
)
def test_a_laws_transforms_are_integrals_of_its_density(law, density, support, k):
    heat = mpmath.quad(lambda x: density(x) * x**k * mpmath.exp(-3 * x), support)
    assert law.heat(k, np.array([3.0]))[0] == pytest.approx(float(heat), rel=1e-12)
    z = mpmath.mpc(-0.5, 1)
    stieltjes = mpmath.quad(lambda x: density(x) * x**k / (x + z), support)
    assert complex(law.stieltjes(k, z)) == pytest.approx(complex(stieltjes), rel=1e-12)


def test_the_volterra_solver_matches_the_isotropic_closed_form():
    found = volterra.solve(ISOTROPIC, volterra.schedule(lambda t: 0.7), 2.0, steps=8, levels=4)
    gap = np.abs(found.risk / (0.125 + isotropic_excess_risk(0.7, found.t)) - 1).max()
    assert gap < found.error < 1e-8


def test_the_volterra_solver_keeps_adagrad_norms_conservation_law():
    problem = ISOTROPIC._replace(noise_std=0.0)
    found = volterra.solve(problem, volterra.adagrad_norm(1, 1), 2.0, steps=8, levels=4)
    distance = 1 - 4 * (1 / found.rate - 1) - 2 * np.log(found.rate)
    np.testing.assert_allclose(2 * found.risk, distance, rtol=1e-8)


def test_the_volterra_solver_refuses_a_grid_that_is_too_coarse():
    with pytest.raises(ArithmeticError, match="too few"):
        volterra.march(ISOTROPIC, volterra.schedule(lambda t: 1.0), 2.0, steps=1)


@pytest.mark.parametrize("t", [0.1, 5.0, 1e9])
def test_laplace_inversion_matches_the_isotropic_closed_form(t):
    expected = isotropic_excess_risk(0.7, t)
    assert laplace.excess_risk(ISOTROPIC, 0.7, t) == pytest.approx(expected, rel=1e-14)


def test_the_mean_risk_matches_the_isotropic_closed_form():
    d, step = 5, 0.8 / 5
    risks = expectation.mean_risk(np.eye(d), np.full(d, d**-0.5), 0.0, [0.8] * 10)
    np.testing.assert_allclose(risks, (1 - 2 * step + (d + 2) * step**2) ** np.arange(11) / 2)


def test_a_curve_is_shown_where_it_is_worst_for_its_tolerance():
    check = worst_point("curve", [0, 1.5, 2.1], [0, 1, 2], [0.1, 1, 0.01])
    assert check == Check("curve", 2.1, 2, 0.01)
    assert not check.passed


@pytest.mark.parametrize("bad", [math.nan, math.inf, 0.0])
def test_one_bad_point_fails_a_curve(bad):
    assert not worst_point("curve", [1, bad, 1.05], [1, 1, 1], 0.1).passed


class InThisProcess(Executor):
    """Another process would not see the modules that a test makes up."""

    def submit(self, task, *arguments):
        future = Future()
        future.set_result(task(*arguments))
        return future


def crash():
    yield Check("before the crash", 1, 1, 0)
    raise ZeroDivisionError


@pytest.mark.parametrize(
    ("run", "status", "shown"),
    [
        (lambda: [Check("near", 1.25, 1.5, 0.2)], 0, "2 passed, 0 missed, 0 crashed"),
        (lambda: [Check("far", 1.25, 1.5, 0.2, relative=False)], 1, "1 passed, 1 missed"),
        (crash, 3, "ZeroDivisionError"),
        (sys.exit, 3, "SystemExit"),
        (list, 3, "checked nothing"),
    ],
)
@pytest.mark.parametrize("names", [[], ["first", "last"]])
def test_the_report_exits_with_its_verdict(monkeypatch, capsys, run, status, shown, names):
    monkeypatch.setattr(report, "ProcessPoolExecutor", lambda *_: InThisProcess())
    modules = {"first": run, "last": lambda: [Check("still runs", 0.123456, 0.125, 0.1)]}
    for name, rows in modules.items():
        module = types.SimpleNamespace(run=rows)
        monkeypatch.setitem(sys.modules, f"validation.checks.{name}", module)
    monkeypatch.setattr(report, "available", lambda: list(modules))
    assert report.main(names) == status
    output = capsys.readouterr().out
    assert shown in output
    row = next(line for line in output.splitlines() if "still runs" in line)
    assert row.split()[:3] == ["ok", "0.123456", "0.125"]
    assert planted_bugs.caught(subprocess.CompletedProcess([], status, output)) is (status == 1)


def test_a_crash_of_python_itself_is_not_a_caught_fault():
    assert not planted_bugs.caught(subprocess.CompletedProcess([], 1, "Traceback\nSyntaxError"))


@pytest.mark.parametrize(
    ("command", "found", "hidden"),
    [(report, "volterra", "harness"), (redraw, "figure1_concentration", "common")],
)
def test_the_commands_find_their_modules_and_refuse_others(capsys, command, found, hidden):
    assert found in command.available()
    with pytest.raises(SystemExit, match="2"):
        command.main([hidden])
    assert f"named {hidden}; choose from" in capsys.readouterr().err


@pytest.mark.parametrize("bug", planted_bugs.BUGS, ids=lambda bug: bug.name)
def test_each_bug_can_still_be_planted(bug):
    source = planted_bugs.planted(bug, planted_bugs.ROOT)
    assert f"({bug.factor} * {bug.expression})" in source
    ast.parse(source)


def test_planted_bugs_reach_every_check():
    assert {name for bug in planted_bugs.BUGS for name in bug.checks} == set(report.available())


def test_a_bug_whose_line_is_gone_is_an_error():
    gone = planted_bugs.BUGS[0]._replace(expression="no such line")
    with pytest.raises(LookupError, match="no longer holds"):
        planted_bugs.planted(gone, planted_bugs.ROOT)


def test_the_quick_report_runs_only_short_forms(monkeypatch, capsys):
    rows = [Check("first", 1, 2, 0), Check("second", 1, 1, 0)]
    for name, forms in {"short": {"quick": lambda: rows}, "long": {}}.items():
        module = types.SimpleNamespace(run=crash, **forms)
        monkeypatch.setitem(sys.modules, f"validation.checks.{name}", module)
    monkeypatch.setattr(report, "available", lambda: ["short", "long"])
    for flags, totals in ([], "1 passed, 1 missed"), (["--first-miss"], "0 passed, 1 missed"):
        assert report.main(["--quick", *flags]) == 1
        assert f"{totals}, 0 crashed" in capsys.readouterr().out


@pytest.mark.parametrize("broken", [lambda quick: 1 / 0, lambda quick: sys.exit("no data")])
def test_a_broken_figure_fails_the_command_but_spares_others(monkeypatch, tmp_path, capsys, broken):
    def small(quick):
        return plt.figure(figsize=(1, 1))

    for name, draw in {"broken": broken, "small": small}.items():
        monkeypatch.setitem(sys.modules, f"figures.{name}", types.SimpleNamespace(draw=draw))
    monkeypatch.setattr(redraw, "available", lambda: ["broken", "small"])
    assert redraw.main(["--quick", "--out", str(tmp_path / "new")]) == 1
    assert [file.name for file in (tmp_path / "new").iterdir()] == ["small.png"]
    assert "Failed: broken" in capsys.readouterr().err


def test_reduced_figures_do_not_replace_the_real_ones(monkeypatch, tmp_path):
    monkeypatch.setattr(common, "QUICK_FOLDER", tmp_path / "quick")
    assert redraw.main(["--quick", "figure5_two_eigenvalues"]) == 0
    assert (tmp_path / "quick" / "figure5_two_eigenvalues.png").read_bytes().startswith(b"\x89PNG")


def test_each_figure_is_committed_small_and_shown_in_the_manual():
    pages = (planted_bugs.ROOT / "docs").glob("*.md")
    manual = "".join(page.read_text(encoding="utf-8") for page in pages)
    for name in redraw.available():
        assert (common.FOLDER / f"{name}.png").stat().st_size < 300_000, name
        assert f"figures/{name}.png" in manual, name
