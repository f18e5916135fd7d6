"""Figure 6 of the paper: multi-pass AdaGrad-Norm on random ReLU features of two image classes.

The images are Fashion-MNIST (Han Xiao, Kashif Rasul and Roland Vollgraf, arXiv 1708.07747; MIT
licence, © Zalando SE). With --quick, they are scikit-learn's digits.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np

import highline as hl
from figures.common import COLOURS, WIDTH, fashion_mnist, main

T_SHIRT, SHIRT = 0, 6
RULE = hl.AdaGradNorm(eta=5, b=0.1)


def shirts():
    """The training images of two classes, and their labels ±1."""
    images, classes = fashion_mnist("train")
    chosen = np.isin(classes, (T_SHIRT, SHIRT))
    return images[chosen], np.where(classes[chosen] == T_SHIRT, 1.0, -1.0)


def digits():
    from sklearn.datasets import load_digits

    images, classes = load_digits(return_X_y=True)
    return images, np.where(classes < 5, 1.0, -1.0)


def relu_problem(images, labels, n, d):
    """Least squares on d ReLU features of the first n centred images, with Tr K/d = 1."""
    weights = np.random.default_rng(0).standard_normal((images.shape[1], d))
    features = np.maximum((images[:n] - images[:n].mean(axis=0)) @ weights, 0)
    features /= np.sqrt(np.mean(features**2))
    return hl.Problem.from_data(features, labels[:n])


def draw(quick):
    """Multi-pass AdaGrad-Norm on real data, against the prediction for Gaussian rows."""
    if quick:
        name, data = "digits 0–4 against 5–9 (--quick uses scikit-learn's digits)", digits()
        d, sizes, decades = 200, (256, 512, 1024, 1797), 2
    else:
        name, data = "Fashion-MNIST, T-shirts against shirts", shirts()
        d, sizes, decades = 2000, (2048, 4096, 8192, 12000), 3
    times, runs = np.logspace(-1, decades, 4 * decades + 5), 5
    figure, (left, right) = plt.subplots(1, 2, figsize=(WIDTH, 3.2))
    for n, colour in zip(sizes, COLOURS, strict=False):
        problem = relu_problem(*data, n, d)
        risks = hl.simulate(problem, RULE, times, runs=runs, seed=0).risk
        # The first steps are far too long for the equations. The right panel shows the effect.
        with warnings.catch_warnings(action="ignore", category=hl.ValidityWarning):
            predicted = hl.predict(problem, RULE, times).risk
        left.loglog(times, predicted, color=colour, label=f"$n$ = {n}")
        left.plot(times, risks.mean(axis=0), "o", color=colour, markersize=2.5)
        ratios = risks / predicted
        mean = ratios.mean(axis=0)
        right.semilogx(times, mean, "o:", color=colour, markersize=2.5, linewidth=0.8)
        right.fill_between(times, ratios.min(0), ratios.max(0), color=colour, alpha=0.15, lw=0)
        print(f"n = {n}: mean risk over prediction at t = 0.1, 1, …:", mean[::4].round(2))
    right.axhline(1, color="black", linewidth=0.6)
    left.set(xlabel="time $t$ = steps / $d$", ylabel="training risk")
    right.set(xlabel="time $t$ = steps / $d$", ylabel="risk of SGD / prediction", ylim=(0, None))
    left.legend(loc="upper right")
    figure.suptitle(f"{name}, $d$ = {d}")
    key = f"Lines: prediction. Dots: mean of {runs} SGD runs. Bands: least to greatest run."
    figure.supxlabel(key, size=8)
    return figure


if __name__ == "__main__":
    main(draw, __file__)
