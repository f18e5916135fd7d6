"""The explorer without a browser: its address, its computations, and the Python that it shows."""

import io
import queue
import re
import sys
import threading
from urllib.parse import parse_qsl

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import highline as hl
from highline.cli.main import main
from highline.explorer import address, plane, work
from highline.explorer.controls import ALGORITHM, CONTROLS, MENUS, NUMBERS, PLANE, RUNS
from highline.explorer.lanes import Job, Lane
from highline.explorer.script import script_of
from highline.explorer.session import Message, Session
from highline.explorer.state import State, names_of
from highline.explorer.texts import texts_of

SLIDERS = {name: number for name, number in NUMBERS.items() if number.step}
STATES = st.fixed_dictionaries(
    {name: st.sampled_from(list(menu.options)) for name, menu in MENUS.items()}
    | {name: st.integers(0, n.notch_of(n.high)).map(n.value_at) for name, n in SLIDERS.items()}
    | {name: st.integers(1, 10**9) for name in RUNS}
).map(State)


class Tab:
    """A session whose thread is the test's."""

    def __init__(self, query=""):
        self.posted = queue.SimpleQueue()
        self.session = Session(parse_qsl(query, keep_blank_values=True), self.posted.put)
        self.session.start()

    def until(self, condition):
        while not condition():
            self.posted.get(timeout=300)()
        return self.session

    def settled(self):
        return self.until(lambda: not any(lane.job for lane in self.session.lanes.values()))


@pytest.fixture(autouse=True)
def coarse_planes(monkeypatch):
    monkeypatch.setattr(plane, "SIDES", (4, 8))
    monkeypatch.setattr("highline.explorer.session.PLANE_DELAY", 0)


@pytest.fixture
def shown(monkeypatch):
    """How many figures were open at each `plt.show()`."""
    counts = []
    plt.close("all")
    monkeypatch.setattr(plt, "show", lambda: counts.append(len(plt.get_fignums())))
    yield counts
    plt.close("all")


@given(STATES, st.lists(STATES, max_size=3))
def test_an_address_holds_the_state_and_the_pins(state, pins):
    found, found_pins, complaints = address.read(parse_qsl(address.query_of(state, pins)))
    assert not complaints
    assert [s.of_curve() for s in (found, *found_pins)] == [s.of_curve() for s in (state, *pins)]
    assert all(found[name] == state[name] for name in (*PLANE, *RUNS))


@given(
    st.lists(
        st.tuples(st.sampled_from([*CONTROLS, "pin", "x"]), st.text("019.-e=&%na\0é", max_size=6))
    )
)
def test_any_address_gives_values_of_the_right_kind(pairs):
    state, pins, complaints = address.read(pairs)
    assert len(complaints) <= address.MOST_COMPLAINTS + 1
    for each in state, *pins:
        assert all(0 <= each[name] < np.inf for name in NUMBERS)
        assert all(each[name] in menu.options for name, menu in MENUS.items())


@pytest.mark.parametrize("pair", ["beta=nan", "gamma=0", "batch=2.5", "rule=", "<b>=1", "pin=<b>"])
def test_a_fault_in_the_address_is_named_as_text_and_the_rest_is_used(pair):
    session = Session(parse_qsl(f"{pair}&delta=0.5", keep_blank_values=True), print)
    assert session.state == State().but(delta=0.5)
    (message,) = session.messages()
    assert pair.removeprefix("pin=").partition("=")[0] in message.text
    assert "<b>" not in texts_of(session)["messages"]


def test_every_notch_of_a_slider_has_a_value_of_its_own():
    for number in SLIDERS.values():
        notches = list(range(number.notch_of(number.high) + 1))
        values = [number.value_at(notch) for notch in notches]
        assert (values[0], values[-1]) == (number.low, number.high)
        assert number.default in values
        assert [number.notch_of(value) for value in values] == notches


