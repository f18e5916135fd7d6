"""How far equations may be from the mean of real runs, estimated from their own solution.

The equations put a mean in the place of each random number that a step depends on. To first order,
the gap that this leaves is that number's relative variance, times the risk's sensitivity to it.
Each estimate here is such a product. Its constant is cautious, and real runs decide wherever the
estimates pass 5%. `python -m validation gaps` measures the true gaps in the other cases.
"""

import math
import types
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from highline.algorithms.rules.averaging import averaging_caution
from highline.algorithms.rules.base import Quantities, Rule
from highline.algorithms.rules.timetable import first_steps
from highline.algorithms.updates.base import Course, Setting, factor_among
from highline.algorithms.updates.own import OwnUpdate
from highline.base.arrays import Floats, Integers
from highline.methods.base import NEGLIGIBLE, PROMISED_GAP, Doubt, Question
from highline.models.outputs.activations import function_of
from highline.models.outputs.base import Overlaps
from highline.models.outputs.points import trapezoid_rule
from highline.models.two_layer import TwoLayer
from highline.problem.outputs import FiniteOutputs
from highline.problem.random_features import RandomFeatures
from highline.solver.request import CROSS, EXCESS, RATE, STATISTICS, VARIANCE, Answer, Request
from highline.solver.rounding import rate_may_cancel
from highline.solver.setting import largest_share, setting_of
from highline.training import Training

# The estimates are cautious, so a method that the user named warns only from this size on.
WARNED_GAP = 4 * PROMISED_GAP
KNOWN_IN_ADVANCE = {"t", "mean_eigenvalue", "mean_squared_eigenvalue"}
OF_THE_SAMPLE = {"squared_gradient", "squared_sample"}
# These scatter as the error does, which no batch and no label noise can calm.
OF_THE_ERROR = {"excess_risk", "alignment", "squared_risk_gradient", "squared_distance"}
PROBES = 24  # evenly spaced, and as many again that are spaced evenly in the logarithm
# The relative change in a sample's size by which a rule's response to it is measured.
NUDGE = 0.01
# These are quadratic in X, and weigh a direction of curvature c by about this power of c.
QUADRATICS = {"squared_travel": 0, "squared_distance": 0, "squared_risk_gradient": 2}
QUADRATICS |= dict.fromkeys(("risk", "excess_risk", "alignment"), 1)
# The highest of many swings is about this many standard deviations.
HIGHEST_SWING = 3.0


class Gap(NamedTuple):
    reason: str
    size: Floats | float  # relative, at each point of a path


class Path(NamedTuple):
    """A solution at the probes that it reached, in their order. The first is t = 0."""

    question: Question
    request: Request
    found: Answer
    columns: Integers  # of the solution's table
    times: Floats
    table: Floats
    elapsed: Floats  # u = ∫γ
    steepness: Floats  # |d log(what was promised)/d log u|
    counts: Floats  # 1 where what was promised is not yet negligible, and otherwise 0

    @property
    def rates(self) -> Floats:
        return np.asarray(self.table[RATE])

    @property
    def risks(self) -> Floats:
        return np.asarray(self.found.minimum + self.table[EXCESS])

    @property
    def seen(self) -> Quantities:
        """What the rule saw. Each field is an array."""
        return Quantities(*self.observed.T[: len(Quantities._fields)])

    @property
    def observed(self) -> Floats:
        assert self.found.solution.observed is not None
        return self.found.solution.observed[self.columns]


def probe_times(training: Training) -> Floats:
    """Times that resolve a whole run: its first steps, its end, and its schedule's phases."""
    horizon = float(training.times.max())
    if not (d := training.problem.dimension):
        if not (horizon and rate_may_cancel(training)):
            return np.array([0.0, horizon])
        # The rate may pass through a trough long before any time that was asked for.
        first = training.times[training.times > 0].min()
        return np.append(0.0, np.geomspace(first / PROBES**2, horizon, 4 * PROBES))
    last = max(horizon * d, 1.0)
    steps = np.r_[np.linspace(0, last, PROBES), np.geomspace(1, last, PROBES)].round()
    if training.timetable.breaks:
        breaks = np.array(first_steps(training.timetable.breaks, d))
        earlier, before, after = (
            training.timetable.over(np.clip((breaks - k) / d, 0, horizon)) for k in (2, 1, 0)
        )
        # A rise that ends in a drop has its peak just before the break.
        is_peak = before > np.maximum(earlier, after)
        breaks, heights = np.r_[breaks, breaks[is_peak] - 1], np.r_[after, before[is_peak]]
        # Of a rough schedule's breaks, the highest matter.
        steps = np.r_[steps, breaks[np.argsort(heights)[-PROBES:]]]
    return np.unique(np.clip(steps / d, 0, horizon))


