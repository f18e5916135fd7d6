"""The explorer, used as a person would use it."""

import itertools
import re
from urllib.parse import urlsplit

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from playwright.sync_api import expect

import highline as hl
from tests.browser.actions import (
    choose,
    click_plane,
    downloaded,
    drawn,
    enter,
    in_figure,
    labels_on,
    number_in,
    pixels_of,
    place_in,
    press,
    shows,
)


def test_a_click_on_the_plane_shows_that_points_curves_and_phase(tab):
    page = tab()
    shows(page, "#phase", "Vanishing rate")
    shows(page, "#caption", "Theory. Click a point.")
    click_plane(page, 0.3, 0.2)
    shows(page, "#phase", "Steady rate")
    beta, delta = number_in(page, r"PowerLaw\("), number_in(page, "delta=")
    assert (beta, delta) == pytest.approx((0.3, 0.2), abs=0.02)
    expect(page.locator("#beta")).to_have_value(f"{beta:g}")
    problem = hl.Problem(hl.PowerLaw(beta), delta=delta)
    expected = hl.predict(problem, hl.AdaGradNorm(), 1e6)
    for quantity in "excess_risk", "learning_rate":
        curve, asymptote = drawn(page, quantity)
        assert_allclose(curve, getattr(expected, quantity)[1:], rtol=1e-4)
        assert asymptote[-1] == pytest.approx(curve[-1], rel=0.05)
    assert page.evaluate("document.documentElement.scrollHeight <= innerHeight")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_curve_follows_a_slider_that_is_still_held_and_another_tab_does_not(tab):
    other, page = tab(), tab()
    for each in other, page:
        shows(each, "#phase", "Vanishing rate")
    before = drawn(page)
    page.locator("#noise-slider").hover(position={"x": 5, "y": 8})
    page.mouse.down()
    page.mouse.move(100, page.locator("#noise-slider").bounding_box()["y"], steps=5)
    shows(page, "#phase", "(t +")
    assert drawn(page)[0][-1] > before[0][-1]
    page.mouse.up()
    choose(other, "colour", "Rate's exponent")
    expect(other).to_have_url(re.compile(r"/\?colour=learning_rate$"))
    assert drawn(other) == before


def test_a_link_restores_the_controls_and_the_pins_and_the_table_holds_them(tab):
    page = tab("?delta=0.5")
    shows(page, "#legend", "AdaGrad-Norm")
    press(page, "Pin curve")
    choose(page, "rule", "Polyak")
    shows(page, "#legend", "Polyak")
    expect(page.locator("#eta")).to_be_hidden()
    expect(page).to_have_url(re.compile("rule=polyak.*pin="))

    shared = tab(f"?{urlsplit(page.url).query}")
    shows(shared, "#legend", "PolyakPin 1: AdaGrad-Norm")
    expect(shared.locator("#rule option:checked")).to_have_text("Polyak")
    assert drawn(shared) == drawn(page)
    for _ in range(2):
        table = downloaded(shared)
    for name, line in zip(["Polyak", "Pin 1: AdaGrad-Norm"], drawn(shared), strict=False):
        assert_allclose(table[table.curve == name].excess_risk, line)
    press(shared, "Clear pins")
    expect(shared.locator("#legend")).not_to_contain_text("AdaGrad-Norm")


def test_runs_can_be_cancelled_and_then_lie_in_their_band(tab):
    page = tab("?delta=0.5&d=1000&steps=1e8&runs=20")
    shows(page, "#legend", "AdaGrad-Norm")
    press(page, "Run SGD")
    expect(page.locator("progress[value]")).to_be_visible()
    press(page, "Cancel")
    shows(page, "#messages", "Cancelled.")
    page.locator("#steps").fill("1000")  # The click alone must enter it.
    press(page, "Run SGD")
    shows(page, "#messages .agrees", "20 runs at d = 1000, to t = 1.")
    shows(page, "#script", "hl.simulate(problem, rule, 1, d=1000, runs=20, seed=0)")
    expect(page.locator("#ratio")).to_be_visible()
    band = "Array.from(figure.renderers[0].data_source.data.{})"
    low, high = (in_figure(page, "ratio", band.format(edge)) for edge in ("y1", "y2"))
    runs = np.array(drawn(page, "ratio")[:20])
    assert 0.75 < np.mean((low < runs) & (runs < high)) < 1


