"""One server and one Chromium for all the tests, and a fresh tab for each."""

import pytest
from playwright.sync_api import expect

from tests.browser.launch import chromium, explorer

# A cold cache compiles for this long on a busy machine.
expect.set_options(timeout=120_000)


@pytest.fixture(scope="session")
def url(tmp_path_factory):
    log = tmp_path_factory.mktemp("server") / "stderr"
    with log.open("w") as stderr, explorer(stderr) as address:
        yield address
    assert "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture(scope="session")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def tab(browser, url):
    """Opens a query. The test fails if a script throws, or if anything comes from another host."""
    context = browser.new_context(viewport={"width": 1280, "height": 720})
    errors, requests = [], []
    context.on("weberror", lambda error: errors.append(error.error.stack))
    context.on("console", lambda line: line.type == "error" and errors.append(line.text))
    context.on("request", lambda request: requests.append(request.url))

    def open_tab(query=""):
        page = context.new_page()
        page.goto(url + query)
        expect(page.locator("#script")).to_contain_text("import highline", timeout=60_000)
        return page

    yield open_tab
    context.close()
    assert not errors
    assert all(each.startswith((url, "blob:", "data:")) for each in requests), requests
