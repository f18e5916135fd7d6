"""The softmax loss of a classifier."""

import dataclasses
from functools import partial
from typing import Annotated

from highline.base import checks
from highline.models.base import Loss


class CrossEntropy(Loss):
    """f = log Σ exp(x_c) − x_y, for one output x_c a class, as in `torch.nn.CrossEntropyLoss()`.

    Args:
        classes: How many there are. On a data set, the labels say.
        labels: On Gaussian samples, `"hard"` draws a class y from the softmax of x*, and `"soft"`
            takes those chances themselves as the label.
        points: On Gaussian samples, how many points stand for an average that has no closed form.
    """

    classes: Annotated[int, partial(checks.integer, at_least=2)] | None = None
    _: dataclasses.KW_ONLY
    labels: Annotated[str, partial(checks.choice, options=("soft", "hard"))] = "hard"
    points: Annotated[int, partial(checks.integer, at_least=2)] = 4096

    _shows_defaults, _is_convex = False, True
