"""Run a campaign of any size: `python -m validation.checks.campaign --calls 200 --seed 1`."""

import argparse
import sys

from validation.__main__ import HEADER, MISSED, line
from validation.checks import campaign

parser = argparse.ArgumentParser(prog="python -m validation.checks.campaign")
parser.add_argument("--calls", type=int, default=campaign.CALLS)
parser.add_argument("--seed", type=int, default=campaign.SEED)
parser.add_argument("--limit", type=float, default=campaign.LIMIT_SECONDS, help="seconds a call")
parser.add_argument("--workers", type=int, help="processes; one for each core by default")

if __name__ == "__main__":
    checks = list(campaign.run(**vars(parser.parse_args())))
    print("", HEADER, *map(line, checks), sep="\n")
    sys.exit(0 if all(check.passed for check in checks) else MISSED)
