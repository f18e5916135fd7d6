"""The softmax loss of a classifier."""

import dataclasses
from functools import partial
from typing import Annotated

from highline.base import checks
from highline.models.mixture import Mixture
from highline.models.outputs.base import Model, SeveralOutputs, Task
from highline.models.outputs.exchangeable import Exchangeable
from highline.models.outputs.mixtures import SoftmaxMixture
from highline.models.outputs.softmax import Softmax


class CrossEntropy(SeveralOutputs):
    """f = log Σ exp(x_c) − x_y, for one output x_c a class, as in `torch.nn.CrossEntropyLoss()`.

    Args:
        classes: How many there are. On a data set or a mixture, the labels say.
        labels: With a teacher, `"hard"` draws a class y from the softmax of x*, and `"soft"`
            takes those chances themselves as the label.
        points: On Gaussian samples, the least number for an average that has no closed form.
    """

    classes: Annotated[int, partial(checks.integer, at_least=2)] | None = None
    _: dataclasses.KW_ONLY
    labels: Annotated[str, partial(checks.choice, options=("soft", "hard"))] = "hard"
    points: Annotated[int, partial(checks.integer, at_least=2)] = 4096

    _shows_defaults, _roughness, _is_convex = False, 4.0, True

    def _sizes(self, mixture: Mixture | None) -> tuple[int, int]:
        if mixture is None:
            if self.classes is None:
                raise ValueError("on Gaussian samples, give the classes, as in CrossEntropy(10)")
            return self.classes, self.classes
        if self.labels == "soft":
            raise ValueError("labels='soft' needs a teacher, since a mixture's labels are given")
        classes = (
            self.classes or int(max(min(mixture.labels.max(), len(mixture.labels) - 1), 1)) + 1
        )
        mixture._require_classes(classes, self)
        return classes, mixture.means.shape[1]

    def _model(self, task: Task) -> Model:
        classes, is_hard = self._sizes(task.mixture)[0], self.labels == "hard"
        if task.mixture:
            return SoftmaxMixture(classes, task, self.points)
        if task.exchangeable:
            return Exchangeable(task, is_hard, classes)
        return Softmax(task, is_hard, self.points)
