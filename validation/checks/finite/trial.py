"""Making one call with the library, and then with the twins as the arguments of its judge."""

import contextlib
import signal
import time
import warnings
from typing import Any, NamedTuple

import numpy as np
from numba.core import event

import highline as hl
from validation.checks.finite import judges
from validation.checks.finite.calls import IMPORTS, twin_scope
from validation.checks.finite.evidence import PROMISED_ERROR, WRONG, worst

REFUSED, FAILED = "refused", "failed"
# Of processor time, with room for compiling and for a minute of runs on several cores.
LIMIT_SECONDS = 300
SIZES = 3  # of each frontier that is asked for


class Outcome(NamedTuple):
    source: str
    verdict: str
    reason: str
    method: str = ""
    seconds: float = 0.0  # of processor time, once compiled
    settled: bool = True
    stray_warning: str = ""


@contextlib.contextmanager
def time_limit():
    def stop(*_):
        raise TimeoutError(f"no answer in {LIMIT_SECONDS} s")

    handler = signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, LIMIT_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)


def ask(source: str) -> tuple[Any, list[warnings.WarningMessage], float]:
    """The library's answer, its warnings and its seconds."""
    scope: dict[str, Any] = {}
    exec(IMPORTS, scope)
    with time_limit(), warnings.catch_warnings(record=True, action="always") as caught:
        started = time.process_time()
        exec(source, scope)
    return scope["answer"], caught, time.process_time() - started


def due_warnings(answer: Any, settled: bool) -> int:
    """How many `ValidityWarning`s an answer has cause for. None may doubt the equations."""
    due = int(not settled)
    if isinstance(answer, hl.Tuning):
        for name, ends in answer.bounds.items():  # A setting may have been rounded to three digits.
            due += answer.settings[name] in (*ends, *(float(f"{end:.3g}") for end in ends))
        due += answer.value < 1e-25  # Settings can no longer be told apart.
    if isinstance(answer, hl.Sweep):  # Some of its means may not have settled.
        due += bool((answer.standard_error > 0.0125 * answer.values).any())
    if isinstance(answer, hl.Frontier):
        solved = len(set(answer.curve_d))
        due += (len(answer.d) < solved) + (solved < SIZES) + int(np.isnan(answer.risk_exponent))
        if answer.standard_error is not None:  # Each point that has not settled says so.
            due += int(np.sum(answer.standard_error > PROMISED_ERROR * answer.risk))
    return due


def attempt(source: str) -> Outcome:
    compiling: list[float] = []
    try:
        with event.install_timer("numba:compiler_lock", compiling.append):
            answer, caught, seconds = ask(source)
    except Exception as error:
        is_refusal = isinstance(error, ValueError | hl.SolverError)
        return Outcome(
            source, REFUSED if is_refusal else FAILED, f"{type(error).__name__}: {error}"
        )
    curve = getattr(answer, "prediction", answer)
    method = getattr(curve, "method", "theory")
    if compiling and method == "runs":
        *_, seconds = ask(source)

    settled = method != "runs" or curve.settled
    doubts = [each for each in caught if each.category is hl.ValidityWarning]
    stray = [
        each for each in caught if each.category not in (hl.ValidityWarning, hl.DivergenceWarning)
    ]
    if len(doubts) > due_warnings(answer, settled):
        stray += doubts

    scope = twin_scope() | {"judges": judges, "answer": answer}
    setting, call = source.split("answer = hl.")
    exec(setting, scope)
    finding = worst(eval(f"judges.{call.replace('(', '(answer, ', 1)}", scope))
    if not settled and not doubts and np.isfinite(curve.risk).all():
        finding = WRONG, "its mean has not settled, and it does not warn"
    said = "; ".join(str(each.message) for each in stray)
    return Outcome(source, *finding, method, seconds, settled, said)
