"""Figure 6 of the paper: multi-pass AdaGrad-Norm on random ReLU features of two image classes.

The images are Fashion-MNIST (Han Xiao, Kashif Rasul and Roland Vollgraf, arXiv 1708.07747; MIT
licence, © Zalando SE). With --quick, they are scikit-learn's digits.
"""

import itertools

import matplotlib.pyplot as plt
import numpy as np

import highline as hl
from figures.common import COLOURS, WIDTH, fashion_mnist, main

T_SHIRT, SHIRT = 0, 6
RULE = hl.AdaGradNorm(eta=5, b=0.1)
SIZES, DIMENSION = (2048, 4096, 8192, 12000), 2000
# Early runs scatter widely and are cheap, so each later stretch of time has fewer of them.
RUNS_UP_TO = {10: 800, 100: 60, 1000: 4}
# Each risk is a mean over these multiples of its time, since one eigenvector makes it flicker.
WINDOW = np.linspace(0.95, 1.05, 21)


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


def risks(problem, times, runs_up_to=RUNS_UP_TO):
    """The equations' curve for the real rows, the mean of real runs, and its standard error."""

    def windowed(engine, times, **options):
        risk = engine(problem, RULE, np.outer(times, WINDOW).ravel(), **options).risk
        return risk.reshape(-1, len(times), len(WINDOW)).mean(axis=2)

    means, errors = [], []
    for (start, end), count in zip(
        itertools.pairwise([0, *runs_up_to]), runs_up_to.values(), strict=True
    ):
        runs = windowed(hl.simulate, times[(times > start) & (times <= end)], runs=count, seed=0)
        means += list(runs.mean(axis=0))
        errors += list(runs.std(axis=0, ddof=1) / count**0.5)
    return windowed(hl.predict, times, method="discrete")[0], np.array(means), np.array(errors)


def draw(quick):
    """Multi-pass AdaGrad-Norm on real data, against the prediction for its rows."""
    if quick:
        name, data = "digits 0–4 against 5–9 (--quick uses scikit-learn's digits)", digits()
        d, sizes, decades, runs = 200, (256, 512, 1024, 1797), 2, {10: 30, 100: 5}
    else:
        name, data = "Fashion-MNIST, T-shirts against shirts", shirts()
        d, sizes, decades, runs = DIMENSION, SIZES, 3, RUNS_UP_TO
    times = np.logspace(-1, decades, 4 * decades + 5)
    figure, (left, right) = plt.subplots(1, 2, figsize=(WIDTH, 3.2))
    for n, colour in zip(sizes, COLOURS, strict=False):
        predicted, mean, error = risks(relu_problem(*data, n, d), times, runs)
        left.loglog(times, predicted, color=colour, label=f"$n$ = {n}")
        left.plot(times, mean, "o", color=colour, markersize=2.5)
        right.semilogx(times, predicted / mean, "o:", color=colour, markersize=2.5, linewidth=0.8)
        band = predicted / (mean + 2 * error), predicted / (mean - 2 * error)
        right.fill_between(times, *band, color=colour, alpha=0.15, lw=0)
        print(f"n = {n}: prediction over mean risk:", (predicted / mean).round(3), flush=True)
    right.axhline(1, color="black", linewidth=0.6)
    left.set(xlabel="time $t$ = steps / $d$", ylabel="training risk")
    right.set(xlabel="time $t$ = steps / $d$", ylabel="prediction / mean of SGD", ylim=(0.6, 1.2))
    left.legend(loc="upper right")
    figure.suptitle(f"{name}, $d$ = {d}")
    key = "Lines: prediction. Dots: mean of SGD runs. Bands: two standard errors."
    figure.supxlabel(key, size=8)
    return figure


if __name__ == "__main__":
    main(draw, __file__)