def test_numbers_are_read_as_the_page_writes_them_and_a_doubtful_comma_is_refused():
    session = Session([], print)
    for name, text, value in ("d", " 100,000", 10**5), ("d", "1e7", 10**7), ("b", "1e−4", 1e-4):
        session.enter(name, text)
        assert session.state[name] == value
    for name, text in ("gamma", "1,000"), ("d", "0,500"), ("d", "2.5"), ("runs", ""), ("b", "inf"):
        with pytest.raises(ValueError, match=f"{NUMBERS[name].label} must be a"):
            session.enter(name, text)


@given(STATES)
def test_the_text_of_a_call_makes_the_same_object(state):
    def outcome(make):
        try:
            return make()
        except ValueError as error:
            assert "no equations" in str(error)
            return str(error)

    for call in state.problem(), state.rule():
        assert outcome(call.make) == outcome(lambda c=call: eval(str(c), {"hl": hl}))


@pytest.mark.parametrize("menu", ALGORITHM)
def test_every_option_takes_both_ends_of_its_sliders(menu):
    for key, option in MENUS[menu].options.items():
        for end in "low", "high":
            ends = {name: getattr(NUMBERS[name], end) for name in option.sliders.values()}
            assert option.maker in repr(State().but(**{menu: key}, **ends).rule().make())


def test_the_script_repeats_everything_on_the_screen(shown):
    tab = Tab("delta=0.3&noise=0.2&batch=2&horizon=100&d=200&steps=1e3&runs=5&pin=rule=polyak")
    tab.settled().tune()
    tab.settled().run()
    session, names = tab.settled(), {}
    exec(script_of(session), names)
    assert shown == [3]  # The curves, the runs and the plane.
    assert names["curve"] == session.curve.prediction
    assert names["laws"] == session.curve.laws
    assert names["pinned_1"] == session.pins[0].prediction
    assert names["comparison"] == session.comparison
    assert names["runs"].batch_size == 2
    assert names["comparison"]._finding() in session.messages()[0].text
    for name, value in names["tuning"].settings.items():
        assert session.state[name] == pytest.approx(value, rel=5e-3)
    exponents = names["plane"]
    known = np.isfinite(exponents)
    assert_array_equal(session.plane.exponents["excess_risk"][known], exponents[known])

    table = dict(list(pd.read_csv(io.StringIO(session.table())).groupby("curve", sort=False)))
    own, _, band, runs = table.values()
    assert_allclose(own.excess_risk, names["curve"].excess_risk)
    assert_allclose(band.excess_risk, names["comparison"].prediction.excess_risk)
    assert_allclose(runs.learning_rate, names["runs"].learning_rate.ravel())


def test_the_plane_starts_coarse_and_has_the_papers_exponents_and_boundary():
    first, *_, last = plane.planes_of(State())
    assert (first.side, last.side, last.measured) == (4, 8, False)
    total = plane.centres(plane.BETA, 8)[:, None] + plane.centres(plane.DELTA, 8)
    expected = np.where(total < 1, total - 2, 1 - 2 / total)
    assert_allclose(last.exponents["excess_risk"][total < 2], expected[total < 2])
    (line,) = last.boundaries
    assert_allclose(line.sum(axis=1), 1, atol=2e-3)
    sides = {name: delta + beta > 1 for name, delta, beta in last.regions}
    assert sides == {"steady rate": False, "vanishing rate": True}


def test_a_constant_rate_has_its_limit_of_stability_for_a_boundary():
    *_, last = plane.planes_of(State().but(rule="constant", gamma=6.0))
    (line,) = last.boundaries
    assert_allclose(line[:, 1], 0.5, atol=1e-3)  # 2(2 − β)/(1 − β) = 6
    assert np.isnan(last.exponents["excess_risk"][:4]).all()


