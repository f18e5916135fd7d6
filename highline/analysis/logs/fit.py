"""`fit_logs`, and its result."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from highline.algorithms.rules.base import Rule
from highline.analysis.logs import choices
from highline.analysis.logs.equations import PARAMETERS, Model, model, strides
from highline.analysis.logs.estimation import NUDGE, estimate
from highline.analysis.logs.forecast import Forecast, Recipe, name_axes
from highline.analysis.logs.runs import Run, scatter
from highline.analysis.logs.support import HIGHER, LONGER, Support
from highline.base import checks
from highline.base.arrays import Array, Floats, Integers
from highline.base.errors import DIVERGED
from highline.results import plotting
from highline.results.base import Result
from highline.results.plotting import Canvas
from highline.results.text import Summary

if TYPE_CHECKING:
    import pandas as pd

    Log: TypeAlias = str | os.PathLike[str] | pd.DataFrame
    Logs: TypeAlias = Log | Iterable[Log | Sequence[Log]] | Mapping[str, Log | Sequence[Log]]

# By default, this share of a typical run is skipped: the equations do not describe the start.
TRANSIENT = 0.08
LEAST_LOSSES = 12
# A run at a higher rate than any logged ends worse than forecast, by about this many own errors.
ERRORS_PER_OCTAVE = 8
# A forecast is refused if the logs leave its last loss in doubt by this share.
MOST_DOUBT = 0.1
GRID_POINTS = 201
MOST_LABELS = 8


def fit_logs(
    logs: "Logs",
    *,
    weight_decay: float | Sequence[float] = 0.0,
    step: str | None = None,
    lr: str | None = None,
    loss: str | None = None,
    first_step: float | None = None,
    decimal: str | None = None,
) -> "LogFit":
    """Fit the power-law equations to logged runs of a network, to forecast other runs of it.

    This is empirical, and nothing about it is proved. The runs must differ only in their rates,
    lengths and weight decays. Give the result to `predict`, `tune` or `optimal_schedule`.

    Args:
        logs: Paths or pandas tables, in a list or in a dict by name. A path is a table such as a
            CSV export, JSON Lines, a `trainer_state.json`, a TensorBoard event file, or a folder
            of those. A tuple among them joins the files of one run.
        weight_decay: The runs' decoupled weight decay, as in `AdamW`, or one for each run.
        step: The column that counts the optimiser's steps, where the usual names do not settle it.
        lr: Likewise, the column of the learning rate.
        loss: Likewise, the column of the loss.
        first_step: Earlier losses are not fitted. By default, it is 8% of the median run's length.
        decimal: `"point"` or `"comma"`, for a text file whose numbers could be read either way.

    Raises:
        ValueError: A column is missing or ambiguous, a log lacks its early rates, or there are too
            few losses, or the model cannot follow them.
    """
    from highline.analysis.logs.metrics import Options, read_runs

    if first_step is not None:
        first_step = checks.number("first_step", first_step, at_least=0)
    logged = _with_decays(read_runs(logs, Options(step, lr, loss, decimal)), weight_decay)
    if first_step is None:
        first_step = TRANSIENT * float(np.median([run.steps.max(initial=0) for run in logged]))
    runs, blown, notes = [], [], []
    for run in logged:
        if (end := run.last_sound_step()) < np.inf:
            blown.append(run)
            notes.append(f"{run.name} blew up, so it was cut off at step {end:.0f}.")
        if (kept := (run.steps >= first_step) & (run.steps <= end)).any():
            runs.append(run.where(kept))
        else:
            notes.append(f"{run.name} has no loss to fit, so it was left out.")
    counts = [len(run.steps) for run in runs]
    if sum(counts) < LEAST_LOSSES or max(counts) < 3:
        raise ValueError(
            f"a fit needs {LEAST_LOSSES} losses from step {first_step:g} on, and 3 of them in one "
            f"run, but the logs have {sum(counts)}. {' '.join(notes)}".strip()
        )

    support = Support.of(runs, blown)
    spread = scatter([np.log(run.losses) for run in runs])
    runs = [run.averaged() for run in runs]
    found, losses = estimate(runs, LONGER * HIGHER), np.concatenate([run.losses for run in runs])
    places = np.repeat(np.arange(len(runs)), [len(run.steps) for run in runs])
    if found.own_error > MOST_DOUBT:
        gaps = np.bincount(places, np.abs(found.fitted / losses - 1)) / np.bincount(places)
        gap, name = gaps.max(), runs[gaps.argmax()].name
        raise ValueError(
            f"the model does not describe these logs: its best fit misses {name} by {gap:.0%}; "
            "fit only runs of one network, on the same data and batch size"
        )
    return LogFit(
        names=tuple(run.name for run in runs),
        weight_decays=np.array([run.weight_decay for run in runs]),
        first_step=first_step,
        run=places,
        steps=np.concatenate([run.steps for run in runs]),
        rates=np.concatenate([np.interp(run.steps, run.corners, run.rates) for run in runs]),
        losses=losses,
        fitted=found.fitted,
        scatter=spread,
        own_error=found.own_error,
        notes=tuple(notes),
        _sets=found.parameters,
        _clock=found.clock,
        _support=support,
        _columns=(step, lr, loss),
    )


class LogFit(Result):
    """What `fit_logs` found. Its plot shows the logged losses under their fit, and the rates.

    Attributes:
        names: The name of each run that was fitted.
        weight_decays: The weight decay of each.
        first_step: Earlier losses were not fitted.
        run: For each fitted loss, the place of its run in `names`.
        steps: The step of each. In a run with over 300 losses, neighbours were averaged.
        rates: The logged rate there.
        losses: The logged loss there.
        fitted: The model's loss there.
        scatter: The standard deviation of a logged loss about a smooth curve, as a share of it.
        own_error: That of the model's error on a new run, had its parameters been known.
        notes: A sentence for each run that was cut off or left out.
    """

    names: tuple[str, ...]
    weight_decays: Floats
    first_step: float
    run: Integers
    steps: Floats
    rates: Floats
    losses: Floats
    fitted: Floats
    scatter: float
    own_error: float
    notes: tuple[str, ...]
    _sets: Floats  # `Estimate.parameters`
    _clock: Floats
    _support: Support
    _columns: tuple[str | None, str | None, str | None]

    @property
    def parameters(self) -> dict[str, float]:
        """The nine parameters by name. Real logs pin down forecasts far better than these."""
        return dict(zip(PARAMETERS, self._sets[0].tolist(), strict=True))

    @property
    def kappa(self) -> float:
        """κ: without noise, the excess loss would fall as the summed rate to the power −κ."""
        return self.parameters["kappa"]

    @property
    def weight_decay(self) -> float:
        """That of the runs, or their median."""
        return float(np.median(self.weight_decays))

    def check(
        self,
        logs: "Logs",
        *,
        weight_decay: float | Sequence[float] | None = None,
        step: str | None = None,
        lr: str | None = None,
        loss: str | None = None,
        decimal: str | None = None,
    ) -> "pd.DataFrame":
        """Hold the fit against other runs, from `first_step` on. The arguments are `fit_logs`'s.

        Returns:
            A row for each run. `mean_error` and `last_error` are absolute errors in the loss.
            `last_loss` and `forecast` are at its last step, where the 90% band runs from `low` to
            `high`. `supported` is false if `predict` would refuse the run. A run with no loss to
            compare has NaN.
        """
        import pandas as pd

        from highline.analysis.logs.metrics import Options, read_runs

        runs = read_runs(logs, Options(step, lr, loss, decimal, Options(*self._columns)))
        if weight_decay is None and np.ptp(self.weight_decays):
            raise ValueError("the fitted runs differ in their weight decay, so give weight_decay")
        rows, best = [], self._model(1)
        for run in _with_decays(runs, self.weight_decay if weight_decay is None else weight_decay):
            run = run.where(run.steps >= self.first_step)
            if not len(run.steps):
                rows.append([np.nan] * 6 + [False])
                continue
            recipe, end = Recipe(run.corners, run.rates, run.weight_decay), run.steps[-1]
            errors = np.abs(best.losses(strides(*recipe, run.steps))[0] - run.losses)
            last = self._forecast(Rule(), recipe, run.steps[-1:])
            ends = np.concatenate([last.risk, *last.band()])
            obstacle = self._support.obstacle(run.rates[run.corners <= end], end)
            is_supported = not obstacle and self._is_settled(last)
            rows.append([errors.mean(), errors[-1], run.losses[-1], *ends, is_supported])
        columns = ["mean_error", "last_error", "last_loss", "forecast", "low", "high", "supported"]
        return pd.DataFrame(rows, pd.Index([run.name for run in runs], name="run"), columns)

    # `predict`, `tune` and `optimal_schedule` hand a fit to these.
    _tune, _optimal_schedule = choices.tune, choices.optimal_schedule

    def _predict(
        self, rule: Rule, t: object = None, *, iterations: ArrayLike | None = None, **others: object
    ) -> Forecast:
        steps = self._steps(iterations, t, others)
        forecast = self._forecast(rule, self._recipe(rule, steps.max()), steps)
        if not self._is_settled(forecast):
            raise ValueError(
                f"the logs cannot support this forecast: they leave its last loss in doubt by over "
                f"{MOST_DOUBT:.0%}; add a run that is nearer to it in length, peak rate and weight "
                "decay"
            )
        return forecast

    def _steps(self, iterations: object, t: object, others: dict[str, object]) -> Floats:
        """The steps that were asked for, or a grid up to that number."""
        if t is not None or iterations is None:
            raise TypeError("logs count real steps, so give iterations=, and not t")
        defaults = {"batch_size": 1, "shuffle": False, "method": "auto", "quantity": "risk"}
        for name, value in others.items():
            if name != "progress" and (name not in defaults or value != defaults[name]):
                raise TypeError(
                    f"{name} has no meaning for a fit to logs, which forecasts runs that differ "
                    "from the logged ones only in rate, length and weight decay; leave it out"
                )
        steps = checks.integers("iterations", iterations, at_least=0, bytes_each=400).astype(float)
        if obstacle := self._support.obstacle(np.array(self._support.peaks[1:]), steps.max()):
            raise ValueError(f"the logs cannot support this forecast: {obstacle}")
        if steps.ndim:
            return steps
        return np.unique(np.linspace(self._support.first_step, steps, GRID_POINTS).round())

    def _recipe(self, rule: Rule, end: float) -> Recipe:
        recipe = Recipe.of(rule, max(end, 1.0))
        if obstacle := self._support.obstacle(recipe.rates, end):
            raise ValueError(f"the logs cannot support this forecast: {obstacle}")
        return recipe

    def _is_settled(self, forecast: Forecast) -> bool:
        last = forecast.relative_error[forecast.iterations.argmax()]
        return bool(last <= np.hypot(MOST_DOUBT, self.scatter))

    def _model(self, sets: int | None = None) -> Model:
        return model(self._sets[:sets], self._clock[:sets])

    def _forecast(self, rule: Rule, recipe: Recipe, steps: Floats) -> Forecast:
        start, equations = self._support.first_step, self._model()
        run = strides(*recipe, np.r_[steps, start])
        losses = equations.losses(run)
        logs = np.log(losses.clip(1 / DIVERGED, DIVERGED))
        octaves = np.log2(max(recipe.rates.max() / self._support.peaks[1], 1))
        own = self.own_error * np.hypot(1, ERRORS_PER_OCTAVE * octaves)
        variance = self.scatter**2 + own**2 + (((logs - logs[0]) / NUDGE) ** 2).sum(axis=0)
        # What no logged loss bears out is in doubt by its whole size: the fall before the first of
        # them, and the effect of another weight decay.
        variance[:-1] += np.where(steps < start, logs[0, :-1] - logs[0, -1], 0) ** 2
        seen = np.clip(recipe.weight_decay, self.weight_decays.min(), self.weight_decays.max())
        if seen != recipe.weight_decay:
            usual = equations.losses(run._replace(weight_decay=seen))[0]
            variance += (np.log(usual.clip(1 / DIVERGED, DIVERGED)) - logs[0]) ** 2
        variance[np.isinf(losses).any(axis=0)] = np.inf
        return Forecast(
            iterations=steps.round().astype(np.int64),
            risk=losses[0, :-1].copy(),
            learning_rate=np.interp(steps, recipe.corners, recipe.rates),
            relative_error=np.sqrt(variance[:-1]),
            rule=rule,
        )

    def _table(self) -> dict[str, Array]:
        columns = {"run": np.array(self.names)[self.run], "step": self.steps, "lr": self.rates}
        return columns | {"loss": self.losses, "fitted": self.fitted}

    def _summary(self) -> Summary:
        decays = ", ".join(f"{decay:g}" for decay in np.unique(self.weight_decays))
        yield f"Fit to training logs from step {self.first_step:.0f}, at weight decay {decays}"
        counts, support = np.bincount(self.run), self._support
        yield {
            "run": self.names,
            "last step": self.steps[np.cumsum(counts) - 1].round().astype(int),
            "last loss": self.losses[np.cumsum(counts) - 1],
            "mean error": np.bincount(self.run, np.abs(self.fitted - self.losses)) / counts,
        }
        yield from self.notes
        (low, high), fall = support.peak_range, support.deepest_fall
        yield (
            f"It forecasts up to {LONGER * support.last_step:.0f} steps, at peak rates from "
            f"{low:g} to {high:g}" + f" that fall by at most {fall:.0%}" * (fall < 1) + "."
        )

    def _draw(self, canvas: Canvas) -> None:
        losses, rates = canvas.panels
        for i, name in enumerate(self.names):
            own, steps = self.run == i, self.steps[self.run == i]
            entry = plotting.literal(name) if len(self.names) <= MOST_LABELS else None
            entry = entry if not canvas.label else None if i else canvas.label
            colour = canvas.line(losses, steps, self.fitted[own], linewidth=1, label=entry)
            losses.plot(steps, self.losses[own], ".", color=colour, markersize=3, alpha=0.4)
            rates.plot(steps, self.rates[own], color=colour, linewidth=1)
        name_axes(canvas.panels)


def _with_decays(runs: list[Run], weight_decay: object) -> list[Run]:
    decays = checks.array("weight_decay", weight_decay, ndim=(0, 1), at_least=0)
    if decays.ndim and len(decays) != len(runs):
        raise ValueError(
            f"weight_decay must be one number, or one for each of the {len(runs)} runs, but has "
            f"{len(decays)}"
        )
    pairs = zip(runs, np.broadcast_to(decays, len(runs)).tolist(), strict=True)
    return [run._replace(weight_decay=decay) for run, decay in pairs]