@np.errstate(all="ignore")
def path_of(question: Question, request: Request, found: Answer, columns: Integers) -> Path:
    columns = columns[np.isfinite(found.solution.table[EXCESS, columns])]
    table, times = found.solution.table[:, columns], request.times[columns] * request.time_of(1.0)
    rates = table[RATE]
    elapsed = np.r_[0.0, np.cumsum(np.diff(times) * (rates[1:] + rates[:-1]) / 2)][: len(times)]
    values = table[EXCESS]
    if "excess_risk" not in question.promised:
        values = values + found.minimum - question.floor
    least = NEGLIGIBLE * values[:1].sum() + 1e-300
    moves = np.abs(np.diff(np.log(np.maximum(values, least))))
    # An oscillation is steep at times, but the curve cannot move by more than it has in all.
    slopes = np.fmin(moves / np.log(elapsed[1:] / elapsed[:-1]), np.cumsum(moves))
    counts = np.r_[1.0, np.maximum(values[1:], values[:-1]) > least][: len(times)]
    steepness = np.r_[0.0, slopes][: len(times)]
    return Path(question, request, found, columns, times, table, elapsed, steepness, counts)


@np.errstate(all="ignore")
def doubt_of(path: Path, gaps: Iterable[Gap]) -> Doubt | None:
    """The largest of the `gaps`, if together they may pass what is promised."""
    horizon = float(path.question.training.times.max())
    if not len(path.times):
        return None
    found = list(gaps)
    sizes = np.array([np.where(path.counts, gap.size, 0.0) for gap in found] or [0 * path.counts])
    sizes = np.nan_to_num(sizes, nan=math.inf, posinf=math.inf)
    (doubtful,) = np.nonzero((total := sizes.sum(axis=0)) > PROMISED_GAP)
    if not len(doubtful):
        return None
    until = path.times[doubtful[-1] + 1] if doubtful[-1] + 1 < len(total) else horizon
    reason = found[int(sizes.max(axis=1).argmax())].reason
    return Doubt(reason, float(sizes.max()), min(float(until), horizon))


def of_algorithm(path: Path) -> Iterator[Gap]:
    """The conditions that a rule or an update sets itself. Some of them fail at every d."""
    request = path.request
    if reason := averaging_caution(request.training.rule):
        yield Gap(reason, math.inf)
    if request.training.is_plain:
        return
    # I/B is 2R/B on least squares, which is near enough on other losses.
    slopes = 2 * np.abs(path.risks) / request.training.batch_size
    share = path.table[EXCESS] / np.abs(path.risks)
    course = Course(path.times, path.rates, slopes, share, largest_share(request))
    for update in request.training.updates:
        for reason, size in update._gaps(request.setting, course):
            yield Gap(reason, size)


def of_numerics(path: Path) -> Iterator[Gap]:
    """Those of sampled averages, and of rounding wherever `rtol` is promised, and not only 5%."""
    found, question = path.found, path.question
    if error := found.averages_error:
        cause = "the loss needs more points" if found.model else "their averages are sampled"
        yield Gap(f"{cause}, and other samples change the curves by {error:.0%}", error)
    if found.rounding and (question.method != "auto" or not question.training.problem.dimension):
        yield Gap(found.rounding, math.inf)


