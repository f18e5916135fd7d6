"""The BCOS update for one coordinate, shared by the streaming and the finite-sum optimisers.

Source: Jiang and Xiao, "Stochastic Approximation with Block Coordinate Optimal Stepsizes",
arXiv 2507.08963.
"""

from highline.jit.decorators import jit

MODES = ("g", "m", "c", "c-simple", "conceptual")
MODE_G, MODE_M, MODE_C, MODE_C_SIMPLE, MODE_CONCEPTUAL = range(len(MODES))

# The step is direction / (√second_moment + EPSILON).
EPSILON = 1e-6


@jit
def bcos_update(mode: int, beta: float, g: float, m: float, v: float) -> tuple[float, float]:
    """Return the direction, and the estimate of its second moment, in a practical mode.

    They are also the next step's `m` and `v`. Before the first step, m = g and v = g².
    """
    if mode == MODE_G:
        return g, beta * v + (1 - beta) * g * g
    momentum = beta * m + (1 - beta) * g
    if mode == MODE_M:
        return momentum, beta * v + (1 - beta) * momentum * momentum
    fresh = ((1 - beta) * g) ** 2
    if mode == MODE_C:
        return momentum, (beta * m) ** 2 + 2 * beta * (1 - beta) * m * momentum + fresh
    return momentum, beta * (2 - beta) * m * m + fresh
