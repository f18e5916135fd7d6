"""The loss and the accuracy of a classifier, from copies of a run's recorded weights."""

from typing import NamedTuple

import numpy as np

from highline.base.arrays import Array, Floats, Integers
from highline.problem.classes import Classification

# One product gives about this many logits, so that they stay in the cache, but has this many rows.
MOST_LOGITS, LEAST_ROWS = 2**17, 256
# A logit this far below another adds nothing to it, and a lower one would be subnormal.
LEAST_EXPONENT = -80.0


class Scorer(NamedTuple):
    """What an `Examiner` is to the squared error."""

    data: Classification

    def examine(self, snapshots: Floats) -> dict[str, Floats]:
        data, found = self.data, {}
        with np.errstate(over="ignore", invalid="ignore"):
            weights = snapshots.astype(np.float32).reshape(len(snapshots), *data.x0.shape)
            found["risk"], found["accuracy"] = _scores(weights, data.features, data.labels)
            if data.test_features is not None and data.test_labels is not None:
                test = _scores(weights, data.test_features, data.test_labels)
                found["test_risk"], found["test_accuracy"] = test
        return found


def _scores(weights: Array, rows: Array, classes: Integers) -> tuple[Floats, Floats]:
    """The mean loss and the accuracy of each of `weights`, which are (·, classes, d)."""
    count, outputs, d = weights.shape
    losses, right = np.zeros((2, count))
    size = max(MOST_LOGITS // (count * outputs), LEAST_ROWS)
    for first in range(0, len(rows), size):
        part, own = rows[first : first + size], classes[first : first + size]
        logits = (weights.reshape(-1, d) @ part.T).reshape(count, outputs, -1)
        right += (logits.argmax(axis=1) == own).sum(axis=1)
        # The loss is log(1 + odds against the row's class), which keeps its digits near 0.
        places = slice(None), own, np.arange(len(own))
        correct, logits[places] = logits[places], -np.inf
        rival = logits.max(axis=1)
        logits -= rival[:, None]
        np.exp(np.maximum(logits, LEAST_EXPONENT, out=logits), out=logits)
        log_odds = np.log(logits.sum(axis=1), dtype=float) + rival - correct
        # This is `np.logaddexp(0, log_odds)`, which uses no SIMD and would take half the time.
        losses += (np.maximum(log_odds, 0) + np.log1p(np.exp(-np.abs(log_odds)))).sum(axis=1)
    finite = np.isfinite(losses)
    return np.where(finite, losses / len(rows), np.inf), np.where(finite, right / len(rows), np.nan)
