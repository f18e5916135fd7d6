"""Four ReLU units learn the XOR of a Gaussian mixture."""

import matplotlib.pyplot as plt
import numpy as np

import highline as hl
from figures.common import COLOURS, WIDTH, band, key, main

XOR = hl.Mixture([[2, 0], [-2, 0], [0, 2], [0, -2]], labels=[1, 1, 0, 0])
OVERLAP = [[0.2, 0.25], [-0.15, 0.1], [-0.2, 0.15], [0.1, -0.1]]


def draw(quick):
    """XOR on a Gaussian mixture."""
    network = hl.TwoLayer(
        4,
        activation="relu",
        second_layer=[1, 1, -1, -1],
        second_layer_rate=1,
        loss=hl.Logistic(),
        points=256 if quick else 4096,
    )
    law = hl.Problem(hl.Isotropic(), network, mixture=XOR, overlap=OVERLAP, init_norm=0.5)
    problem, rule = law.at_dimension(100 if quick else 2000), hl.WeightDecay(hl.Constant(0.5), 0.02)
    times, count = np.linspace(0, 60, 41), 2 if quick else 20
    curve = hl.predict(problem, rule, times, method="eigen")
    runs = hl.simulate(problem, rule, times, runs=count, seed=0)

    figure, (*panels, plane) = plt.subplots(1, 3, figsize=(WIDTH, 2.4))
    for panel, name in zip(panels, ("risk", "accuracy"), strict=True):
        band(panel, times, getattr(runs, name), COLOURS[0])
        panel.plot(times, getattr(curve, name), color=COLOURS[0])
        panel.set(xlabel="t = steps / d", ylabel=name)
    for unit, colour in enumerate(COLOURS[1:5]):
        plane.plot(*runs.overlaps[0, :, unit].T, ".", color=colour, markersize=2.5)
        plane.plot(*curve.overlaps[:, unit].T, color=colour)
    plane.set(xlabel="overlap with mean 1", ylabel="overlap with mean 2", aspect=1)
    key(figure, count, "Dots: each unit in one run.")
    return figure


if __name__ == "__main__":
    main(draw, __file__)
