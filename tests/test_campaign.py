"""The campaign of random calls covers its table, and catches what it is meant to."""

import contextlib
import dataclasses
import re

import numpy as np
import pytest

import highline as hl
from validation.checks import campaign
from validation.checks.campaign import calls, trial

CALL = "hl.predict(hl.Problem(hl.Eigenvalues([1, 0.3]), noise_std=0.5), hl.Constant(0.5), [1, 4])"


def verdict(source):
    *_, outcome = trial.outcomes(source)
    return outcome


def test_a_campaign_repeats_and_uses_every_line_of_its_table():
    drawn = [calls.draw(0, index) for index in range(campaign.CALLS)]
    assert calls.draw(0, 7) == drawn[7] != calls.draw(1, 7)
    text = "\n".join(call.source for call in drawn)
    for lines in calls.CHOICES.values():
        for line in lines:
            pieces = re.split(r"\{\w+\}", line.partition("#")[0].rstrip())
            assert re.search(".*".join(map(re.escape, pieces)), text), line


def test_a_right_call_passes_every_judge():
    outcome = verdict(CALL)
    assert len(outcome.judges) == len(trial.JUDGES)
    assert not outcome.failure and not outcome.misses


@pytest.mark.parametrize(
    ("error", "judges"),
    [
        (lambda rtol: 3 * rtol, {"tighter_solve", "laplace_inversion", "scipy_twin"}),
        # A tighter solve shares this one, so only a reference can see it.
        (lambda rtol: 3e-8, {"laplace_inversion", "scipy_twin"}),
    ],
)
def test_a_planted_error_of_three_times_rtol_is_caught(monkeypatch, error, judges):
    def planted(*arguments, **keywords):
        curve = predict(*arguments, **keywords)
        factor = 1 + error(curve.rtol)
        return dataclasses.replace(
            curve, risk=factor * curve.risk, excess_risk=factor * curve.excess_risk
        )

    predict = hl.predict
    monkeypatch.setattr(hl, "predict", planted)
    assert {miss.split(":")[0] for miss in verdict(CALL).misses} == judges
    assert "wrong" in campaign.faults(verdict(CALL))


@pytest.mark.parametrize(
    ("rule", "named_time", "fault"),
    [
        ("hl.Momentum(hl.Polyak(), 2)", 2.0, "shortened"),
        ("hl.Momentum(hl.Polyak(), 2)", 3.5, "failed"),
        ("hl.Momentum(hl.Polyak(), 2)", 0.0, "failed"),
        ("hl.Momentum(hl.Constant(0.5), 2)", 2.0, "failed"),
        ("hl.Polyak()", 2.0, "failed"),
    ],
)
def test_only_adaptive_momentum_may_be_refused_and_only_with_advice_that_works(
    monkeypatch, rule, named_time, fault
):
    def refusing(problem, rule, t, **keywords):
        if np.max(t) > 3:
            raise hl.SolverError("end earlier", named_time)
        return predict(problem, rule, t, **keywords)

    predict = hl.predict
    monkeypatch.setattr(hl, "predict", refusing)
    found = campaign.faults(verdict(CALL.replace("hl.Constant(0.5)", rule)))
    assert set(found) - {"slow"} == {fault}


def test_a_call_that_raises_or_hangs_is_a_failure():
    assert "gamma must be" in verdict(CALL.replace("Constant(0.5)", "Constant(-1)")).failure
    with contextlib.closing(trial.Worker(limit=0.1)) as worker:
        assert worker.attempt("hl.predict(__import__('time').sleep(60))").failure == (
            "no answer in 0.1 s"
        )
