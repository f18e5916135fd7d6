"""The runs that some logs can speak for. The manual gives the evidence for each limit."""

from collections.abc import Sequence

import numpy as np

from highline.analysis.logs.runs import Run
from highline.base.arrays import Floats
from highline.base.frozen import Frozen

# A forecast may be this many times as long as the longest run, and its peak rate this many times
# above or below those seen. Its rate may fall this many times as far as any did, and a little more.
LONGER, HIGHER, LOWER, DEEPER, SLIGHT = 10, 2, 4, 2.5, 0.05
ROUNDING = 1.01  # Logged rates have few digits, and may miss the peak.


class Support(Frozen):
    """What the logs have seen."""

    first_step: float
    last_step: float
    peaks: tuple[float, float]
    blown_peak: float  # the least rate above those at which a run blew up, or `inf`
    fall: float  # the largest share by which a rate lay below its earlier peak
    warmup: float  # that of the run with the highest peak

    _namespace = "logs."

    @classmethod
    def of(cls, runs: Sequence[Run], blown: Sequence[Run]) -> "Support":
        """The `runs` hold the losses that were fitted, and `blown` are those that blew up."""
        names = {run.name for run in blown}
        sound = [run for run in runs if run.name not in names] or runs
        highest = max(sound, key=lambda run: run.rates.max())
        peak = float(highest.rates.max())
        too_high = [rate for run in blown if (rate := run.rates.max()) > ROUNDING * peak]
        return cls(
            first_step=float(min(run.steps[0] for run in runs)),
            last_step=float(max(run.steps[-1] for run in runs)),
            peaks=(float(min(run.rates.max() for run in sound)), peak),
            blown_peak=float(min(too_high, default=np.inf)),
            fall=max(float(np.interp(r.steps, r.corners, _falls(r.rates)).max()) for r in runs),
            warmup=float(highest.corners[np.argmax(ROUNDING * highest.rates >= peak)]),
        )

    @property
    def deepest_fall(self) -> float:
        return DEEPER * self.fall + SLIGHT

    @property
    def peak_range(self) -> tuple[float, float]:
        """Until a rate has changed, nothing tells the noise that it causes from the signal."""
        low, high = self.peaks
        if self.deepest_fall < 1 / 2 and high < HIGHER * low / ROUNDING:
            return low, high
        return low / LOWER, min(HIGHER * high, (high * self.blown_peak) ** 0.5)

    def obstacle(self, rates: Floats, end: float) -> str | None:
        """Why a run with these rates up to step `end` is refused, and what would settle it."""
        (low, high), peak, fall = self.peak_range, rates.max(), _falls(rates).max()
        if end > ROUNDING * LONGER * self.last_step:
            return (
                f"{end:.0f} steps are over {LONGER} times the longest logged run, of "
                f"{self.last_step:.0f}; add a run of at least {np.ceil(end / LONGER):.0f} steps"
            )
        if end < self.first_step:
            return (
                f"the run ends at step {end:.0f}, before the first fitted loss at step "
                f"{self.first_step:.0f}; add a run that short, or lower first_step"
            )
        if fall > self.deepest_fall:
            return (
                f"the rate falls by {fall:.0%}, but no logged rate falls by over {self.fall:.0%}, "
                "so nothing shows what a cooldown gains; add a run whose rate decays to half of "
                "its peak or less, such as a cooldown from a checkpoint"
            )
        if not low / ROUNDING <= peak <= ROUNDING * high:
            blown = f", and a run at {self.blown_peak:g} blew up" * (self.blown_peak < np.inf)
            return (
                f"the peak rate is {peak:g}, but the logs speak only for peaks from {low:g} to "
                f"{high:g}{blown}; add a run with a cooldown from a peak near {peak:g}"
            )
        return None


def _falls(rates: Floats) -> Floats:
    highest = np.maximum.accumulate(rates)
    return np.asarray((highest - rates) / np.where(highest > 0, highest, 1))
