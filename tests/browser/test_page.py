"""The explorer, used as a person would use it."""

import re
import subprocess
import sys
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from playwright.sync_api import expect

import highline as hl

FIGURE = "name => Bokeh.documents[0].get_model_by_name(name)"


def drawn(page, quantity="excess_risk"):
    """The values of each line in a plot. The order is pins, curve, asymptote and runs."""
    source = f"({FIGURE})(name).renderers.at(-1).data_source"
    return page.evaluate(f"name => {source}.data.ys.map(line => Array.from(line))", quantity)


def shows(page, element, text):
    expect(page.locator(element)).to_contain_text(text)


def press(page, button):
    page.get_by_role("button", name=button).click()


def choose(page, menu, label):
    page.locator(f".{menu} select").select_option(label=label)


def click_plane(page, beta, delta):
    x, y = page.evaluate(
        f"""([beta, delta]) => {{
            const view = Bokeh.index.find_one(({FIGURE})("plane"))
            const {{x, y}} = view.el.getBoundingClientRect()
            return [x + view.frame.x_scale.compute(delta), y + view.frame.y_scale.compute(beta)]
        }}""",
        [beta, delta],
    )
    page.mouse.click(x, y)


def number_in(page, name):
    return float(re.search(rf"{name}([\d.e-]+)", page.locator("#script").inner_text())[1])


def test_a_click_on_the_plane_shows_that_points_curves_and_phase(tab):
    page = tab()
    shows(page, "#phase", "Vanishing rate")
    shows(page, "#caption", "Theory. Click a point.")
    click_plane(page, 0.3, 0.2)
    shows(page, "#phase", "Steady rate")
    beta, delta = number_in(page, r"PowerLaw\("), number_in(page, "delta=")
    assert (beta, delta) == pytest.approx((0.3, 0.2), abs=0.02)
    shows(page, ".beta", f"{beta:g}")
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
    page.locator(".noise .noUi-handle").hover()
    page.mouse.down()
    page.mouse.move(120, page.locator(".noise .noUi-handle").bounding_box()["y"], steps=5)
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
    expect(page.locator(".eta")).to_be_hidden()
    expect(page).to_have_url(re.compile("rule=polyak.*pin="))

    shared = tab(f"?{urlsplit(page.url).query}")
    shows(shared, "#legend", "PolyakAdaGrad-Norm")
    expect(shared.locator(".rule select option:checked")).to_have_text("Polyak")
    assert drawn(shared) == drawn(page)
    for _ in range(2):
        with shared.expect_download() as download:
            press(shared, "Download table")
    table = pd.read_csv(download.value.path()).query("t > 0")
    for name, line in zip(["AdaGrad-Norm", "Polyak"], drawn(shared), strict=False):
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
    page.locator(".steps .noUi-handle").press("Home")
    shows(page, ".steps", "1000")
    press(page, "Run SGD")
    shows(page, "#messages .agrees", "20 runs at d = 1000, to t = 1.")
    shows(page, "#script", "hl.simulate(problem, rule, 1, d=1000, runs=20, seed=0)")
    expect(page.locator("#ratio")).to_be_visible()
    band = f"({FIGURE})('ratio').renderers[0].data_source.data"
    low, high = (page.evaluate(f"Array.from({band}.{edge})") for edge in ("y1", "y2"))
    runs = np.array(drawn(page, "ratio")[:20])
    assert 0.75 < np.mean((low < runs) & (runs < high)) < 1


def test_tuning_moves_the_slider_and_lowers_the_risk(tab):
    page = tab("?rule=constant&noise=0.5&horizon=1e3")
    shows(page, "#phase", "Plateau")
    before = drawn(page)[0][-1]
    press(page, "Tune")
    shows(page, "#messages", "Tuned to gamma")
    gamma = number_in(page, "gamma=")
    shows(page, ".gamma", f"{gamma:g}")
    shows(page, "#phase", f"rate ~ {gamma:g}")
    assert drawn(page)[0][-1] < 0.8 * before


def test_the_page_explains_trouble_and_goes_on(tab):
    page = tab("?beta=%ff%00&<i>x</i>=1&pin=%26%26=&rule=constant&gamma=10")
    shows(page, "#messages", "beta")
    shows(page, "#messages", "'<i>x</i>'")
    shows(page, "#messages", "diverges")
    shows(page, "#phase", "Divergent")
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


def test_a_port_in_use_is_refused_with_advice(url):
    command = [sys.executable, "-m", "highline", "explore", "--no-browser", "--port"]
    done = subprocess.run([*command, str(urlsplit(url).port)], capture_output=True, timeout=120)
    assert done.returncode == 2
    assert b"--port 0" in done.stderr