def test_tuning_claims_the_risk_of_the_curve_drawn_and_real_sgd_survives_it(tab):
    page = tab("?rule=constant&schedule=cosine")
    # In the last case, the best rate of the limit is unstable at this d.
    for beta, d, most in (0.3, 500, 0.00166), (0.55, 500, 0.134), (0.55, 60, 0.14):
        enter(page, beta=beta, d=d)
        expect(page.locator("#messages")).to_be_empty()
        press(page, "Tune")
        shows(page, "#messages", "Tuned to gamma")
        gamma, text = number_in(page, "gamma="), page.locator("#messages").inner_text()
        expect(page.locator("#gamma")).to_have_value(f"{gamma:g}")
        claimed, end = re.search(r"risk of (\S+)", text)[1], drawn(page)[0][-1]
        assert claimed == f"{end:.3g}" == f"{downloaded(page).excess_risk.iloc[-1]:.3g}"
        assert end < most
        problem = hl.Problem(hl.PowerLaw(beta), delta=1.3).at_dimension(d)
        assert gamma < hl.largest_stable_lr(problem, hl.Constant(1))
        assert ("so it was lowered" in text) == (d == 60)
        press(page, "Run SGD")
        shows(page, "#messages", f"16 runs at d = {d}")
        runs = np.array(drawn(page)[2:18])
        assert np.median(runs[:, -1]) < 100 * np.median(runs[:, 0])


def test_any_value_can_be_typed_and_only_cost_is_refused(tab):
    page = tab("?rule=constant&delta=0.5")
    enter(page, d="100,000", runs=300, steps=2000, gamma=0.0004567)
    press(page, "Run SGD")
    shows(page, "#messages", "300 runs at d = 100000, to t = 0.02.")
    shows(page, "#legend", "the first 50 runs")
    assert drawn(page, "learning_rate")[0][-1] == pytest.approx(0.0004567)
    enter(page, d=1000, steps="1e12")
    press(page, "Run SGD")
    shows(page, "#messages", "of processor time, past the limit")
    enter(page, d="many")
    shows(page, "#messages", "d must be a whole number above 0, such as 500, but got 'many'.")
    expect(page.locator("#d")).to_have_value("1000")
    enter(page, beta=1.5)
    shows(page, "#messages", "There is no curve: beta")


def test_a_curve_that_rises_far_is_drawn_to_its_end_and_one_that_diverges_leaves_the_top(tab):
    page = tab("?rule=dog&radius=0.0001")
    shows(page, "#phase", "At t = 1e6")
    expected = hl.predict(hl.Problem(hl.PowerLaw(0.2), delta=1.3), hl.DoG(1e-4), 1e6, rtol=1e-5)
    for name in "excess_risk", "learning_rate":
        assert_allclose(drawn(page, name)[0], getattr(expected, name)[1:], rtol=1e-4)
        ends = "[figure.x_range.end, figure.y_range.start, figure.y_range.end]"
        last, low, high = in_figure(page, name, ends)
        assert last == 1e6
        assert low < getattr(expected, name)[-1] < high
    choose(page, "rule", "Constant rate")
    enter(page, gamma=10)
    shows(page, "#phase", "Divergent")
    assert in_figure(page, "excess_risk", "figure.y_range.end") < 1e5 < drawn(page)[0][-1]
    assert_allclose(drawn(page, "learning_rate")[0], 10)


def test_where_the_risk_is_infinite_there_is_no_exponent_and_each_button_says_why_not(tab):
    page = tab()
    shows(page, "#caption", "Click a point.")
    for beta, delta, exponent in (0.2, 0.3, r"-1\.[45]\d\d"), (0.7, 1.7, "none"):
        page.mouse.move(*place_in(page, "plane", delta, beta))
        expect(page.locator(".bk-tooltip-row-value").last).to_have_text(re.compile(exponent))
    click_plane(page, 0.7, 1.7)
    shows(page, "#phase", "Infinite initial risk")
    for button, reason in (
        ("Pin curve", "There is no curve to pin."),
        ("Download table", "There is no curve to download."),
        ("Tune", "could not be tuned"),
    ):
        press(page, button)
        shows(page, "#messages", reason)


