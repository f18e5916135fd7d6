"""Random ordinary calls on finite problems, written as Python.

A call grows from a line of LINES["call"]. Each {name} becomes a random line of LINES[name], or a
draw from NUMBERS. To cover a new feature, add a line here and its twin to `twins`.

After a line's "#" come its tags. "+tag" records a fact about the call. The line can be chosen only
if each plain "tag" has been recorded, and no "-tag" has. The problem is drawn before the call's
arguments, so that rates and horizons can suit it.
"""

import decimal
import functools
import math
import random
import re

import numpy as np
from scipy import optimize

from validation.checks.campaign.calls import allowed
from validation.checks.finite import inputs, twins
from validation.checks.finite.twins.runs import Training

IMPORTS = (
    "import numpy as np; import highline as hl\nfrom validation.checks.finite import inputs, own"
)

LINES = {
    "call": [
        *["hl.predict(problem, {rule}, {times}{batches})"] * 32,
        *["hl.predict(problem, {rule}, {times}{batches})  # +gentle"] * 9,
        "hl.predict(problem, {planned}, {times}{batches})  # +long +small +gaussian +only_squares",
        *["hl.tune(problem, {search}, {end}{batches}{quantity})  # +small +brief"] * 3,
        "hl.optimal_schedule(problem, {horizon}{batches})  # +small +brief +gaussian +only_squares",
        *["hl.predict(problem, {ramped}, {times}, batch_size={ramp}{order})"] * 3,
        "hl.predict(problem, {ramped}, samples={samples}, batch_size={ramp}{order})",
        "hl.sweep(problem, hl.optim.SGD, grid=dict(lr=[{lr} / 3, {lr}], batch_size=[{size}, "
        "2 * {size}]), samples={samples}{order})  # +small +brief",
        "hl.tune(problem, hl.optim.SGD, bounds=dict(lr=({edge} / 1000, 10 * {edge}), "
        "batch_size=(1, 8 * {size})), samples={samples}, iterations={steps})  # +small +brief",
        "hl.critical_batch_size(problem, hl.optim.SGD, bounds=dict(lr=({edge} / 1e5, 1000 * "
        "{edge})), samples={steps})  # +small +brief +gaussian +only_squares",
        "hl.optimal_schedule(problem, iterations={steps}, {freedom})"
        "  # +small +brief +gaussian +only_squares",
        "hl.largest_stable_lr(problem, hl.optim.SGD({lr}, {share}){batch_size})"
        "  # +tiny +gaussian +only_squares +limits",
        "hl.fluctuations(problem, {banded}, {times}{batches})  # +gaussian +bands",
        "hl.fluctuations(problem, {banded}, {times}{batches})  # +gaussian +bands +gentle",
        "hl.compute_optimal({sizes}, {steady}, d=[{d}, 2 * {d}, 4 * {d}]{batches})"
        "  # +tiny +frontier",
        *["hl.asymptotics(problem, {settling}{batches})  # +tiny +only_squares +limits"] * 2,
    ],
    # Problems.
    "problem": [
        *["hl.Problem.from_arrays(**{arrays}){loss}{noise})  # -frontier"] * 2,
        "hl.Problem.from_arrays(**{arrays}, dense=True){loss}{noise})  # -frontier +dense",
        *["{law}.at_dimension({d})  # -frontier"] * 2,
        "hl.Problem.scaling_law({d}, {exponents}{noise})  # -frontier +squares",
        "{features}  # -gaussian -limits +squares +features",
        *["hl.Problem.from_data(**{rows})  # -gaussian -frontier +squares +dense +rows"] * 3,
        "hl.Problem.from_data(**{rows}, loss=hl.MeanSquaredError())"
        "  # -gaussian -frontier +squares +dense +rows",
        "hl.Problem.from_data(**inputs.rows({seed}, {n}, {d}, {exponent}, {noise_std}{outputs}, "
        "test=True), bias=True)  # -gaussian -frontier +squares +dense +rows",
        "hl.Problem.from_data(**{classes}, loss=hl.CrossEntropy())"
        "  # -gaussian -frontier -only_squares -gentle +dense +rows +classes",
        "hl.Problem.from_arrays(**inputs.columns({seed}, {eigenvalues}, {several})"
        "  # -gaussian -only_squares -small -tiny +classes +outputs",
    ],
    "several": [
        "2, 2, {signal}, {share} / 2), loss=hl.TwoLayer(2, [1, 1]), noise_std={noise_std}",
        "3, 2, {signal}, {share}), loss=hl.TwoLayer(3, [1, -0.5], activation='{activation}', "
        "second_layer={share}, second_layer_rate=1, points=512), noise_std={noise_std}",
        "3, 3, {signal}, {share}), loss=hl.CrossEntropy(3, labels='{labels}', points=512)",
        "1, 1, {signal}, {share}), loss=hl.Logistic(), mixture=hl.Mixture([1, -1], [1, 0], [1, 2])",
        "3, 2, {signal}, {share}), loss=hl.CrossEntropy(points=512), "
        "mixture=hl.Mixture([[1, 0], [0, 1], [-1, -1]], [0, 1, 2])",
        "2, 2, {signal}, {share}), loss=hl.TwoLayer(2, activation='{activation}', points=512, "
        "loss=hl.Logistic()), mixture=hl.Mixture([[1, 0], [-1, 0], [0, 1]], [1, 1, 0])",
    ],
    "activation": ["erf", "relu", "tanh"],
    "labels": ["hard", "soft"],
    "classes": [
        *[
            "inputs.classes({seed}, {n}, {d}, {exponent}, {noise_std}, {count}{quirk}, text={flag})"
            ", bias=True"
        ]
        * 3,
        "inputs.bundled('{labelled}', standardised={flag}, one_hot=False)",
    ],
    "count": ["2", "3", "7"],
    "labelled": ["iris", "wine", "breast_cancer", "digits"],
    "arrays": [
        "inputs.gaussian({seed}, {eigenvalues}, {target_exponent}, {signal}{overlap}{scatter}"
    ],
    "eigenvalues": [
        *["inputs.powers({d}, {exponent})"] * 3,
        "np.linspace(2, {share}, {d})",
        "np.resize([1, {share}, {share} / 10], {d})",
    ],
    "law": ["hl.Problem({spectrum}, signal_scale={signal}{overlap}{loss}{noise})"],
    "spectrum": [
        "hl.Isotropic()",
        "hl.Eigenvalues([1.5, {share}], multiplicities=[1, 3]), delta={share}",
        "hl.PowerLaw({share} / 2), delta={share}",
        "hl.PowerLaw(0.2), delta=1.3",
        "hl.MarchenkoPastur({share})",
        "hl.MarchenkoPastur(2)",
        "hl.Density(lambda x: 6 * x * (1 - x), (0, 1))",
        "hl.Resolvent(lambda z: np.log1p(1 / (1 - z)), (1, 2))",
    ],
    "overlap": ["", "", ", overlap={share} / 2  # +overlap"],
    "scatter": ["", ", scatter={share} / 2"],
    "exponents": ["eigenvalue_exponent={exponent}, target_exponent={target_exponent}"],
    "loss": [
        *["  # +squares"] * 6,
        ", loss=hl.Logistic()  # -only_squares",
        ", loss=hl.Logistic('hard')  # -only_squares",
        *[", loss=hl.PhaseRetrieval()  # -only_squares -bands overlap +saddle"] * 3,
        ", loss=own.Huber({share})  # -only_squares -bands",
    ],
    "noise": [
        "",
        *[", noise_std={noise_std}"] * 3,
        ", noise_std={noise_std}, noise_dof={dof}  # squares -bands",
    ],
    "features": [
        "hl.Problem.scaling_law({d}, {exponents}, latent_dimension=4 * {d}{noise})  # -frontier",
        "hl.Problem.random_features(inputs.powers(3 * {d}, {exponent}), "
        "inputs.powers(3 * {d}, {target_exponent}), d={d}{noise})  # -frontier",
        "({sizes})(4 * {d})  # frontier",
    ],
    "rows": [
        *["inputs.rows({seed}, {n}, {d}, {exponent}, {noise_std}{outputs}{quirk}{extras})"] * 3,
        "inputs.rows({seed}, {d} // 2, {d}, {exponent}, {noise_std}{outputs}{extras})  # -limits",
        "inputs.rows({seed}, {n}, {d}, {exponent}, 0{extras})",
        *["inputs.bundled('{name}', standardised={flag})  # -gentle -limits"] * 2,
    ],
    "outputs": ["", "", ", outputs=3  # -limits"],
    "quirk": ["", *[f", quirk='{quirk}'" for quirk in inputs.QUIRKS]],
    "extras": ["", ", test=True", ", test=True, x0=True"],
    "name": ["iris", "wine", "diabetes", "breast_cancer", "digits"],
    "flag": ["True", "False"],
    # Rules.
    "rule": [
        *["{scalar}", "{sgd}", "{wrapped}"] * 3,
        "{sampled}",
        "hl.Scaled({scalar}, {in_t})",
        *["{coordinatewise}  # -features"] * 4,
    ],
    "scalar": [
        *["{concentrating}"] * 8,
        "hl.Implicit(3 * {gamma})  # squares",
    ],
    "concentrating": [
        "hl.Constant({gamma})",
        "hl.Schedule(lambda t: {gamma} / (1 + t / {early_t}) ** {share})",
        *["hl.AdaGradNorm({eta}, {b})"] * 2,
        "hl.RMSpropNorm({eta} / 3, {b}, {share})",
        "hl.Polyak()  # -saddle -classes",
        "hl.LineSearch()  # -saddle -classes",
        "hl.DoG({radius}, {b})",
        "hl.DAdaptation({radius}, {b})",
        "own.AMSGradNorm({eta}, {b}, {share})",
    ],
    "sampled": [
        *["hl.Clipped({scalar}, {gradient})"] * 2,
        "hl.Normalised({gamma} * {gradient})",
        "hl.StochasticPolyak({share} + 0.5, 3 * {gamma})  # -classes",
        "hl.Armijo(10 * {gamma}, {share})  # few_samples -classes",
    ],
    "wrapped": [
        "{momentum}",
        "{momentum}",
        "hl.Averaged({momentum}{average})",
        "hl.Averaged({inner}{average})",
        "hl.Averaged({sgd}{average})",
        "hl.ScheduleFree({inner}, {beta})",
        "hl.Momentum({momentum}, {friction})",
        "own.TwoMomenta({inner}, 0.5, {beta}, {early})",
        "hl.WeightDecay({inner}, {decay})",
        "hl.WeightDecay({momentum}, {decay}, decoupled={flag})",
    ],
    "inner": [
        "hl.Constant({gamma})",
        "{scalar}",
        "{scalar}",
        "{sampled}",
        "hl.Scaled({scalar}, {in_t})",
    ],
    "momentum": [
        *["hl.Momentum({inner}, {friction}, nesterov={flag})"] * 2,
        "hl.DANA({inner}, {share} / 2, decay={share})",
    ],
    "average": ["", ", power=2", ", forgetting_rate={friction}", ", start={early_t}"],
    "sgd": [
        "hl.optim.SGD({lr}{weight_decay}{schedule})",
        "hl.optim.SGD({lr} / 10, 0.9, nesterov={flag}{weight_decay}{schedule})",
        "hl.optim.SGD({lr} / 100, 0.99{schedule})",
        "hl.optim.SGD({lr} / 20, {cycle}, nesterov={flag}{weight_decay}{schedule})",
        "hl.optim.DANA({lr} / 3, kappa={share}{schedule})",
        "hl.Clipped(hl.optim.SGD({lr} / 10, 0.9{schedule}), {gradient})",
    ],
    "coordinatewise": [
        *["{adam}"] * 5,
        "hl.Clipped({adam}, {gradient})",
        "hl.Averaged({adam}{average})",
        "hl.optim.AdamW({sign_lr}, ({cycle}, 0.999){schedule})",
        "hl.optim.Lion({sign_lr} / 3, weight_decay={adam_decay}{schedule})",
        "hl.Momentum(hl.SignSGD({sign_gamma} / 3), {friction})  # squares",
        "hl.Scaled(hl.Adam(gamma={sign_gamma}), {in_t})",
        "hl.SignSGD({sign_gamma})  # squares",
        "hl.BCOS({sign_gamma}, '{mode}', {beta}, {adam_decay})  # squares",
    ],
    "adam": [
        "hl.optim.Adam()",
        "hl.optim.Adam({sign_lr}{betas}{weight_decay}{schedule})",
        "hl.optim.AdamW({sign_lr}{betas}, weight_decay={adam_decay}{schedule})",
        "hl.optim.RMSprop({sign_lr}, {beta}{weight_decay}{schedule})",
        "hl.optim.Adagrad(10 * {sign_lr}{weight_decay}{schedule})",
        "hl.optim.Adagrad(10 * {sign_lr}, 1e-3, initial_accumulator_value={gradient} ** 2)",
        "hl.Adam(gamma={sign_gamma}{betas}, weight_decay={adam_decay})",
        "hl.WeightDecay(hl.RMSprop(gamma={sign_gamma}, beta={beta}), {decay})",
        "hl.AdaGrad(gamma={sign_gamma}, b={b})",
    ],
    "betas": ["", "", ", betas=(0.9, 0.95)", ", betas=(0.5, 0.99), eps=1e-3"],
    "beta": ["0.9", "0.9", "0.99"],
    "mode": ["conceptual  # -dense", "g", "m", "c", "c-simple"],
    "weight_decay": ["", ", weight_decay={decay}"],
    # Schedules.
    "planned": [
        "hl.optim.SGD({lr}, schedule={in_steps})",
        "hl.optim.SGD({lr} / 10, 0.9, schedule={in_steps})",
        "hl.Scaled(hl.Constant({gamma}), {in_t})",
    ],
    "schedule": ["", ", schedule={in_steps}"],
    "shape": ["Cosine", "Linear", "WarmupStableDecay"],
    "in_steps": [
        "hl.{shape}({steps})",
        "hl.{shape}({steps}, warmup={early}, floor=0.1)",
        "hl.WarmupStableDecay({steps}, warmup={early}, cooldown={early})",
        "lambda k: 1.0 if k < 2 * {early} else 0.1",
        "lambda k: 0.9 ** (k // ({steps} // 20))",
        "lambda k: (1, 0.3, 0.1)[min(3 * k // {steps}, 2)]",
        "lambda k: 1.0 if {steps} - {early} <= k <= {steps} - {early} + {steps} // 300 else 0.1",
        "lambda k: min(1, k % ({steps} // 3) / 5)",
        "np.linspace(1, 0, {steps}) ** 2",
    ],
    "cycle": [
        "0.85 + 0.1 * np.abs(np.linspace(-1, 1, {steps}))",
        "lambda k: 0.95 - 0.4 * (k < {early})",
    ],
    # Batches.
    "ramped": [
        "{sgd}",
        "{sgd}",
        "hl.Averaged({sgd}{average})",
        "{concentrating}",
        "{adam}  # -features",
    ],
    "ramp": ["lambda k: {size} if k < {early} else 4 * {size}", "lambda k: {size} + k // {early}"],
    "order": ["", ", shuffle=True  # rows"],
    "freedom": ["momentum={beta}{batch_size}", "samples=2 * {samples}"],
    "in_t": [
        "hl.{shape}({t})",
        "hl.{shape}({t}, warmup={early_t})",
        "lambda t: 1.0 if t < 2 * {early_t} else 0.1",
        "lambda t: 0.5 ** (t // {early_t})",
        "lambda t: 1.0 if 0.9 <= t / {t} < 0.905 else 0.1",
    ],
    # What is asked.
    "horizon": ["iterations={steps}", "t={t}"],
    "end": ["{horizon}  # -outputs", "iterations=[{steps} // 4, {steps} // 2, {steps}]"],
    "times": [
        "{horizon}  # -outputs",
        "{end}",
        "iterations=[{steps}, 3, {early}]",
        "t=[{early_t}, {t}]",
    ],
    "batches": ["{batch_size}", "{batch_size}, shuffle=True  # rows -limits"],
    "search": [
        "hl.optim.SGD, bounds=dict(lr=({edge} / 1000, 10 * {edge}))",
        "hl.optim.SGD, bounds=dict(lr=(0, 100 * {edge}))",
        "hl.optim.SGD, bounds=dict(lr=({edge} / 100, 3 * {edge}), "
        "weight_decay=({decay} / 100, 10 * {decay}))",
        "lambda lr: hl.optim.SGD(lr, 0.9, schedule=hl.{shape}({steps})), "
        "bounds=dict(lr=({edge} / 1000, 10 * {edge}))",
        "hl.optim.Adam, bounds=dict(lr=(1e-4, 1))  # -features",
        "lambda eta: hl.AdaGradNorm(eta, {b}), bounds=dict(eta=({eta} / 100, 100 * {eta}))",
    ],
    "quantity": [
        "",
        ", quantity='risk'",
        ", quantity='squared_distance'  # -rows -features",
        *[", quantity='test_risk'  # test_rows"] * 2,
    ],
    "banded": ["{concentrating}", "hl.optim.SGD({lr}{schedule})"],
    "steady": ["hl.optim.SGD({edge} * {share} / 2)", "hl.optim.SGD({edge} * {share} / 20, 0.9)"],
    "settling": [
        *["hl.Constant({gamma})"] * 2,
        "hl.optim.SGD({lr} / 10, 0.9, nesterov={flag}{weight_decay})  # -rows",
        "hl.Momentum(hl.Constant({gamma}), {friction})  # -rows",
        "hl.Averaged(hl.Constant({gamma}), forgetting_rate={friction})  # -rows",
        "hl.WeightDecay(hl.Constant({gamma}), {decay})  # -rows",
        "hl.RMSpropNorm({eta}, {b})  # -rows",
        "hl.Implicit(3 * {gamma})  # -rows",
        "hl.optim.Adam({sign_lr})  # -rows",
    ],
}

