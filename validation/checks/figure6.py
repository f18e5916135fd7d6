"""The paper's figure 6: AdaGrad-Norm on ReLU features of Fashion-MNIST, with long first steps."""

from collections.abc import Iterator

import numpy as np

from figures import figure6_real_data as figure
from validation.checks.harness import Check, worst_point


def run() -> Iterator[Check]:
    images, times = figure.shirts(), np.logspace(-1, 3, 17)
    for n in figure.SIZES:
        problem = figure.relu_problem(*images, n, figure.DIMENSION)
        predicted, mean, error = figure.risks(problem, times)
        name = f"n = {n}: the risk up to t = 1000 (±{(error / mean).max():.1%})"
        yield worst_point(name, predicted, mean, 0.15)
