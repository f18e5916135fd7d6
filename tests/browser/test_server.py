"""Starting and stopping the explorer, and who may reach it."""

import http.client
import re
import subprocess
import sys
import urllib.request
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.browser.actions import click_plane, drawn, number_in, press, shows
from tests.browser.launch import explorer


def test_a_tab_says_that_its_server_has_stopped_and_recovers_whole(context):
    with context.new_page() as page:
        with explorer() as url:
            page.goto(f"{url}?noise=0.2")
            shows(page, "#phase", "Vanishing rate")
            press(page, "Pin curve")
            expect(page).to_have_url(re.compile("pin="))
            before = drawn(page)[0]
        shows(page, "#connection", "The explorer has stopped.")
        with explorer(port=urlsplit(url).port):
            expect(page.locator("#connection")).to_be_hidden()
            shows(page, "#legend", "Pin 1")
            click_plane(page, 0.3, 0.1)
            shows(page, "#phase", "Noise-limited")
            delta = number_in(page, "delta=")
            assert delta == pytest.approx(0.1, abs=0.02)
            expect(page).to_have_url(re.compile(f"delta={delta:g}&noise=0.2&pin="))
            curve, pin, _ = drawn(page)
            assert curve != pin == before
            expect(page.get_by_text(re.compile("[Rr]econnect"))).to_have_count(0)


def test_settings_for_other_bokeh_programs_admit_no_other_origin_or_host(url):
    """The server was started with such settings, and every other test shows that it works."""
    with urllib.request.urlopen(url) as reply:
        scripts = re.findall(r'src="(.*?)"', reply.read().decode())
    assert scripts
    assert all(each.lstrip("/").startswith("static/") for each in scripts)

    def status_for(origin):
        connection = http.client.HTTPConnection(urlsplit(url).netloc)
        headers = {"Connection": "Upgrade", "Upgrade": "websocket", "Origin": origin}
        connection.request("GET", "/ws", headers=headers)
        with connection.getresponse() as reply:
            connection.close()
            return reply.status

    assert status_for("http://elsewhere.example") == 403
    # Its own origin gets as far as the next check, which is of the protocol's version.
    assert status_for(url.rstrip("/")) == 426


def test_a_port_in_use_is_refused_with_advice(url):
    command = [sys.executable, "-m", "highline", "explore", "--no-browser", "--port"]
    done = subprocess.run([*command, str(urlsplit(url).port)], capture_output=True, timeout=120)
    assert done.returncode == 2
    assert b"--port 0" in done.stderr
