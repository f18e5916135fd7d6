"""The entry point: it picks a command, and turns errors and warnings into single lines."""

import argparse
import contextlib
import io
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from highline.base.errors import SolverError
from highline.cli.curves import compare, predict, simulate
from highline.cli.explore import explore
from highline.cli.exponents import fit, frontier, phase
from highline.cli.flags import Arguments, Command
from highline.cli.forecast import forecast
from highline.cli.output import check_paths, say
from highline.cli.searches import sweep, tune
from highline.version import __version__

COMMANDS = predict, simulate, compare, phase, fit, forecast, tune, sweep, frontier, explore
CONNECTION_SECONDS = 10
BAD_INPUT, SOLVER_FAILED, CRASHED, INTERRUPTED, PIPE_CLOSED = 2, 3, 4, 130, 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A console may lack Greek letters.
    try:
        with warnings.catch_warnings(), contextlib.ExitStack() as stack:
            warnings.simplefilter("default", RuntimeWarning)
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            command, arguments = parse(argv)
            check_paths(arguments)
            if arguments.executor is not None:
                arguments.given["executor"] = stack.enter_context(_client(arguments.executor))
            status = command.run(arguments) or 0
            sys.stdout.flush()
            return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except OSError as error:
        say(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        return BAD_INPUT
    except (TypeError, ValueError, SolverError) as error:
        say(f"error: {error}")
        return SOLVER_FAILED if isinstance(error, SolverError) else BAD_INPUT
    except KeyboardInterrupt:
        say("interrupted")
        return INTERRUPTED
    except Exception:
        # Python's own status would be 1, which a script would take for a disagreement.
        traceback.print_exc()
        return CRASHED


def parse(argv: Sequence[str] | None) -> tuple[Command, Arguments]:
    # No abbreviations: a flag added later would make someone's script ambiguous.
    parser = _Parser(
        prog="highline",
        description="Risk and learning-rate curves of SGD in high dimensions. "
        "Each command but forecast runs an example when it is given no flags.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"highline {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for command in COMMANDS:
        text = command.run.__doc__
        own = commands.add_parser(
            command.run.__name__,
            help=text,
            description=text,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
        )
        own.set_defaults(command=command)
        command.add_flags(own)
    given = vars(parser.parse_args(argv))
    command = given.pop("command")
    return command, command.checked(given)


def _client(address: str) -> Any:
    if not address.strip():
        raise ValueError("--scheduler must be an address, such as tcp://127.0.0.1:8786")
    try:
        from distributed import Client

        return Client(address, timeout=CONNECTION_SECONDS, set_as_default=False)
    except ImportError:
        advice = "install the extra with: pip install '.[dask]'"
        raise ValueError(f"--scheduler needs Dask; {advice}") from None
    except (OSError, ValueError) as error:
        raise ValueError(f"--scheduler {address!r} cannot be reached: {error}") from None
