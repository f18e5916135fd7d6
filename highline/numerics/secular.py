"""The outermost root of a sum of poles."""

from highline.base.arrays import Floats

NEWTON_STEPS = 100


def secular_root(gaps: Floats, weights: Floats, power: int = 1) -> float:
    """The x > 0 at which Σ weights/(gaps + x)^power = 1. No gap is negative, and the least is 0.

    The sum to the power −1/`power` is concave, so Newton's method rises to the root from below.
    """
    x = float(weights[gaps.argmin()] ** (1 / power))
    for _ in range(NEWTON_STEPS):
        inverse = 1 / (gaps + x)
        terms = weights * inverse**power
        total = float(terms.sum())
        step = total * (total ** (1 / power) - 1) / float(terms @ inverse)
        x += step
        if step <= 1e-13 * x:
            break
    return x