DOWNWARD = decimal.Context(prec=3, rounding=decimal.ROUND_DOWN)
NUMBERS = {
    "seed": lambda call: call.random.randrange(10**6),
    "share": lambda call: call.random.uniform(0.1, 0.9),
    "d": lambda call: call.d,
    "n": lambda call: round(call.d * call.spread(2, 20)),
    "exponent": lambda call: call.random.uniform(0, 0.6 if call.gentle else 2),
    "target_exponent": lambda call: call.random.uniform(0, 0.4 if call.gentle else 1),
    "signal": lambda call: call.spread(0.5, 2),
    "noise_std": lambda call: call.spread(0.05, 1),
    "dof": lambda call: call.random.choice([3, 5, 8]),
    "sizes": lambda call: call.sizes,
    "batch_size": lambda call: f", batch_size={call.batch_size}" * (call.batch_size > 1),
    "size": lambda call: call.batch_size,
    "samples": lambda call: call.batch_size * call.steps,
    "steps": lambda call: call.steps,
    # Rounded up, it would run past the end of a schedule's table.
    "t": lambda call: float(DOWNWARD.divide(call.steps, int(call.problem.d))),
    "early": lambda call: call.early,
    "early_t": lambda call: call.early / call.problem.d,
    "edge": lambda call: call.edge,
    "lr": lambda call: call.lr,
    "gamma": lambda call: call.lr * call.problem.d,
    "gradient": lambda call: call.gradient * call.spread(0.2, 2),
    "b": lambda call: call.gradient * call.spread(0.5 if call.gentle else 0.02, 2),
    "eta": lambda call: call.lr * call.problem.d * call.gradient,
    "radius": lambda call: call.distance * call.spread(1e-3, 0.3),
    "friction": lambda call: call.problem.d * call.spread(0.01, 0.3),
    "decay": lambda call: call.spread(0.01, 1) / (call.lr * call.steps),
    "sign_lr": lambda call: call.sign_lr,
    "sign_gamma": lambda call: call.sign_lr * call.problem.d,
    "adam_decay": lambda call: call.spread(0.01, 1) / (call.sign_lr * call.steps),
}
# The most work in one run, in the units of the twins' `work`, so that many runs are affordable.
RUN_WORK, GENTLE_RUN_WORK, BRIEF_RUN_WORK = 1.5e5, 6e5, 3e4


