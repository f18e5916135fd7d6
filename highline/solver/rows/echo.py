"""The warning for rare rows, whose instability the equations do not see.

Between two visits to a row, the other rows must undo what its own step did. The share of its
squared residual that comes back is its echo, (γ/d)·Σ a_i²·a_j²/(λ_i + λ_j)/(nB). Above 1, a
constant rate diverges in the mean square, through covariances between modes that are dropped.
"""

from highline.problem.data import Data
from highline.solver.rows.tables import tables_of
from highline.training import Training

MOST_NAMED = 5


def echo_caution(training: Training, data: Data, rate: float) -> str | None:
    """A warning if a row's echo passes 1, at a γ that the run keeps up for an epoch or so."""
    batch = training.batch_size
    step = rate / (data.dimension * batch)
    # By Cauchy–Schwarz, no echo is above step·‖a‖²/2. So the tables are often not needed.
    if step * data._squared_lengths.max() <= 2 or (
        training.shuffle and batch >= len(data.features)
    ):
        return None
    echoes = tables_of(data).echoes
    sizes = step * echoes.sizes
    if not (faulty := echoes.rows[sizes > 1].tolist()):
        return None
    named = ", ".join(map(str, faulty[:MOST_NAMED]))
    if len(faulty) > MOST_NAMED:
        named += f" and {len(faulty) - MOST_NAMED} more"
    return (
        f"real runs of {training.rule!r} may diverge, or lie far above this prediction: the steps "
        f"on row{'s' * (len(faulty) > 1)} {named} (counted from 0) overshoot, with an echo of up "
        f"to {sizes[0]:.3g}, and the equations need it below 1. Divide the learning rate by more "
        "than that, or multiply the batch size by more. Or else shrink or drop such rows, which "
        "often come from standardising a feature that is nearly always 0"
    )
