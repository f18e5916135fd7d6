"""The real steps on a data set's own rows. `solver/rows` has the equations."""

from collections.abc import Callable, Iterator

import numpy as np

from highline.algorithms.updates.own import OwnUpdate
from highline.methods.base import PROMISED_GAP, Question
from highline.methods.equations import Equations
from highline.methods.gaps import KNOWN_IN_ADVANCE, OF_THE_SAMPLE, WARNED_GAP, Gap, Path, rate_noise
from highline.problem.data import LEAST_TEST_SHARE, Data
from highline.solver.request import EXCESS, Answer, Request
from highline.solver.rows.solve import solve_on_rows
from highline.solver.rows.tables import tables_of

MOST_NAMED = 5
# Rows count as wholly uneven once the relative variance of ‖a‖², plus λ_max/Tr K, reaches this.
UNEVEN = 0.05


class Rows(Equations):
    name, takes_steps = "discrete", True

    def obstacle(self, question: Question) -> str | None:
        training = question.training
        if not isinstance(training.problem.spectrum, Data):
            return "it needs a data set"
        if training.varying:
            return f"no equations are known for {training.varying} on real rows"
        if not training.is_plain:
            return (
                "no equations are known for it on real rows, since its step depends on each "
                "coordinate's gradients, or on each row's own length and residual"
            )
        return super().obstacle(question)

    def integrate(self, request: Request, report: Callable[[float], None]) -> Answer:
        return solve_on_rows(request, report)

    def gaps(self, path: Path) -> Iterator[Gap]:
        training, sensitivity = path.request.training, 1 + path.steepness
        data, batch = training.problem.spectrum, training.batch_size
        assert isinstance(data, Data)
        if "excess_risk" in path.question.promised:  # The bounds are shares of the whole loss.
            sensitivity = sensitivity * path.risks / path.table[EXCESS]
        if "squared_distance" in path.question.promised:
            yield Gap("they were made for the losses, and not for the distance", 2 * PROMISED_GAP)
        feedback = feedback_gap(path, data, tolerated=0.75)
        yield feedback._replace(size=feedback.size * sensitivity)
        load = np.maximum.accumulate(path.rates) / data._stability_threshold(batch)
        # Rows of one length, in many directions, feed all modes alike, until the edge comes near.
        lengths = float(data._squared_lengths.var() / data._squared_lengths.mean() ** 2)
        unevenness = (lengths + data._edges()[1] / data._trace) / UNEVEN
        feeding = np.minimum(unevenness + load**3, 1.0)
        yield Gap(
            f"the rate reaches {load.max():.2g} of the largest stable one, where the modes that "
            "the equations keep apart feed each other; lower it",
            0.1 * load * feeding * sensitivity,
        )
        gain = path.found.solution.gain
        # The equations give the gain no memory, but a momentum may remember more than an epoch.
        forgetting = [x for update in training.updates for x in update._rates().values() if x]
        memory = data.dimension / min(forgetting, default=np.inf)
        yield Gap(
            f"with only {len(data.features)} rows, the steps of one shuffled epoch change the "
            f"residuals of the rows still to come by {gain:.0%}; lower the learning rate",
            gain * sensitivity * (5 if memory * batch > len(data.features) else 1),
        )
        if any(isinstance(update, OwnUpdate) for update in training.updates):
            yield Gap("their gaps were measured for the built-in updates", 2 * PROMISED_GAP)
        reads = path.request.reads - KNOWN_IN_ADVANCE
        if reads - OF_THE_SAMPLE or (reads and unevenness > 1 / 4):
            yield Gap("its rate follows the lengths of single rows", 2 * PROMISED_GAP)
        elif reads:
            yield rate_noise(path, _gradient_variance(data) / batch, lengths)
        if "test_risk" in path.question.promised:
            # The noise in X adds to the test loss at most `stretch` times what it adds in training.
            steps = np.maximum.accumulate(path.rates * path.risks) / data.dimension / batch
            noise = np.minimum(steps * data._squared_lengths.mean() / 2, path.table[EXCESS])
            yield Gap(
                "the test rows see much of the noise in X, whose direction the equations leave out",
                0.25 * tables_of(data).stretch * noise / path.table[-1],
            )
            is_lost = path.table[-1] < LEAST_TEST_SHARE * path.table[-1, 0]
            yield Gap("the test loss falls so far that rounding takes its digits", 1.0 * is_lost)


def _gradient_variance(data: Data) -> float:
    """The relative variance of one row's squared gradient, at X₀ or at X*, whichever is larger."""
    variances = [0.0]
    for residuals in np.atleast_2d(data.x0 @ data.features.T - data.labels), data._fit.residuals:
        squares = (residuals**2).sum(axis=0) * data._squared_lengths
        if squares.any():
            variances.append(float(np.var(squares / squares.mean())))
    return max(variances)


def feedback_gap(path: Path, data: Data, tolerated: float) -> Gap:
    """The gap from single long rows. It earns a warning where their feedback is `tolerated`.

    A row's feedback is the share of its squared residual that its own steps give back:
    (γ/d)·Σ a_i²·a_j²/(λ_i + λ_j)/(nB). Above 1, a constant rate diverges in the mean square,
    through the covariances between modes that the equations drop.
    """
    training, n = path.request.training, len(data.features)
    batch = training.batch_size
    step = path.rates.max(initial=0.0) / (data.dimension * batch)
    if training.shuffle:
        full, rest = divmod(n, batch)
        # A short last batch gives its rows a longer step. A batch of all the rows has no noise.
        step *= (n > batch) * ((full + batch / rest) / (full + 1) if rest else 1)
    # By Cauchy–Schwarz, no feedback is above step·‖a‖²/2. So the tables are often not needed.
    if (bound := step * data._squared_lengths.max() / 2) <= tolerated / 10:
        return Gap("", WARNED_GAP * bound / tolerated)
    rows, sizes = tables_of(data).feedback
    faulty = rows[: max(np.count_nonzero(step * sizes > tolerated), 1)].tolist()
    named = ", ".join(map(str, faulty[:MOST_NAMED]))
    if len(faulty) > MOST_NAMED:
        named += f" and {len(faulty) - MOST_NAMED} more"
    return Gap(
        f"the steps on row{'s' * (len(faulty) > 1)} {named} (counted from 0) give back up to "
        f"{step * sizes[0]:.3g} times their squared residual, and real runs diverge above 1. Lower "
        "the learning rate, or raise the batch size. Or else shrink or drop such rows, which often "
        "come from standardising a feature that is nearly always 0",
        WARNED_GAP * step * sizes[0] / tolerated,
    )
