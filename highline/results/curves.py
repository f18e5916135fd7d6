"""Curves in time: predicted ones, and simulated ones."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from highline.algorithms.rules.base import Rule
from highline.base import checks
from highline.base.arrays import Array, Floats
from highline.problem.classes import RealRows
from highline.problem.problem import Problem
from highline.results import curve_plots
from highline.results.batches import Batches, in_batches_of
from highline.results.curve_plots import ENTRYWISE
from highline.results.plotting import Canvas
from highline.results.text import Summary
from highline.results.times import whole_steps
from highline.results.views import InTime

# The fields that hold one number at each time, and those that hold an array. Any may be `None`.
ACCURACIES = ("accuracy", "test_accuracy")
QUANTITIES = ("risk", "test_risk", *ACCURACIES, "excess_risk", "learning_rate", "squared_distance")
ARRAYS = ("covariance", *ENTRYWISE)
SMALLEST_NORMAL = float(np.finfo(float).tiny)


class Curves(InTime):
    """The arrays that both engines give. A simulation's have a leading axis of runs."""

    t: Floats
    risk: Floats
    excess_risk: Floats
    learning_rate: Floats
    squared_distance: Floats
    covariance: Floats
    statistics: dict[str, Floats]
    problem: Problem
    rule: Rule
    batch_size: Any = dataclasses.field(default=1, kw_only=True)
    _counts_steps: bool = dataclasses.field(default=False, kw_only=True)
    shuffle: bool = dataclasses.field(default=False, kw_only=True)
    test_risk: Floats | None = dataclasses.field(default=None, kw_only=True)
    accuracy: Floats | None = dataclasses.field(default=None, kw_only=True)
    test_accuracy: Floats | None = dataclasses.field(default=None, kw_only=True)
    overlaps: Floats | None = dataclasses.field(default=None, kw_only=True)
    second_layer: Floats | None = dataclasses.field(default=None, kw_only=True)

    @property
    def iterations(self) -> Array | None:
        """The number of steps at each time, or `None` where the problem has no dimension."""
        if not (d := self.problem and self.problem.dimension):
            return None
        steps = whole_steps(self.t, d)
        return steps.astype(np.int64) if steps.max() < 2**63 else steps

    @property
    def samples(self) -> Array | None:
        """How many samples have been used up at each time, or `None` as for `iterations`."""
        if (steps := self.iterations) is None:
            return None
        used = Batches(self.batch_size, self.problem, self.shuffle).used(steps)
        return used.astype(np.int64) if used.max() < 2**63 else used

    def _clock(self) -> dict[str, Array]:
        """The columns that say when."""
        steps = self.iterations if self._counts_steps else None
        samples = self.samples if isinstance(self.batch_size, np.ndarray) else None
        clocks = {"iterations": steps, "samples": samples, "t": self.t}
        return {name: values for name, values in clocks.items() if values is not None}

    def _title(self, kind: str) -> str:
        if not self.rule:
            return kind
        batches, order = in_batches_of(self.batch_size), ", shuffled" * self.shuffle
        return f"{kind} of {self.rule!r} on {self.problem!r}{batches}{order}"

    def _given(self, names: Sequence[str] = QUANTITIES) -> dict[str, Floats]:
        """Those of these fields that this result has."""
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def _columns(self) -> dict[str, Floats]:
        columns = self._given()
        if self.covariance is not None:
            size = self.covariance.shape[-1]
            for i, j in zip(*np.triu_indices(size), strict=True):
                columns[f"b{i + 1}{'_' * (size > 9)}{j + 1}"] = self.covariance[..., i, j]
        for name, values in self._given(ENTRYWISE).items():
            for place in np.ndindex(values.shape[self.risk.ndim :]):
                columns["_".join([name, *(str(i + 1) for i in place)])] = values[..., *place]
        return columns | {f"statistic:{name}": v for name, v in self.statistics.items()}

    def _usual_panels(self) -> tuple[str, ...]:
        second = next(iter(self._given(("accuracy", "overlaps"))), "learning_rate")
        return "risk" if self.risk is not None else "excess_risk", second

    def _in(self, canvas: Canvas) -> dict[str, Floats | None]:
        curves = self.statistics | self._given()
        for name, values in self._given(ENTRYWISE).items():  # Runs may order their units apart.
            curves[name] = (values[0] if self.risk.ndim > 1 else values).reshape(len(self.t), -1).T
        return {name: curves.get(name) for name in canvas.quantities}

    def _shown(self) -> tuple[Any, Any, int | None]:
        return self, self, self.problem.dimension if self.problem else None

    def _draw(self, canvas: Canvas) -> None:
        if self.test_risk is None or not canvas.adds_test_rows:
            curve_plots.draw(canvas, self.t, self._in(canvas))
            return
        train, test = (", ".join(filter(None, [canvas.label, part])) for part in ("train", "test"))
        curve_plots.draw(canvas._replace(label=train), self.t, self._in(canvas))
        dashed = {"color": canvas.panels[0].lines[-1].get_color(), "linestyle": "--"}
        held_out = {name: getattr(self, f"test_{name}", None) for name in canvas.quantities}
        curve_plots.draw(canvas._replace(label=test, style=canvas.style | dashed), self.t, held_out)


