"""The time from a move of the explorer's slider to the new curve, in a real browser."""

import statistics
from collections.abc import Iterator

from tests.browser.launch import chromium, explorer
from validation.benchmarks.harness import Row

TARGET_MILLISECONDS = 100
# The curve is on the screen by the frame after the one in which its data are drawn.
MOVE = """() => new Promise(done => {
    const page = Bokeh.documents[0], start = performance.now()
    const lines = page.get_model_by_name("learning_rate").renderers.at(-1).data_source
    const slider = document.getElementById("gamma-slider")
    const arrived = () => {
        lines.properties.data.change.disconnect(arrived)
        requestAnimationFrame(() => requestAnimationFrame(() => done(performance.now() - start)))
    }
    lines.properties.data.change.connect(arrived)
    slider.stepDown()
    slider.dispatchEvent(new Event("input"))
})"""


def run() -> Iterator[Row]:
    with explorer() as url, chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        page.goto(f"{url}?rule=constant")
        page.get_by_text("Steady rate").wait_for(timeout=120_000)
        times = [page.evaluate(MOVE) for _ in range(40)]
    median = statistics.median(times)
    yield Row(
        "the explorer, from a move of plain SGD's slider to its curve on the screen",
        median / TARGET_MILLISECONDS,
        f"times {TARGET_MILLISECONDS} ms",
        f"a median of {median:.0f} ms in headless Chromium, and {max(times):.0f} ms at most",
        at_most=1,
    )
