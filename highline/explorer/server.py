"""Serving the page to this machine alone."""

import asyncio
import contextlib
import logging
import os
import threading
import webbrowser
from typing import Any

from bokeh.server.server import BaseServer
from bokeh.server.tornado import BokehTornado
from bokeh.settings import settings
from tornado.httpserver import HTTPServer
from tornado.ioloop import IOLoop
from tornado.netutil import bind_sockets
from tornado.web import RedirectHandler

from highline.explorer.lanes import THREAD_NAME
from highline.explorer.page import Page

HOST = "127.0.0.1"


def serve(port: int, open_browser: bool) -> None:
    """Serve until Ctrl-C."""
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(_serve(port, open_browser))
    if any(thread.name == THREAD_NAME for thread in threading.enumerate()):
        # A compilation cannot be stopped, and Python may crash if it shuts down around one.
        os._exit(0)


async def _serve(port: int, open_browser: bool) -> None:
    try:
        sockets = bind_sockets(port, HOST)
    except OSError as error:
        raise ValueError(
            f"port {port} cannot be used ({error.strerror}); try --port 0, which finds a free one"
        ) from None
    # Bokeh warns of every message that was on its way when a tab closed.
    logging.getLogger("bokeh.server.views.ws").setLevel(logging.ERROR)
    port = sockets[0].getsockname()[1]
    # Set this way, they outrank what the user's own file of Bokeh settings says.
    settings.allowed_ws_origin.set_value([f"{HOST}:{port}", f"localhost:{port}"])
    settings.resources.set_value("server")
    application = BokehTornado(
        {"/": _open_page},
        ico_path="none",
        sign_sessions=False,
        default_handler_class=RedirectHandler,
        default_handler_args={"url": "/", "permanent": False},
    )
    http = HTTPServer(application)
    http.add_sockets(sockets)
    server = BaseServer(IOLoop.current(), application, http)
    server.start()
    url = f"http://{HOST}:{port}/"
    print(f"The explorer is at {url} until you press Ctrl-C.", flush=True)
    if open_browser:
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
    await asyncio.Event().wait()


def _open_page(document: Any) -> None:
    session = Page(document).session
    document.on_session_destroyed(lambda _: session.close())
