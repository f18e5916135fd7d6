"""Where the equations say in advance that they hold, no runs may check them. So this does.

The calls are those of the campaign of finite calls, and longer ones that end in their noise. Most
are doubted, and cost only a solve here.
"""

import types
import warnings
from collections.abc import Iterable, Iterator

import numpy as np

import highline as hl
from highline.methods.predict import RUNS, method_for, question_of
from highline.methods.runs import Tally
from highline.training import checked_training
from validation.checks.finite import inputs, own
from validation.checks.finite.calls import Call
from validation.checks.harness import Check

CALLS, LONG_CALLS, SEED = 1500, 300, 0
PROMISED_GAP, STANDARD_ERRORS = 0.05, 3.0
# A risk below this share of its first value is rounding.
NEGLIGIBLE = 1e-12
# `u` is a rate as a share of about the largest useful one, and `lr` is the same for Adam.
LONG_RULES = (
    "hl.DoG({size})",
    "hl.DAdaptation({size})",
    "hl.Averaged(hl.DoG({size}))",
    "hl.Momentum(hl.AdaGradNorm({u}), 3)",
    "hl.RMSpropNorm({u})",
    "hl.Polyak()",
    "hl.Clipped(hl.Constant({u}), 10 * {size})",
    "hl.optim.AdamW({lr}, schedule=hl.Cosine({steps}))",
)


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


def long_call(seed: int, index: int) -> str:
    """Thousands of steps, often with a weak signal in a few directions."""
    generator = np.random.default_rng([seed, index])
    pick, u = generator.choice, 10 ** generator.uniform(-2, -0.2)
    d, steps = pick([100, 300]), pick([1000, 5000])
    settings = {"u": u, "lr": 30 * u / steps / d**0.5, "size": pick([0.01, 0.1]), "steps": steps}
    return f"""j = np.arange(1.0, {d + 1})
values, target = j ** -{pick([0, 0.5, 1, 1.5])}, j ** -{pick([0, 1])}
values /= values.mean()
target *= {pick([0.3, 1])} / np.sqrt(values @ target**2)
problem = hl.Problem.from_arrays(values, target, noise_std={pick([0.03, 0.3, 2])})
rule = {pick(LONG_RULES).format(**settings)}
answer = hl.predict(problem, rule, iterations={steps}, batch_size={pick([1, 8, 64])})"""


def worst_of(sources: Iterable[str], name: str) -> Check:
    gaps = []
    for source in sources:
        with warnings.catch_warnings(action="ignore"):
            if "hl.predict" in source and (found := trusted(source)):
                gaps.append(largest_gap(*found))
                if gaps[-1] > PROMISED_GAP:
                    print(f"# This call is off by {gaps[-1]:.1%}.\n{source}", flush=True)
    title = f"the largest gap of the {len(gaps)} in {name} that the equations vouch for"
    return Check(title, max(gaps), 0.0, PROMISED_GAP, relative=False)


def run(calls: int = CALLS, seed: int = SEED) -> Iterator[Check]:
    yield worst_of((Call(seed, index).source for index in range(calls)), f"{calls} calls")
    yield worst_of((long_call(seed, k) for k in range(LONG_CALLS)), f"{LONG_CALLS} long calls")
