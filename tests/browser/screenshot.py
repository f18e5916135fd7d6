"""Take the manual's picture of the explorer: `python -m tests.browser.screenshot`."""

from figures.common import FOLDER
from tests.browser.launch import chromium, explorer

if __name__ == "__main__":
    with explorer() as url, chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 810})
        page.set_default_timeout(120_000)
        page.goto(f"{url}?rule=polyak&delta=1.2&horizon=1e4")
        page.locator("#legend", has_text="Polyak").wait_for()
        page.get_by_role("button", name="Pin curve").click()
        page.locator("#rule").select_option(label="AdaGrad-Norm")
        page.locator("#legend", has_text="AdaGrad-Norm").wait_for()
        page.get_by_role("button", name="Run SGD").click()
        page.locator("#messages .agrees").wait_for()
        page.locator("#caption", has_text="Click a point").wait_for()
        page.mouse.move(0, 0)
        page.wait_for_timeout(500)  # The plots make room for the runs.
        page.screenshot(path=FOLDER / "explorer.png")
