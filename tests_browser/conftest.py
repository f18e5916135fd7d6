"""One server and one Chromium for all the tests, and a fresh tab for each."""

import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

# A cold cache compiles for this long on a busy machine.
expect.set_options(timeout=120_000)
# Keep the browser itself from calling its makers.
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="session")
def url(tmp_path_factory):
    command = [sys.executable, "-m", "highline", "explore", "--port", "0", "--no-browser"]
    log = tmp_path_factory.mktemp("server") / "stderr"
    with (
        log.open("w") as stderr,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True) as server,
    ):
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0]
            server.send_signal(signal.SIGINT)
            assert server.wait(60) == 0
        finally:
            server.kill()
    assert "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture(scope="session")
def browser():
    path = (
        os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    )
    assert path, "put chromium on the PATH, or give its path in the variable CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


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
