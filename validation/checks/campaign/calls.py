"""Random valid calls of `predict`, written as Python.

A call grows from CALL by replacing each {name}, from left to right, with a draw from NUMBERS or a
line of CHOICES. To cover a new rule, wrapper, problem or argument, add a line to CHOICES.

After a line's "#" come its tags. "+tag" records a fact about the call. The line can be chosen
only if each plain "tag" has been recorded, and no "-tag" has.
"""

import random
import re
from typing import NamedTuple

IMPORTS = "import numpy as np; import highline as hl"
CALL = "hl.predict({problem}, {rule}, {times}, rtol={rtol}{option}{method})"

CHOICES = {
    "problem": [
        *["{law}  # +law"] * 3,
        "{law}.at_dimension({d})  # +finite",
        "hl.Problem.from_arrays({decay}, {signal} * {decay}, loss={loss}{noise})  # +finite +at_0",
        "hl.Problem.from_arrays(np.cov({rows}.T), {signal} * np.ones(20), loss={loss}{noise})"
        "  # +finite +at_0 +matrix",
        "hl.Problem.from_data({signal} * {rows}, np.cos(np.arange(60)))"
        "  # +finite +squares +dense +rows",
        "hl.Problem.from_data({signal} * {rows}, {outputs}{x0}, test=({rows}, {outputs}))"
        "  # +squares +dense +probe +rows",
        "hl.Problem.random_features({decay}, {decay}, d={features}{noise})"
        "  # +squares +dense +contour",
        "hl.Problem.scaling_law({features}, {powers}{noise})  # +finite +squares",
        "hl.Problem.scaling_law({d}**2, {powers}{noise})  # +squares",
        "hl.Problem.scaling_law({features}, {powers}, latent_dimension={d}{noise})"
        "  # +squares +dense +contour",
    ],
    "powers": ["eigenvalue_exponent={exponent}, target_exponent={exponent}"],
    "law": ["hl.Problem({spectrum}, {loss}, signal_scale={signal}{delta}{start}{noise})"],
    "spectrum": [
        "hl.Isotropic()",
        "hl.Eigenvalues([{eigenvalue}, {eigenvalue}, {eigenvalue}])",
        "hl.Eigenvalues([0, {eigenvalue}], multiplicities=[{size}, 1])  # +null_space",
        "hl.Eigenvalues({decay})",
        "hl.PowerLaw({beta})",
        "hl.PowerLaw({small_beta})  # +steep",
        "hl.MarchenkoPastur({share})",
        "hl.MarchenkoPastur(1 + {size})  # +null_space",
        "hl.Density(lambda x: 6 * x * (1 - x), (0, 1))  # +steep",
        "hl.Density(lambda x: 1 / (np.pi * np.sqrt((x - 1) * (2 - x))), (1, 2))",
        "hl.Resolvent(lambda z: np.log1p(1 / (1 - z)), (1, 2))  # +contour +transform",
    ],
    "loss": [
        "hl.LeastSquares()  # +squares",
        "hl.LeastSquares()  # +squares",
        "hl.LeastSquares()  # +squares",
        "hl.Logistic()",
        "hl.Logistic('hard')",
        "hl.PhaseRetrieval()  # +saddle -at_0",
    ],
    "delta": ["", ", delta={share}  # -null_space", ", delta=1 + 0.7 * {share}  # steep"],
    "start": ["  # -saddle", ", overlap={share}", ", overlap={share}, init_norm={size}"],
    "noise": [
        *["", ", noise_std={size}"] * 2,
        ", noise_std={size}, noise_dof=2.01 + 5 * {size}  # squares +heavy",
    ],
    "decay": ["np.arange(1, 201.0) ** -{exponent}"],
    "rows": ["np.random.default_rng({seed}).standard_normal((60, 20))"],
    "outputs": ["np.eye(3)[np.arange(60) % 3]"],
    "x0": ["", ", {size} * np.cos(np.arange(60)).reshape(3, 20)"],
    "rule": [
        "{scalar}",
        "{scalar}",
        "{scalar}",
        "{wrapper}",
        "{wrapper}",
        "{coordinatewise}  # squares -dense -contour -matrix -heavy +coordinatewise",
        "{adam}  # -dense -contour +coordinatewise +adam",
        "{sampled}  # -rows +sampled",
    ],
    "scalar": [
        "hl.Constant({rate})  # +fixed",
        "hl.Schedule(lambda t: {rate} * {factor})  # +fixed",
        "hl.AdaGradNorm({rate}, {size})",
        "hl.RMSpropNorm({rate}, {size}, {size})",
        "hl.Polyak()",
        "hl.LineSearch()  # -saddle",
        "hl.DoG({radius}, {size})",
        "hl.DAdaptation({radius}, {size})",
        "hl.Implicit({rate})  # squares",
    ],
    "wrapper": [
        "hl.Scaled({scalar}, lambda t: {factor})",
        "hl.Scaled({scalar}, hl.{shape}(10 + {horizon}, warmup={share}))",
        "hl.Momentum({scalar}, {size})  # +momentum -transform",
        "hl.Momentum(hl.WeightDecay({scalar}, {size}), {size}, nesterov=True)"
        "  # +momentum -transform",
        "hl.DANA({scalar}, {share}, decay={share})  # +momentum -transform",
        "hl.WeightDecay({scalar}, {size}, decoupled=True)",
        "hl.Averaged({scalar}, power={size})",
        "hl.Averaged({scalar}, forgetting_rate={size})",
        "hl.ScheduleFree({scalar}, {share})  # +momentum -transform",
        "hl.ScheduleFree(hl.Constant({rate}), 0.99)  # +momentum -transform",
    ],
    "shape": ["Cosine", "Linear", "WarmupStableDecay"],
    "factor": ["(1 + t) ** -{share}", "min(t / {size}, 1)", "(1 if t < {size} else 0.3)"],
    "coordinatewise": ["hl.SignSGD({rate})", "hl.BCOS({rate}, '{mode}', 0.9, {weight_decay})"],
    "adam": [
        "hl.Adam(gamma={rate}, weight_decay={weight_decay})",
        "hl.Adam(gamma={rate}, betas=({share}, 0.99), eps={radius})",
        "hl.Scaled(hl.Adam(gamma={rate}), lambda t: {factor})",
        "hl.Clipped(hl.Adam(gamma={rate}), {size})",
        "hl.RMSprop(gamma={rate}, beta={share})",
        "hl.AdaGrad(gamma={rate}, b={size})",
    ],
    "sampled": [
        "hl.Clipped({scalar}, {size})",
        "hl.Normalised({rate})",
        "hl.StochasticPolyak({size}, {rate})",
        "hl.Armijo(10 * {rate}, {share})",
    ],
    "mode": ["conceptual", "g", "m", "c", "c-simple"],
    "weight_decay": ["0", "{size}"],
    "times": [
        "{size}  # +short",
        "{horizon}  # -probe",
        "{horizon}  # -probe",
        "[{horizon}, {size}, 0, {horizon}]  # -probe",
        "iterations={steps}, batch_size={batch}  # probe",
        "iterations={steps}, batch_size={batch}, shuffle=True  # probe",
    ],
    "rtol": ["1e-4", "1e-6", "1e-8", "1e-8", "1e-9"],
    "option": [
        "",
        "",
        ", statistics=dict(gradient=np.square)  # -matrix",
        ", batch_size={batch}  # -coordinatewise -probe -dense",
        ", batch_size={batch}  # adam",
    ],
    # On a finite problem the default may be a mean of real runs, so the equations are named.
    "method": [
        *["  # law"] * 4,
        ", method='contour'  # -coordinatewise -momentum -probe",
        ", method='eigen'  # -law -probe",
        ", method='discrete'  # -law -rows",
        ", method='discrete'  # probe",
        ", method='exact'  # finite squares fixed short -sampled",
    ],
}


