"""The entry point: it picks a command, and turns errors and warnings into single lines."""

import argparse
import io
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import NoReturn

from highline.base.errors import SolverError
from highline.cli import (
    compare,
    explore,
    fit,
    forecast,
    frontier,
    phase,
    predict,
    simulate,
    sweep,
    tune,
)
from highline.cli.output import check_paths, say
from highline.version import __version__

# Each has `add_arguments(parser)`, and `run(arguments)`, which returns the exit status.
COMMANDS = {
    "predict": predict,
    "simulate": simulate,
    "compare": compare,
    "phase": phase,
    "fit": fit,
    "forecast": forecast,
    "tune": tune,
    "sweep": sweep,
    "frontier": frontier,
    "explore": explore,
}
BAD_INPUT, SOLVER_FAILED, CRASHED, INTERRUPTED, PIPE_CLOSED = 2, 3, 4, 130, 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A console may lack Greek letters.
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", RuntimeWarning)
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            arguments = _parser().parse_args(argv)
            if "out" in arguments:
                check_paths(arguments)
            status = int(COMMANDS[arguments.command].run(arguments))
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


def _parser() -> argparse.ArgumentParser:
    # No abbreviations: a flag added later would make someone's script ambiguous.
    parser = _Parser(
        prog="highline",
        description="Risk and learning-rate curves of SGD in high dimensions. "
        "Each command but forecast runs an example when it is given no flags.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"highline {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        text = module.__doc__
        command = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        module.add_arguments(command)
    return parser
