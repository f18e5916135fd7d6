"""Run a campaign of any size: `python -m validation.checks.finite --calls 200 --seed 1`."""

import argparse
import sys

from validation.__main__ import HEADER, MISSED, line
from validation.checks import finite

parser = argparse.ArgumentParser(prog="python -m validation.checks.finite")
parser.add_argument("--calls", type=int, default=finite.CALLS)
parser.add_argument("--seed", type=int, default=finite.SEED)
parser.add_argument("--workers", type=int, help="processes; one for each core by default")
parser.add_argument("--call", type=int, help="make only the call with this number, and print it")

if __name__ == "__main__":
    options = parser.parse_args()
    if options.call is not None:
        outcome = finite.outcome_of(options.seed, options.call)
        print(finite.IMPORTS, finite.snippet(options.call, outcome), "print(answer)", sep="\n")
        sys.exit(
            MISSED
            if outcome.verdict in (finite.WRONG, finite.FAILED) or outcome.stray_warning
            else 0
        )
    checks = list(finite.run(options.calls, options.seed, options.workers))
    print("", HEADER, *map(line, checks), sep="\n")
    sys.exit(0 if all(check.passed for check in checks) else MISSED)
