"""Lion, written as a user would write it, beside Adam."""

import matplotlib.pyplot as plt
import numpy as np

import highline as hl
from figures.common import WIDTH, main


class Lion(hl.Update):
    beta1: float = 0.9
    beta2: float = 0.99

    def start(self):
        return {"momentum": 0.0}

    def step(self, now, memory, direction):
        mixed = self.beta1 * memory.momentum + (1 - self.beta1) * direction
        memory.momentum = self.beta2 * memory.momentum + (1 - self.beta2) * direction
        return np.sign(mixed)


def draw(quick):
    """A user's own update."""
    problem = hl.Problem.scaling_law(
        200, eigenvalue_exponent=1.2, target_exponent=0.4, noise_std=0.5
    )
    rules = {f"Lion, lr = {lr:g}": Lion(hl.optim.SGD(lr)) for lr in (1e-3, 3e-3, 1e-2)}
    figure, panel = plt.subplots(figsize=(WIDTH, 2.8))
    for name, rule in (rules | {"Adam, lr = 0.003": hl.optim.Adam(3e-3)}).items():
        curve = hl.predict(problem, rule, iterations=100 if quick else 1000, batch_size=32)
        how = f"mean of {curve.runs} runs" if curve.runs else "equations"
        panel.semilogy(curve.iterations, curve.excess_risk, label=f"{name} ({how})")
    panel.set(xlabel="steps", ylabel="excess risk")
    figure.legend(loc="outside right center")
    return figure


if __name__ == "__main__":
    main(draw, __file__)
