"""What `predict` asks of a method, and what it gets back."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

from highline.algorithms.rules.base import Rule
from highline.base.arrays import Floats
from highline.results.curves import Prediction
from highline.training import Training

# A default answer for a finite problem is within this share of the mean of real runs.
PROMISED_GAP = 0.05
# Weights in float64 cannot bring a risk below this share of its first value, so there it is 0.
NEGLIGIBLE = 1e-30


class Question(NamedTuple):
    """One call of `predict`, with its arguments checked."""

    training: Training
    rule: Rule  # as the user gave it
    method: str
    rtol: float
    statistics: Mapping[str, Callable[[Any], Any]]
    promised: tuple[str, ...]  # the quantities that must be within `PROMISED_GAP`
    progress: bool | None = False
    heartbeat: Callable[[], None] = lambda: None  # It is called now and then, and may raise.
    floor: float = 0.0  # The promised quantities are measured from this.
    settles_from: float = 0.0  # Before this time, a mean of runs may keep a larger error.
    is_judged: bool = True  # whether equations must say how far they can be trusted
    # Drawn starts tell when each risk is reached, so a saddle or a long decay adds no gap.
    draws_starts: bool = False

    def at(self, times: Floats) -> "Question":
        """The same question at other times, which must not pass its last."""
        return self._replace(training=self.training._replace(times=times))


class Doubt(NamedTuple):
    """Why an answer may be further than `PROMISED_GAP` from the mean of real runs."""

    reason: str
    gap: float  # a cautious estimate of the largest relative gap
    until: float  # From this time on, no new gap opens.


class Answer(NamedTuple):
    curve: Prediction
    doubt: Doubt | None = None


class Method:
    """One way to answer. To add one, subclass this, and list it in `predict.METHODS`."""

    name: ClassVar[str]

    def obstacle(self, question: Question) -> str | None:
        """Why it cannot answer at all, if it cannot."""
        raise NotImplementedError

    def is_exact(self, question: Question) -> bool:
        """Whether its answer is the very thing that was asked for, to within `rtol`."""
        return False

    def solve(self, question: Question) -> Answer:
        """The curves, and how far they can be trusted."""
        raise NotImplementedError