class Call:
    """One call of a campaign, whose `source` does not depend on how many there are."""

    def __init__(self, seed, index):
        self.random, self.facts = random.Random(f"{seed} {index}"), set()
        call = self.line("call")
        self.gentle = "gentle" in self.facts
        problem = self.expanded("{problem}")
        self.problem = eval(problem, twin_scope())
        self.batch_size = self.random.choice([1, 1, 1, 1, 2, 4, 8, 16, 32, 32, 64, 128, 256, 1024])
        if "rows" in self.facts:
            self.batch_size = min(self.batch_size, self.problem.n // 2)
            self.facts |= {"test_rows"} if self.problem.test else set()
        if self.gentle or "outputs" in self.facts:
            self.batch_size = min(self.batch_size, 32)
        if self.batch_size * self.problem.d <= 1000:
            self.facts.add("few_samples")
        self.source = f"problem = {problem}\nanswer = {self.expanded(call)}"

    def line(self, name):
        lines = [line.partition("#") for line in LINES[name]]
        text, _, tags = self.random.choice([x for x in lines if allowed(x[2].split(), self.facts)])
        self.facts.update(tag[1:] for tag in tags.split() if tag[0] == "+")
        return text.rstrip()

    def expanded(self, text):
        def filled(match):
            if match[1] in LINES:
                return self.expanded(self.line(match[1]))
            value = NUMBERS[match[1]](self)
            return f"{value:.3g}" if isinstance(value, float) else str(value)

        return re.sub(r"\{(\w+)\}", filled, text)

    def spread(self, low, high):
        """A number whose logarithm is uniform."""
        return low * (high / low) ** self.random.random()

    @functools.cached_property
    def d(self):
        if self.gentle:
            costly = self.facts & {"dense", "features"}
            return round(self.spread(100, 200) if costly else self.spread(300, 1000))
        largest = 20 if "tiny" in self.facts else 60 if self.facts & {"small", "features"} else 200
        return round(self.spread(10, largest))

    @functools.cached_property
    def sizes(self):
        exponents = self.expanded("eigenvalue_exponent=1 + {share} / 2, target_exponent={share}")
        return f"lambda d: hl.Problem.scaling_law(d, {exponents}, latent_dimension=4 * d)"

    @functools.cached_property
    def steps(self):
        if "long" in self.facts:
            return round(self.spread(5000, 50_000))
        work = (
            GENTLE_RUN_WORK
            if self.gentle
            else BRIEF_RUN_WORK
            if "brief" in self.facts
            else RUN_WORK
        )
        most = np.clip(work / self.problem.work(self.batch_size, whole=False), 30, 2000)
        return round(self.spread(max(most / (2 if self.gentle else 10), 30), most))

    @functools.cached_property
    def early(self):
        return round(self.steps * self.random.uniform(0.05, 0.3))

    @functools.cached_property
    def edge(self):
        """The step size at which plain SGD on Gaussian samples turns unstable."""
        values, size, problem = self.problem.values.ravel(), self.batch_size, self.problem
        pole = 2 * size / (size + 1) / values.max()

        def feedback(h):
            return np.sum(h * values / (2 * size - (size + 1) * h * values)) - 1

        edge = optimize.brentq(feedback, 0, pole * (1 - 1e-12))
        return (
            edge
            if "squares" in self.facts
            else edge / problem.loss.stiffness(problem.signal @ problem.signal)
        )

    @functools.cached_property
    def lr(self):
        if self.gentle:
            return self.edge * self.spread(0.03, 0.3)
        near_the_edge = self.random.random() < 0.2
        return self.edge * (
            self.random.uniform(0.6, 0.95) if near_the_edge else self.spread(0.02, 0.6)
        )

    @functools.cached_property
    def distance(self):
        return float(np.linalg.norm(self.problem.start))

    @functools.cached_property
    def gradient(self):
        """The typical size of a coordinate of the first gradient."""
        draw = self.problem.sampler(
            Training(self.problem, twins.Constant(0), self.batch_size), np.random.default_rng(0)
        )
        gradient = draw(self.problem.start + np.zeros((64, 1))).gradient
        return math.sqrt(np.sum(gradient**2) / 64 / self.problem.d)

    @functools.cached_property
    def sign_lr(self):
        """A step size with which steps of length 1 in each coordinate get somewhere."""
        useful_steps = self.steps * math.sqrt(min(self.batch_size / self.problem.d, 1))
        share = self.spread(0.3, 3 if self.gentle else 20) / useful_steps
        return min(share, 0.3) * self.distance / math.sqrt(self.problem.start.size)


def twin_scope():
    return {"np": np, "inputs": inputs, "hl": twins, "own": twins}