def decades(low, high):
    return lambda rng: 10 ** rng.uniform(low, high)


def between(low, high):
    return lambda rng: rng.uniform(low, high)


def whole(low, high):
    return lambda rng: round(10 ** rng.uniform(low, high))


# Each number's draw at ordinary scales, and at extreme ones.
NUMBERS = {
    "signal": (decades(-0.7, 0.5), decades(-6, 6)),
    "size": (decades(-1, 0.3), decades(-6, 4)),
    "eigenvalue": (decades(-2, 0.3), decades(-10, 4)),
    "exponent": (between(0, 2), between(0, 8)),
    "beta": (between(-0.5, 0.9), between(-5, 0.95)),
    "small_beta": (between(-0.5, 0.25), between(-5, 0.25)),
    "share": (between(0.05, 0.95), decades(-8, -0.001)),
    "rate": (decades(-2, 0.2), decades(-8, 4)),
    "radius": (decades(-3, 0), decades(-12, 2)),
    "horizon": (decades(0, 6), decades(-6, 14)),
    "d": (whole(2, 6), whole(0, 6)),
    "features": (whole(1.3, 2.2), whole(0, 3)),
    "steps": (whole(0, 4), whole(0, 5.5)),
    "batch": (whole(0, 1.5), whole(0, 6)),
    "seed": (whole(0, 6), whole(0, 6)),
}
# The share of the calls that are extreme, and the share of their numbers that are.
EXTREME_CALLS, EXTREME_NUMBERS = 0.5, 0.35


class Call(NamedTuple):
    source: str
    extreme: bool


def draw(seed: int, index: int) -> Call:
    """One call of a campaign. It does not depend on how many there are."""
    rng, facts = random.Random(f"{seed} {index}"), set()
    extreme = rng.random() < EXTREME_CALLS

    def expanded(text):
        return re.sub(r"\{(\w+)\}", lambda match: filled(match[1]), text)

    def filled(name):
        if name in NUMBERS:
            value = NUMBERS[name][extreme and rng.random() < EXTREME_NUMBERS](rng)
            return str(value) if isinstance(value, int) else f"{value:.3g}"
        lines = [line.partition("#") for line in CHOICES[name]]
        text, _, tags = rng.choice([line for line in lines if allowed(line[2].split(), facts)])
        facts.update(tag[1:] for tag in tags.split() if tag[0] == "+")
        return expanded(text.rstrip())

    return Call(expanded(CALL), extreme)


def allowed(tags, facts):
    return all(
        tag[1:] not in facts if tag[0] == "-" else tag[0] == "+" or tag in facts for tag in tags
    )