def of_gaussian_samples(path: Path) -> Iterator[Gap]:
    """Those of the algorithm, and what the scatter of single runs adds at a finite d."""
    for gap in of_algorithm(path):
        yield gap._replace(size=gap.size * (1 + path.steepness / 4))
    training = path.request.training
    if not training.problem.dimension:
        return
    # The estimates below take one batch size, and a direction of about the gradient's length.
    if training.varying or any(isinstance(update, OwnUpdate) for update in training.updates):
        reason = training.varying or "an update of your own"
        yield Gap(f"their gap to real runs is not known for {reason}", 2 * PROMISED_GAP)
    setting, loss = setting_of(training, with_spread=True), training.problem.loss
    reads, pairs = path.request.reads - KNOWN_IN_ADVANCE, 1.0
    if isinstance(instance := training.problem.spectrum, FiniteOutputs):
        pairs = len(instance.columns) / 2
        if mixture := training.problem.mixture:  # A class's mean acts as one more eigenvalue.
            lengths = ((mixture.means @ instance.columns[instance.units :]) ** 2).sum(axis=1)
            setting = setting._replace(largest=setting.largest + lengths.max())
    if isinstance(loss, TwoLayer) and loss.second_layer_rate:
        yield _second_layer_noise(path, loss, setting)
    scatter, draws_starts = _scatter(path, setting), path.question.draws_starts
    if reads or not setting.least_squares or not training.is_plain:
        yield Gap(
            "few directions carry the risk, or the steps are long, so single runs scatter widely",
            loss._roughness * scatter * (1 if draws_starts else 1 + _e_folds(path)),
        )
    if not setting.least_squares:
        yield Gap(
            "few directions carry the risk, and this loss treats those of X and X* apart",
            pairs * (setting.largest / setting.mean + 2) / training.problem.dimension,
        )
    if reads & OF_THE_ERROR:
        yield Gap(
            "few directions carry the error, so the rate that is read from it scatters widely",
            4 * setting.spread / setting.mean**2 * (1 + path.steepness),
        )
    if reads & OF_THE_SAMPLE:
        yield _gaussian_rate_noise(path, setting)
    if "peak" in reads:
        yield _highest_swing(path, setting, scatter)
    if not (loss._is_convex or draws_starts):
        secants = _squared_secants(path, setting)
        advice = " (starts=20 gives a median and a band)" if training.problem._outputs else ""
        yield Gap(
            f"X passes near a saddle, which each run leaves at a time of its own{advice}",
            10 * np.maximum.accumulate((scatter + 1 / training.problem.dimension) * secants),
        )
    if isinstance(features := training.problem.spectrum, RandomFeatures):
        yield _random_features(path, features)


def _second_layer_noise(path: Path, network: TwoLayer, setting: Setting) -> Gap:
    """The equations drop it. It adds (γκ/d)·Σ E ℓ′²φ_i²/(4B) to the risk, and E ℓ′² ≤ 2R."""
    problem, k = path.request.training.problem, network.width
    at = Overlaps.of(path.table[STATISTICS:].T, *network._sizes(problem.mixture))
    squares = np.abs(np.einsum("taa->ta", at.covariance)[:, :k])
    if problem.mixture:
        squares = squares + ((at.means @ problem.mixture.means.T) ** 2).max(axis=2)
    z, weights = trapezoid_rule(0.5)
    features = function_of(network.activation)(np.outer(np.sqrt(squares), z)) ** 2 @ weights
    steps = network.second_layer_rate * path.rates / (problem.dimension or 1) / setting.batch_size
    added = _fading(steps * features.reshape(-1, k).sum(axis=1) * path.risks, path.elapsed)
    # At the start, there has been no step to add it.
    size = np.where(path.times > 0, added / (np.abs(path.table[EXCESS]) + 1e-300), 0.0)
    return Gap("the noise in the second layer's steps carries much of the excess risk", size)


def _squared_secants(path: Path, setting: Setting) -> Floats:
    """Of the widest angle between X and X*. On a plateau, some part of X* has no unit near it."""
    if not (outputs := path.request.training.problem._outputs):
        b22, overlap = path.found.b22, path.found.b22 + path.table[CROSS]
        length = b22 + 2 * path.table[CROSS] + path.table[VARIANCE]
        return np.where(length > 1e-15 * b22, length * b22 / overlap**2, 0.0)
    k = outputs.units
    covariance, means, _ = Overlaps.of(path.table[STATISTICS:].T, *outputs.solved_sizes)
    deviations = np.sqrt(np.abs(np.einsum("taa->ta", covariance)))[:, :, None] + 1e-150
    overlaps = setting.mean * means if outputs.mixture else covariance[:, :k, k:]
    cosines = overlaps / deviations[:, :k] / deviations[:, k:].swapaxes(1, 2)
    least = np.linalg.svd(np.nan_to_num(cosines), compute_uv=False)[:, -1]
    return np.where(deviations[:, :k].max(axis=(1, 2)) > 1e-100, least**-2, 0.0)


