"""The paper's figure 6: AdaGrad-Norm on ReLU features of Fashion-MNIST, with long first steps."""

from collections.abc import Iterator

import numpy as np

from figures import figure6_real_data as figure
from validation.checks.harness import Check, worst_point

TIMES, ALLOWED = np.logspace(-1, 3, 17), 0.15


def rows(name, images, sizes, d) -> Iterator[Check]:
    for n in sizes:
        predicted, mean, error = figure.risks(figure.relu_problem(*images, n, d), TIMES)
        title = f"{name}, n = {n}: the risk up to t = 1000 (±{(error / mean).max():.1%})"
        yield worst_point(title, predicted, mean, ALLOWED)


def run() -> Iterator[Check]:
    return rows("Fashion-MNIST", figure.shirts(), figure.SIZES, figure.DIMENSION)


def quick() -> Iterator[Check]:
    return rows("digits", figure.digits(), (512, 1797), 200)
