"""Where the equations say in advance that they hold, no runs may check them. So this does.

The calls are those of the campaign of finite calls. Most are doubted, and cost only a solve here.
"""

import types
import warnings
from collections.abc import Iterator

import numpy as np

import highline as hl
from highline.methods.predict import RUNS, method_for, question_of
from highline.methods.runs import Tally
from highline.training import checked_training
from validation.checks.finite import inputs, own
from validation.checks.finite.calls import Call
from validation.checks.harness import Check

CALLS, SEED = 1500, 0
PROMISED_GAP, STANDARD_ERRORS = 0.05, 3.0
# A risk below this share of its first value is rounding.
NEGLIGIBLE = 1e-12


def question(problem, rule, t=None, **options):
    training = checked_training(problem, rule, t, **options)
    return question_of(training, rule, rtol=1e-4)


def trusted(source: str):
    """The question and the curve, if approximate equations answer it with no doubt."""
    library = types.SimpleNamespace(**{name: getattr(hl, name) for name in hl.__all__})
    library.predict = question
    try:
        exec(source, scope := {"np": np, "hl": library, "inputs": inputs, "own": own})
        asked = scope["answer"]
        if (method := method_for(asked)) is RUNS or method.is_exact(asked):
            return None
        curve, doubt = method.solve(asked)
    except (hl.SolverError, ValueError):
        return None  # The default takes runs, or refuses an invalid draw.
    return None if doubt else (asked, curve)


@np.errstate(all="ignore")
def largest_gap(asked, curve: hl.Prediction) -> float:
    """Less what sampling error may explain."""
    mean, gaps = Tally(asked, seed=0).settle(), [0.0]
    for name in asked.promised:
        real, error = getattr(mean, name), mean.standard_error[name]
        gap = (np.abs(getattr(curve, name) - real) - STANDARD_ERRORS * error) / real
        gaps += list(np.nan_to_num(gap, nan=np.inf)[real > NEGLIGIBLE * real.max()])
    return max(gaps)


def run(calls: int = CALLS, seed: int = SEED) -> Iterator[Check]:
    gaps = []
    for index in range(calls):
        if "hl.predict" not in (source := Call(seed, index).source):
            continue
        with warnings.catch_warnings(action="ignore"):
            if found := trusted(source):
                gaps.append(largest_gap(*found))
                if gaps[-1] > PROMISED_GAP:
                    print(f"# Call {index} is off by {gaps[-1]:.1%}.\n{source}", flush=True)
    title = f"the largest gap of the {len(gaps)} calls in {calls} that the equations vouch for"
    yield Check(title, max(gaps), 0.0, PROMISED_GAP, relative=False)