def _scatter(path: Path, setting: Setting) -> Floats:
    """The relative variance of a run's risk, which is about γ·λ_max·A/(dB)."""
    training, seen, rates = path.request.training, path.seen, path.rates
    slopes = seen.squared_slope * setting.batch_size
    curvature = np.abs(seen.curvature)
    if not setting.least_squares:  # Where the loss is flat, the noise itself sets the scale.
        curvature = np.maximum(curvature, slopes / (2 * np.abs(seen.risk) + 1e-300))
    factor = factor_among(training.updates)
    if factor and not factor._is_rate:
        rates = rates * factor._response(slopes + 1e-300, setting.mean, setting).curvature
    if not all(update._isotropic for update in training.updates):
        rates = rates / np.sqrt(setting.largest * seen.squared_slope + 1e-300)
    steps = rates * curvature / (training.problem.dimension or 1) / setting.batch_size
    # Near the edge of stability, the noise feeds on itself.
    share = np.minimum(rates * curvature * setting.mean / (2 * setting.batch_size), 0.75)
    return _fading(steps * setting.largest / (1 - share), path.elapsed)


def _e_folds(path: Path) -> Floats:
    """How far the gradients' size has moved so far. Relative errors add up along that way."""
    sizes = np.asarray(path.seen.squared_slope)
    logs = np.log(np.maximum(sizes, NEGLIGIBLE * sizes[0] + 1e-300))
    # Each mode forgets, so along a power law only the last few e-folds count.
    return np.minimum(np.r_[0.0, np.cumsum(np.abs(np.diff(logs)))], 2 + 2 * path.steepness)


def _gaussian_rate_noise(path: Path, setting: Setting) -> Gap:
    training, lengths = path.request.training, 2 * setting.spread / setting.mean**2
    tails = training.problem.loss._kurtosis(path.seen.squared_slope * setting.batch_size)
    if setting.noise_dof < math.inf:
        tails = tails + 6 / max(setting.noise_dof - 4, 0.5)
    slopes = (tails - 1) / setting.batch_size * (1 + lengths)
    # Where G has no variance, a sum of its terms settles more slowly than 1/count.
    return rate_noise(path, slopes + lengths, lengths, min(setting.noise_dof / 2 - 1, 1.0))


def rate_noise(path: Path, gradients: Floats | float, lengths: float, power: float = 1.0) -> Gap:
    """From the bias of a step whose own sample moves its rate, and from the rate's variance.

    `gradients` is the relative variance of G, and `lengths` is that of ‖a‖².
    """
    training = path.request.training
    rule, h = training.rule._core(), 1 / (training.problem.dimension or 1)
    responses = [_responses(rule, x, h, "peak" in path.request.reads) for x in path.observed]
    own, by_gradient, by_length, by_peak = np.transpose(responses)
    bias = by_gradient**power * gradients + by_length * lengths
    # A running maximum keeps the highest swing of what it watches, and so feels its deviation.
    bias = bias + np.sqrt(by_peak * gradients)
    # A memory forgets as it grows, and the rate falls as its root.
    bias, variance = _fading(bias, path.elapsed), _fading(bias * (by_gradient > 0), own**-2)
    return Gap(
        "single samples move the learning rate too far",
        2 * bias * (1 + path.steepness) + variance * (1 + path.steepness) ** 2,
    )


def _state(rule: Rule, observed: Floats) -> tuple[Quantities, dict[str, float]]:
    count = len(Quantities._fields)
    return Quantities(*observed[:count]), dict(zip(rule.start(), observed[count:], strict=False))


def _responses(rule: Rule, observed: Floats, h: float, watches: bool) -> tuple[float, ...]:
    """A step's rate, and its logarithmic derivatives: by G, by ‖a‖², and by G through the peak."""
    now, memory = _state(rule, observed)

    def stepped(**changed: float) -> tuple[Quantities, types.SimpleNamespace]:
        state, change = now._replace(**changed), types.SimpleNamespace(**dict.fromkeys(memory, 0.0))
        rule.drift(state, types.SimpleNamespace(**memory), 0.0, change)
        ahead = {name: value + h * getattr(change, name) for name, value in memory.items()}
        return state, types.SimpleNamespace(**ahead)

    try:
        usual, steeper = stepped(), stepped(squared_gradient=now.squared_gradient * (1 + NUDGE))
        longer = stepped(squared_sample=now.squared_sample * (1 + NUDGE))
        rise = abs(rule.watch(*steeper) - rule.watch(*usual)) if watches else 0.0
        higher = now._replace(peak=now.peak + rise), usual[1]
        own, *nudged = (float(rule.rate(*each)) for each in (usual, steeper, longer, higher))
    except (ArithmeticError, ValueError):
        return math.nan, math.inf, math.inf, math.inf
    return own, *(abs(each - own) / (NUDGE * own or 1.0) for each in nudged)


