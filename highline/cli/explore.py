"""Explore phases and curves with sliders, in a browser."""

import argparse
import importlib.util
import os

from highline.base import checks

DEFAULT_PORT = 5006


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port",
        type=int,
        default=DEFAULT_PORT,
        metavar="N",
        help=f"the port on 127.0.0.1, or 0 for any free one (default: {DEFAULT_PORT})",
    )
    parser.add_argument("--no-browser", action="store_true", help="only print the address")


def run(arguments: argparse.Namespace) -> int:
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
    return 0
