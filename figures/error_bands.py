"""Real SGD at three dimensions, over its predicted curves and error bands."""

import matplotlib.pyplot as plt

import highline as hl
from figures.common import WIDTH, main


def draw(quick):
    """Runs of AdaGrad-Norm, in the bands that were predicted for them."""
    problem, rule = hl.Problem(hl.PowerLaw(0.2), delta=0.3, noise_std=0.5), hl.AdaGradNorm()
    figure, panels = plt.subplots(1, 2, figsize=(1.25 * WIDTH, 3.4))
    for d in 64, 256, 1024:
        runs = hl.simulate(problem, rule, 10, d=d, runs=10 if quick else 200, seed=0)
        hl.compare(hl.predict(runs.problem, rule, runs.t), runs).plot(panels, label=f"d = {d}")
    return figure


if __name__ == "__main__":
    main(draw, __file__)