class Prediction(Curves):
    """The result of `predict`: the curves of one rule on one `Problem`.

    Attributes:
        t: The times, in the order that they were asked for.
        risk: R at each time. On a data set, it is the training loss.
        test_risk: The loss on a data set's test rows, or `None` if there are none, or if the
            method takes the rows for Gaussian.
        accuracy: The share of samples whose class has the largest output, for `CrossEntropy`. A tie
            goes to the first class. It is NaN once a run has diverged.
        test_accuracy: The same on a data set's test rows.
        excess_risk: R minus its minimum. A classifier on real rows has no X*, so this is `None`,
            and so are `squared_distance` and `covariance`.
        learning_rate: γ.
        squared_distance: ‖X − X*‖², which may be `inf`. It is NaN if equations are asked for by
            name, for Adam or RMSprop on a dense covariance with an uneven diagonal.
        covariance: B, the covariance of (⟨a, X⟩, ⟨a, X*⟩), at each time. It is 2 × 2 for one
            output, and for exchangeable classes, where it is that of one class.
        overlaps: With several outputs, the k × q matrix XᵀKX* at each time, or XᵀX* on a mixture.
        second_layer: A network's v at each time.
        statistics: (X − X*)ᵀq(K)(X − X*) for each q that was asked for, by name.
        problem: The problem.
        rule: The rule.
        batch_size: How many samples each step averages. If that varies, it is an array with one
            size for each step, or on a law the function of t.
        shuffle: Whether each epoch visits every row once.
        method: `"eigen"`, `"contour"`, `"discrete"`, `"exact"` or `"runs"`, as in `predict`. It is
            `"given"` for `from_arrays`.
        rtol: The relative accuracy that was asked for, or `averages_error` if that is larger.
        diverged_at: The time from which values are `inf`, or `None`.
        steps: How many steps the solver took.
        nodes: How many nodes stood for the spectrum.
        runs: For a mean of real runs, how many were taken. The later ones stop at the last time at
            which the mean had not yet settled. It is `None` for equations.
        left_out: How many more runs blew up, and are not in the mean. If more than one run in 4096
            blows up, none is left out, and the mean is `inf`.
        standard_error: For such a mean, that of each quantity by name, at each time.
        settled: It is false if a few runs carry the mean, so that its error stays above 1.25%.
        averages_error: Where averages are sampled, the largest relative range of the curves over
            these samples and three worse sets. It is 0 elsewhere.
        starts: For a median of drawn starts, each quantity by name, with a row for each start. The
            overlaps and the second layer are then those of the start that is nearest the median.
    """

    method: str
    rtol: float
    diverged_at: float | None
    steps: int
    nodes: int
    _: dataclasses.KW_ONLY
    runs: int | None = None
    left_out: int = 0
    standard_error: dict[str, Floats] | None = None
    settled: bool = True
    averages_error: float = 0.0
    starts: dict[str, Floats] | None = None
    _is_exact: bool = False

    @classmethod
    def from_arrays(
        cls,
        t: ArrayLike,
        *,
        risk: ArrayLike | None = None,
        excess_risk: ArrayLike | None = None,
        learning_rate: ArrayLike | None = None,
    ) -> "Prediction":
        """Curves from a formula of your own, to plot or to `compare` with a simulation.

        Give at least one, with a value for each of the times `t`. The other fields are `None`.
        """
        times = checks.array("t", t, at_least=0, bytes_each=40)
        offered = {"risk": risk, "excess_risk": excess_risk, "learning_rate": learning_rate}
        fields: dict[str, Any] = dict.fromkeys((*QUANTITIES, *ARRAYS, "problem", "rule"))
        for name, values in offered.items():
            if values is not None:
                fields[name] = checks.array(name, values)
                if fields[name].shape != times.shape:
                    raise ValueError(
                        f"{name} must have {len(times)} entries, one a time, but has "
                        f"{len(fields[name])}"
                    )
        if all(values is None for values in offered.values()):
            raise ValueError("give at least one of risk, excess_risk and learning_rate")
        own = {"method": "given", "rtol": 0.0, "diverged_at": None, "steps": 0, "nodes": 0}
        return cls(t=times, statistics={}, **fields, **own)  # type: ignore[arg-type]

    def _draw(self, canvas: Canvas) -> None:
        super()._draw(canvas)
        for panel, name in zip(canvas.panels, canvas.quantities, strict=False):
            if name in (self.starts or ()):
                x, colour = canvas.clock.place(self.t), panel.lines[-1].get_color()
                curve_plots.shade(panel, x, *self.band(name), colour)

    def band(self, quantity: str = "excess_risk", level: float = 0.9) -> tuple[Floats, Floats]:
        """The lower and the upper edge of the band that holds this share of the `starts`."""
        if self.starts is None:
            raise ValueError(
                "a band needs predict(…, starts=n); for that of runs, use fluctuations"
            )
        values = self.starts[checks.choice("quantity", quantity, self.starts)]
        tail = (1 - checks.number("level", level, above=0, at_most=1)) / 2
        low, high = np.quantile(values, [tail, 1 - tail], axis=0, method="nearest")
        return low, high

    def _summary(self) -> Summary:
        yield self._title("Prediction")
        yield self._clock() | self._given()
        if self.diverged_at is not None:
            yield f"Diverged at t = {self.diverged_at:.6g}."
        if self.method != "given":
            yield self._how()

    def _how(self) -> str:
        """One sentence on what these numbers are."""
        lead = f"Method {self.method!r}:"
        if self.standard_error is None:
            solved = f"solved to rtol = {self.rtol:g}"
            if self.averages_error:
                error = 100 * self.averages_error
                solved = f"with averages over points that are good to about {error:.2g}%"
            if self.starts:
                count = len(self.starts["risk"])
                return f"{lead} the median of the equations from {count} drawn starts, {solved}."
            if self.method in ("eigen", "contour"):
                return f"{lead} the equations of the limit of large d, {solved}."
            if self._is_exact:
                return f"{lead} the exact mean of real runs, {solved}."
            points = f", {solved}" * bool(self.averages_error)
            return f"{lead} equations that approximate the mean of real runs{points}."
        if np.isinf(self.risk).all():
            return f"{lead} the mean of {self.runs} real runs, of which at least one blew up."
        on_rows = isinstance(self.problem.spectrum, RealRows)
        with np.errstate(all="ignore"):
            shares = {
                name: np.nanmax(self.standard_error[name] / getattr(self, name), initial=0.0)
                for name in (("risk", "test_risk") if on_rows else ("excess_risk",))
                if name in self.standard_error
            }
        worst = " and ".join(f"{share:.2%} in {name}" for name, share in shares.items())
        worst += " while it is finite" * (self.diverged_at is not None)
        mean = f"{lead} the mean of {self.runs} real runs"
        rest = f" It leaves out {self.left_out} more that blew up." * bool(self.left_out)
        if self.settled:
            return f"{mean}, to a standard error of {worst}.{rest}"
        return (
            f"{mean} has not settled, since a few of them carry it. Its standard error reaches "
            f"{worst}, and rarer runs may raise it further.{rest}"
        )

    def _table(self) -> dict[str, Array]:
        errors = {f"{name}_standard_error": e for name, e in (self.standard_error or {}).items()}
        for name in self.starts or ():
            errors |= dict(zip((f"{name}_low", f"{name}_high"), self.band(name), strict=True))
        return self._clock() | self._columns() | errors