def test_equal_curves_all_show_and_have_names_of_their_own(tab):
    # All three have a rate of 1 throughout, and the first pin is the curve itself.
    page = tab("?rule=constant&pin=rule=constant&pin=rule=constant%26noise=0.1")
    shows(page, "#legend", "Pin 2")
    names = page.locator("#legend span").all_inner_texts()[:3]
    assert len(set(names)) == 3
    assert list(downloaded(page).curve.unique()) == names
    for name in "learning_rate", "plane":
        pixels = pixels_of(page, name)
        for colour in (0, 114, 178), (0, 158, 115), (204, 121, 167):
            assert (pixels == colour).all(axis=-1).sum() > 20
    press(page, "Pin curve")
    shows(page, "#messages", "already pinned")


def test_all_can_be_read_in_a_narrow_window_and_after_zooming(tab):
    page = tab("?beta=0.3&delta=0.7")
    page.set_viewport_size({"width": 960, "height": 600})
    shows(page, "#phase", "approached as slowly as")
    enter(page, d=20, runs=5, steps=100)
    press(page, "Run SGD")
    shows(page, "#messages", "5 runs at")
    for part in "#phase", "#messages", "#actions", "header", "aside":
        spare = "e => Math.max(e.scrollHeight - e.clientHeight, e.scrollWidth - e.clientWidth)"
        assert page.locator(part).evaluate(spare) <= 1, part
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    choose(page, "rule", "Constant rate")
    enter(page, gamma=2)
    shows(page, "#phase", "the learning rate is 2.")
    assert "2" in labels_on(page, "learning_rate", "left")
    for start, end in (0.01, 1e6), (1e4, 9e5), (2e5, 9e5), (123400, 123900):
        in_figure(page, "excess_risk", f"figure.x_range.setv({{start: {start}, end: {end}}})")
        labels = labels_on(page, "learning_rate", "below")
        assert len(labels) >= 2
        boxes = list(labels.values())
        assert all(one["right"] < other["left"] for one, other in itertools.pairwise(boxes))
        for text, box in labels.items():
            share = np.log(float(text.replace("−", "-")) / start) / np.log(end / start)
            x0, x1 = in_figure(page, "learning_rate", "[view.frame.bbox.x0, view.frame.bbox.x1]")
            assert box["left"] < x0 + share * (x1 - x0) < box["right"]


def test_the_copied_script_prints_and_plots_without_any_runs(tab, monkeypatch, capsys):
    page = tab("?rule=polyak")
    shows(page, "#phase", "At t =")
    shows(page, "#script", "plane =")
    press(page, "Copy")
    shows(page, "#copy", "Copied")
    figures = []
    monkeypatch.setattr(plt, "show", lambda: figures.extend(map(plt.figure, plt.get_fignums())))
    exec(page.evaluate("navigator.clipboard.readText()"), {})
    curves, plane = figures
    assert curves.axes[0].lines[0].get_ydata()[-1] == pytest.approx(drawn(page)[0][-1])
    assert plane.axes[0].collections
    assert re.search("Phase: steady rate.*Prediction", capsys.readouterr().out, re.DOTALL)
    plt.close("all")


def test_the_page_explains_trouble_and_goes_on(tab):
    page = tab("wrong/path?beta=%ff%00&<i>x</i>=1&pin=%26%26=&rule=constant&gamma=10")
    shows(page, "#messages", "beta")
    shows(page, "#messages", "'<i>x</i>'")
    shows(page, "#messages", "diverges")
    shows(page, "#phase", "Divergent")
    press(page, "Pin curve")
    shows(page, "#legend", "Pin 2")
    assert page.locator("#messages").inner_text().count("diverges") == 1
    press(page, "Clear pins")
    click_plane(page, 0.85, 1.8)
    shows(page, "#phase", "Infinite initial risk")
    choose(page, "rule", "Sign SGD")
    choose(page, "momentum", "DANA")
    click_plane(page, 0.3, 0.6)
    shows(page, "#messages", "no equations are known")
    choose(page, "momentum", "No momentum")
    choose(page, "rule", "Polyak")
    click_plane(page, 0.2, 0.5)
    shows(page, "#phase", "Steady rate")
    expect(page.locator("#messages")).to_be_empty()


def test_a_rule_without_a_theory_gets_a_measured_plane(tab):
    page = tab("?momentum=heavy-ball&horizon=1e3")
    shows(page, "#phase", "No law is known")
    shows(page, "#caption", "Slopes at t = 1000")
    shows(page, "#script", "hl.phase_diagram(hl.Momentum(")
