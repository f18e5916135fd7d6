"""One logged run: the history of its rate, and the losses that can be fitted."""

import math
from typing import Any, NamedTuple

import numpy as np

from highline.base.arrays import Floats

# A first rate comes early if it is within this share of the run, as at the end of a warm-up.
EARLY = 0.2
# A run has blown up if it ends above its least loss by this share, and by this many scatters.
BLOWN_UP, BLOWN_UP_SCATTERS = 0.1, 8
# It has also blown up if it has this many rows with no finite loss, after two such were due.
LEAST_NANS = 3
# A fit averages neighbouring losses until a run has no more than this.
MOST_LOSSES = 300
# With less scatter than this, a mean would only blur the curve, so losses are skipped instead.
SMOOTH = 1e-4
MAD = 0.6745  # the median of |z|, for a standard normal z


class Run(NamedTuple):
    name: str
    corners: Floats  # the steps, from 0, between which the rate is straight
    rates: Floats
    steps: Floats
    losses: Floats
    ends_in_nan: bool = False
    weight_decay: float = 0.0

    def where(self, kept: Any) -> "Run":
        return self._replace(steps=self.steps[kept], losses=self.losses[kept])

    def averaged(self) -> "Run":
        """With means of equally many neighbouring losses, each without its outer quarters."""
        width = math.ceil(len(self.steps) / MOST_LOSSES)
        rest = self.where(slice(len(self.steps) % width, None))
        middle = np.sort(rest.losses.reshape(-1, width))[:, width // 4 : width - width // 4]
        if width > 1 and scatter([np.log(self.losses)]) < SMOOTH:
            return rest.where(slice(width - 1, None, width))
        steps = rest.steps.reshape(-1, width).mean(axis=1)
        return self._replace(steps=steps, losses=middle.mean(axis=1))

    def last_sound_step(self) -> float:
        """That of the least or the last loss, if the run then blew up for good, or else `inf`."""
        end = float(self.steps.max(initial=0)) if self.ends_in_nan else math.inf
        if len(self.steps) < 6:
            return end
        run = self.averaged()
        smooth = np.log(np.median(np.lib.stride_tricks.sliding_window_view(run.losses, 3), axis=1))
        least = run.steps[smooth.argmin() + 1]
        allowed = max(BLOWN_UP, BLOWN_UP_SCATTERS * scatter([np.log(run.losses)]))
        then, now = np.interp([least, run.steps[-1]], self.corners, self.rates)
        # A loss also rises when a rate that had fallen is raised again.
        is_raised = then < min(now, self.rates[self.corners <= least].max())
        return end if is_raised or smooth[-1] - smooth.min() < allowed else float(least)


def scatter(curves: list[Floats]) -> float:
    """The standard deviation about smooth curves, from second differences. Spikes don't count."""
    bends = np.concatenate([np.diff(curve, 2) for curve in curves])
    return float(np.median(np.abs(bends))) / (MAD * math.sqrt(6))


def checked_run(name: str, logged_rates: Any, logged_losses: Any, rows: Any) -> Run:
    """From two Series by step. The loss has a cell, finite or not, at each step in `rows`."""
    corners, rates = logged_rates.index.to_numpy(float), logged_rates.to_numpy()
    steps, losses = logged_losses.index.to_numpy(float), logged_losses.to_numpy()
    for kind, values, at in ("rate", rates, corners), ("loss", losses, steps):
        if (bad := (at < 0) | (values < 0 if kind == "rate" else values <= 0)).any():
            raise ValueError(
                f"{name} has a {kind} of {values[bad][0]:g} at step {at[bad][0]:g}, but losses "
                "must be above 0, and rates and steps at least 0"
            )
    if not rates.any():
        raise ValueError(f"{name} has no rate above 0")
    spacing = np.median(np.diff(corners)) if len(corners) > 1 else 0.0
    if corners[0] >= max(EARLY * corners[-1], 1.5 * spacing, 2):
        raise ValueError(
            f"the rates of {name} start only at step {corners[0]:g}, but their whole history "
            "decides the loss; add rows with the earlier rates, or give the log from which it was "
            "resumed too, as a tuple (earlier, later)"
        )
    if (steps > corners[-1] + max(2 * spacing, 1)).any():
        raise ValueError(
            f"the rates of {name} end at step {corners[-1]:g}, but its losses go on to step "
            f"{steps[-1]:g}; add a row with the last rate"
        )
    if corners[0] > 0:
        corners, rates = np.r_[0, corners], np.r_[0, rates]
    due = steps.max(initial=0) + 2 * np.diff(steps, prepend=0).max(initial=0)
    ends_in_nan = np.count_nonzero((rows > due) & (rows <= corners[-1])) >= LEAST_NANS
    return Run(name, corners, rates, steps, losses, bool(ends_in_nan))
