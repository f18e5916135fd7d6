"""Starting the explorer and a browser, for the tests and the benchmark."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys

from playwright.sync_api import sync_playwright

# Keep the browser from calling its makers, or any other host.
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
QUIET += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextlib.contextmanager
def explorer(stderr=None, port=0, **variables):
    """Yield the address of a new server, which must then end cleanly on Ctrl-C."""
    # In a shell's background job, the server would start with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    command = [sys.executable, "-m", "highline", "explore", "--port", str(port), "--no-browser"]
    options = {"stdout": subprocess.PIPE, "stderr": stderr, "env": os.environ | variables}
    with subprocess.Popen(command, text=True, **options) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0]
            server.send_signal(signal.SIGINT)
            assert server.wait(60) == 0
        finally:
            server.kill()


@contextlib.contextmanager
def chromium():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert path, "put chromium on the PATH, or give its path in the variable CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)
