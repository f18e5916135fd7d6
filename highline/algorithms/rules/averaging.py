"""Whether the equations can stand in for a rule, since they put the mean of G in place of G."""

import types

import numpy as np

from highline.algorithms.rules.base import Quantities, Rule

_GRADIENTS = 10.0 ** np.arange(-8, 9, 2)


def averaging_caution(rule: Rule) -> str | None:
    """Why they cannot, if a user's rate depends on G, or their drift is not linear in it."""
    core = rule._core()
    if type(core).__module__.startswith("highline."):
        return None
    try:
        with np.errstate(all="ignore"):
            table = np.array([_answers(core, g) for g in _GRADIENTS.tolist()])
            # The mean may replace G if each column is a straight line, and the first two are flat.
            share = (_GRADIENTS[:, None] - _GRADIENTS[0]) / (_GRADIENTS[-1] - _GRADIENTS[0])
            rise = np.r_[0.0, 0.0, table[-1, 2:] - table[0, 2:]]
            size = np.abs(table[0]) + share * np.abs(table[-1])
            bent = np.abs(table - table[0] - share * rise) > 1e-9 * size
    except Exception:  # This state is made up, and the rule need not make sense in it.
        return None
    if not bent.any():
        return None
    return (
        "it uses now.squared_gradient other than linearly in drift, but the equations put "
        "its mean in its place, so real SGD will differ at every d; to clip or normalise the "
        "gradient, use Clipped or Normalised"
    )


def _answers(rule: Rule, squared_gradient: float) -> list[float]:
    """The rate, the watched quantity and each drift, where every other quantity is 1."""
    now = Quantities(*[1.0] * len(Quantities._fields))._replace(squared_gradient=squared_gradient)
    memory = types.SimpleNamespace(**{name: x or 1.0 for name, x in rule.start().items()})
    change = types.SimpleNamespace(**dict.fromkeys(vars(memory), 0.0))
    rule.drift(now, memory, 1.0, change)
    watched = 0.0 if type(rule).watch is Rule.watch else rule.watch(now, memory)
    return [rule.rate(now, memory), watched, *vars(change).values()]
