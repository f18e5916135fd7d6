"""The command that serves the explorer."""

import importlib.util
import os

from highline.base import checks
from highline.cli.flags import Arguments, Flag, command

FLAGS = {
    "port": Flag("the port on 127.0.0.1, or 0 for any free one", "N", int),
    "no_browser": Flag("only print the address", action="store_true"),
}


@command([], FLAGS, port=5006)
def explore(arguments: Arguments) -> None:
    """Explore phases and curves with sliders, in a browser."""
    checks.number("--port", arguments.port, at_least=0, at_most=65535)
    if importlib.util.find_spec("bokeh") is None:
        raise ValueError(
            "the explorer needs Bokeh, from the extra highline[explore]. Install it with "
            "pip install '.[explore]' in a clone of highline, or with pip install bokeh"
        )
    # These are meant for other Bokeh programs, and could open this one to other hosts.
    for name in [name for name in os.environ if name.startswith("BOKEH_")]:
        del os.environ[name]
    from highline.explorer.server import serve

    serve(arguments.port, open_browser=not arguments.no_browser)
