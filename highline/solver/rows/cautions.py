"""Warnings for where the equations of real rows fail."""

from highline.algorithms.updates.shared_scale import StandIn
from highline.problem.data import Data
from highline.solver.rows.tables import tables_of
from highline.training import Training

MOST_NAMED = 5
# The equations of shuffling are of first order in the gain's distance from 1, and give it no
# memory. Past these distances, gaps above 8% were measured. The second is for a momentum that
# remembers more than an epoch.
LARGEST_GAIN, LARGEST_GAIN_WITH_MEMORY = 0.15, 0.03


def stand_in_caution(training: Training, stand_in: StandIn, mean: float) -> str:
    """`mean` is that of √K_ii over the coordinates."""
    text = (
        f"the prediction for {training.rule!r} on real rows is rough, since it gives all weights "
        "one scale: expect it to be off by about 15%, and by 40% with few rows or few features"
    )
    if (move := stand_in.first_step * stand_in.gamma * mean) > 1:
        text += (
            f". Here a first step at the full rate can move an output by about {move:.2g}, so the "
            "early epochs may be off by any factor"
        )
    return f"{text}. Confirm it with simulate"


def shuffle_caution(training: Training, data: Data, gain: float, steps: int) -> str | None:
    """`gain` is the furthest that the gain strayed from 1, in a run of `steps`."""
    (n, d), ringing = data.features.shape, [u for u in training.updates if u._rings]
    memory = max((d / rate for u in ringing for rate in u._rates().values()), default=0.0)
    remembered = min(steps / memory, 1.0) if memory * training.batch_size > n else 0.0
    if gain <= LARGEST_GAIN and remembered * gain <= LARGEST_GAIN_WITH_MEMORY:
        return None
    return (
        f"the prediction for {training.rule!r} may be off by tens of percent: with only {n} rows, "
        f"the steps of one shuffled epoch change the residuals of the rows still to come by "
        f"{gain:.0%}. Lower the learning rate, or trust simulate instead"
    )


def echo_caution(training: Training, data: Data, rate: float) -> str | None:
    """A warning if a row's echo passes 1, at a γ that the run keeps up for an epoch or so.

    The echo is the share of a row's squared residual that its own steps give back:
    (γ/d)·Σ a_i²·a_j²/(λ_i + λ_j)/(nB). Above 1, a constant rate diverges in the mean square,
    through the covariances between modes that the equations drop.
    """
    batch, n = training.batch_size, len(data.features)
    step = rate / (data.dimension * batch)
    if training.shuffle:
        full, rest = divmod(n, batch)
        # A short last batch gives its rows a longer step. A batch of all the rows has no noise.
        step *= (n > batch) * ((full + batch / rest) / (full + 1) if rest else 1)
    # By Cauchy–Schwarz, no echo is above step·‖a‖²/2. So the tables are often not needed.
    if step * data._squared_lengths.max() <= 2:
        return None
    echoes = tables_of(data).echoes
    sizes = step * echoes.sizes
    if not (faulty := echoes.rows[sizes > 1].tolist()):
        return None
    named = ", ".join(map(str, faulty[:MOST_NAMED]))
    if len(faulty) > MOST_NAMED:
        named += f" and {len(faulty) - MOST_NAMED} more"
    return (
        f"real runs of {training.rule!r} may diverge, or lie far from this prediction: the steps "
        f"on row{'s' * (len(faulty) > 1)} {named} (counted from 0) overshoot, with an echo of up "
        f"to {sizes[0]:.3g}, and the equations need it below 1. Divide the learning rate by more "
        "than that, or multiply the batch size by more. Or else shrink or drop such rows, which "
        "often come from standardising a feature that is nearly always 0"
    )