@np.errstate(all="ignore")
def _highest_swing(path: Path, setting: Setting, scatter: Floats) -> Gap:
    """A running maximum keeps the highest swing of X, so it feels a deviation and not a variance.

    While what it watches still climbs, its lead is that of a Brownian motion with a drift: the
    variance that is added, over twice the climb. Where that stalls, the lead is a whole swing.
    """
    rule, seen = path.request.training.rule._core(), path.seen
    stiffness = setting.largest * np.abs(seen.curvature)
    # The variance of X along any one direction: once it has settled, as it is fed, and in all.
    settled = scatter * seen.squared_slope * setting.batch_size * setting.largest / 2 / stiffness**2
    added = 2 * stiffness * settled * np.diff(path.elapsed, prepend=0.0)
    variance = np.minimum(_fading(settled, path.elapsed), np.cumsum(added))
    powers = {name: power for name, power in QUADRATICS.items() if name in path.request.reads}
    highest, before, sizes = -math.inf, -math.inf, []
    for k, observed in enumerate(path.observed):
        now, values = _state(rule, observed)
        memory, swing = types.SimpleNamespace(**values), 0.0
        try:
            watched = rule.watch(now, memory)
            for name, power in powers.items():
                value, weight = getattr(now, name), stiffness[k] ** power
                deviation = 2 * math.sqrt(variance[k] * weight * abs(value))
                swung = now._replace(**{name: value + HIGHEST_SWING * deviation})
                swing += abs(rule.watch(swung, memory) - watched)
            gained = (swing / HIGHEST_SWING) ** 2 * added[k] / variance[k]
            lead = np.fmin(swing, gained / (2 * max(watched - before, 0.0)))
            highest, before = max(highest, watched + lead, now.peak), watched
            usual, raised = (rule.rate(now._replace(peak=x), memory) for x in (now.peak, highest))
            sizes.append(abs(raised - usual) / (usual or 1.0))
        except (ArithmeticError, ValueError):
            sizes.append(math.inf)
    reason = "its running maximum keeps the highest of X's random swings"
    return Gap(reason, np.array(sizes) * (1 + path.steepness))


@np.errstate(divide="ignore")
def _random_features(path: Path, features: RandomFeatures) -> Gap:
    """Each draw of W moves an eigenvalue by about 1/√d of itself, and the least by more."""
    d, v = features.dimension, features._latent_dimension
    threshold = features._stability_threshold(path.request.training.batch_size)
    load = np.maximum.accumulate(path.rates) / threshold
    relaxed = np.minimum(path.elapsed * features._edges()[0], 1.0)
    edge = relaxed * (max(d, v) / max(abs(v - d), 1) / min(d, v)) ** (2 / 3)
    bulk = 0.4 * (1 + path.steepness) ** 2 / min(d, v) / np.maximum(1 - load, 0.1) ** 2
    # These gaps close again, so they matter only from the first time that was asked for.
    asked = path.question.training.times
    matters = np.r_[path.times[1:], math.inf] >= asked.min(where=asked > 0, initial=math.inf)
    # If the edge of stability is within four standard deviations, some draws diverge.
    unstable = 32 * PROMISED_GAP / d * (load / np.maximum(1 - load, 0.0)) ** 2
    size = np.maximum((bulk + edge * path.steepness) * matters, unstable)
    return Gap("the features differ too much from draw to draw", size)


def _fading(sizes: Floats, clock: Floats) -> Floats:
    """The largest of the sizes so far, where each fades in inverse proportion to the `clock`."""
    faded = sizes.tolist()
    for k, kept in enumerate(np.fmin(clock[:-1] / clock[1:], 1.0).tolist()):
        faded[k + 1] = max(faded[k + 1], kept * faded[k])
    return np.array(faded)
