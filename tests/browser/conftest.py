"""One server and one Chromium for all the tests, and a fresh tab for each."""

import pytest
from playwright.sync_api import expect

from tests.browser.launch import chromium, explorer

# A cold cache compiles for this long on a busy machine.
expect.set_options(timeout=120_000)

# Settings that someone may keep for other Bokeh programs. The explorer must ignore them.
OTHER_SETTINGS = {
    "BOKEH_ALLOW_WS_ORIGIN": "elsewhere.example",
    "BOKEH_RESOURCES": "cdn",
    "BOKEH_CDN_VERSION": "3.0.0",
    "BOKEH_SIGN_SESSIONS": "yes",
}


@pytest.fixture(scope="session")
def url(tmp_path_factory):
    log = tmp_path_factory.mktemp("server") / "stderr"
    with log.open("w") as stderr, explorer(stderr, **OTHER_SETTINGS) as address:
        yield address
    assert "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture(scope="session")
def context():
    """Its tabs share a cache, so Bokeh's scripts are fetched once."""
    with chromium() as browser:
        permissions = ["clipboard-read", "clipboard-write"]
        yield browser.new_context(viewport={"width": 1280, "height": 720}, permissions=permissions)


@pytest.fixture
def tab(context, url):
    """Opens a query. The test fails if a script throws, or if anything comes from another host."""
    errors, requests = [], []

    def open_tab(query=""):
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", lambda line: line.type == "error" and errors.append(line.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url + query)
        expect(page.locator("#connection")).to_be_hidden(timeout=60_000)
        return page

    yield open_tab
    for page in context.pages:
        page.close()
    assert not errors
    assert all(each.startswith((url, "blob:", "data:")) for each in requests), requests