def test_measured_slopes_follow_the_horizon_and_theory_does_not_restart_for_it(shown):
    tab = Tab()
    theory = tab.settled().plane
    tab.session.change(horizon=1e3, beta=0.5, schedule="cosine")
    assert tab.settled().plane is theory
    tab.session.change(source="measured", schedule="none")
    early = tab.settled().plane
    tab.session.change(horizon=1e12)
    late, names = tab.settled().plane, {}
    gaps = [
        abs(p.exponents["excess_risk"] - theory.exponents["excess_risk"]) for p in (early, late)
    ]
    assert np.median(gaps[1]) < min(0.01, np.median(gaps[0]) / 3)
    exec(script_of(tab.session), names)
    slopes = names["plane"].excess_risk_exponent
    assert_allclose(late.exponents["excess_risk"][slopes < 0], slopes[slopes < 0], atol=1e-4)


@pytest.mark.parametrize(
    ("values", "part", "words"),
    [
        ({"rule": "constant", "gamma": 10.0}, "messages", "diverges"),
        ({"beta": 0.9}, "phase", "Infinite initial risk"),
        ({"rule": "adam", "momentum": "dana"}, "messages", "no equations are known"),
    ],
)
def test_trouble_is_put_in_words_and_passes(values, part, words):
    tab = Tab()
    tab.session.change(**values)
    assert words in texts_of(tab.settled())[part]
    tab.session.change(**State().values)
    assert not tab.settled().messages()
    assert tab.session.curve.prediction == work.curve_of(State()).prediction


def test_a_warning_is_given_once_and_its_symbols_keep_their_case():
    session = Session([], print)
    notes = "γ·λ_max/d reaches 0.2", "d is small", "the risk rises"
    session.curve = session.curve._replace(notes=notes)
    session.pins, session._said = [session.curve], [Message("warning", notes[0])]
    text = texts_of(session)["messages"]
    assert re.findall(r'">(.*?)</p>', text) == [f"{notes[0]}.", "d is small.", "The risk rises."]


def test_a_rule_without_settings_says_so():
    tab = Tab("rule=polyak")
    tab.settled().tune()
    assert "Polyak has no settings" in tab.settled().messages()[0].text


@pytest.mark.parametrize("stop", [Session.cancel, lambda session: session.change(eta=2.0)])
def test_runs_report_progress_and_can_be_stopped(stop):
    tab = Tab("steps=1e8&runs=20")
    tab.settled().run()
    job = tab.session.lanes["button"].job
    while not job.share:
        assert not job.cancelled.wait(0.01) and tab.posted.empty()
    assert tab.session.progress()[0].startswith("Running SGD.")
    stop(tab.session)
    session = tab.until(lambda: tab.session.lanes["button"]._running is None)
    assert job.share < 0.5
    assert session.comparison is None


def test_a_lane_skips_to_the_latest_job_and_survives_a_failure():
    posted, release, seen = queue.SimpleQueue(), threading.Event(), []
    lane = Lane(posted.put, patience=float("inf"))

    def submit(work):
        lane.submit(Job(work, lambda result, _: seen.append(result), seen.append))

    def drain():
        while lane.job:
            posted.get(timeout=60)()

    submit(lambda _: [release.wait(60) and "first"])
    submit(lambda _: ["skipped"])
    submit(lambda _: [{}["key"]])
    release.set()
    drain()
    submit(lambda _: ["last"])
    drain()
    assert seen == ["first", "an unexpected KeyError: 'key'", "last"]


def test_curves_are_named_by_what_sets_them_apart():
    states = [State(), State().but(eta=2.0), State().but(rule="polyak", momentum="dana")]
    assert names_of(states) == [
        "AdaGrad-Norm, η = 1",
        "Pin 1: AdaGrad-Norm, η = 2",
        "Pin 2: Polyak + DANA",
    ]


def test_without_bokeh_the_command_says_how_to_install_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "bokeh", None)
    assert main(["explore"]) == 2
    assert "pip install '.[explore]'" in capsys.readouterr().err