class Simulation(Curves):
    """Runs of real SGD. Arrays are as in `Prediction`, with one row a run.

    Attributes:
        t: The times that were asked for. Time t is the state after ⌊t·d⌋ steps.
        risk: The population risk R of each run's X. On a data set, it is the training loss.
        test_risk: The loss on a data set's test rows, or `None` if there are none.
        accuracy: As in `Prediction`.
        test_accuracy: As in `Prediction`.
        excess_risk: R minus its minimum.
        learning_rate: The rule's rate in that state, before the next sample enters its memory.
        squared_distance: ‖X − X*‖².
        covariance: B, of shape (runs, times, 2, 2) for one output.
        overlaps: As in `Prediction`.
        second_layer: As in `Prediction`.
        statistics: (X − X*)ᵀq(K)(X − X*) for each q that was asked for, by name.
        problem: The finite problem that ran.
        rule: The rule.
        batch_size: As in `Prediction`.
        shuffle: Whether each epoch visits every row once.
        seed: The seed that repeats this result.
        diverged_at: For each run, the time from which its values are `inf`, or `inf` for never.
        drew_starts: Whether each run had a start of its own, as `starts` asks.
    """

    seed: int
    diverged_at: Floats
    drew_starts: bool = dataclasses.field(default=False, kw_only=True)

    @property
    def runs(self) -> int:
        """The number of runs."""
        return len(self.risk)

    def _summary(self) -> Summary:
        with np.errstate(over="ignore"):
            means = {name: values.mean(axis=0) for name, values in self._given().items()}
        yield self._title("Simulation")
        yield f"The mean of {self.runs} run{'s' * (self.runs > 1)}, with seed {self.seed}:"
        yield self._clock() | means
        if diverged := np.isfinite(self.diverged_at).sum():
            yield f"{diverged} diverged, the first at t = {self.diverged_at.min():.6g}."

    def _table(self) -> dict[str, Array]:
        return {"run": np.arange(self.runs)[:, None]} | self._clock() | self._columns()


def covariance_of(variance: Floats, cross: Floats, b22: Floats | float) -> Floats:
    """B from E (x − x*)², E (x − x*)·x* and E x*². It is `inf` where the first is."""
    matrix, overlap = np.empty((*variance.shape, 2, 2)), b22 + cross
    matrix[..., 0, 0] = np.maximum(overlap + cross + variance, 0.0)
    matrix[..., 0, 1] = matrix[..., 1, 0] = overlap
    matrix[..., 1, 1] = b22
    if np.count_nonzero(diverged := np.isinf(variance)):
        matrix[diverged] = np.inf
    return matrix


def flushed(values: Floats) -> Floats:
    """Subnormal numbers have lost their relative accuracy, so they are reported as 0."""
    return np.where(np.abs(values) < SMALLEST_NORMAL, 0.0, values)
