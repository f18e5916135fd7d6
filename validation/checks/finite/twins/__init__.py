"""Plain NumPy twins of the library's names, written from the manual. They import nothing of it.

A call's source runs once with `hl` as the library, and once with `hl` as this package. A twin
that is added to one of the modules below is found here by its name.
"""

from validation.checks.finite.twins import optim
from validation.checks.finite.twins.laws import *  # noqa: F403
from validation.checks.finite.twins.losses import *  # noqa: F403
from validation.checks.finite.twins.outputs import Mixture, TwoLayer
from validation.checks.finite.twins.problems import CrossEntropy, MeanSquaredError, Problem
from validation.checks.finite.twins.rules import *  # noqa: F403

__all__ = ["CrossEntropy", "MeanSquaredError", "Mixture", "Problem", "TwoLayer", "optim"]
