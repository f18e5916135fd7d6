"""The critical batch size against the amount of data, as arXiv 2410.21676 defines it."""

import matplotlib.pyplot as plt

import highline as hl
from figures.common import WIDTH, main, shades


def cooled(lr, iterations):
    return hl.optim.SGD(lr, schedule=hl.Linear(iterations))


def draw(quick):
    """Critical batch sizes."""
    problem = hl.Problem.scaling_law(
        1000, eigenvalue_exponent=1.2, target_exponent=0.4, noise_std=0.5
    )
    budgets, sizes = [100, 400] if quick else [1000, 4000, 16_000, 64_000], []
    figure, (needs, growth) = plt.subplots(1, 2, figsize=(WIDTH, 2.8))
    for samples, colour in zip(budgets, shades(len(budgets)), strict=True):
        found = hl.critical_batch_size(problem, cooled, bounds={"lr": (1e-3, 10)}, samples=samples)
        found.plot(needs, color=colour)
        sizes.append(found.batch_size)
    growth.loglog(budgets, sizes, "o-")
    growth.set(xlabel="samples", ylabel="critical batch size", yticks=sizes, yticklabels=sizes)
    growth.minorticks_off()
    figure.suptitle(
        "SGD with a linear decay, tuned at each point. d = 1000, $λ_j = j^{-1.2}$, ω = 0.5."
    )
    return figure


if __name__ == "__main__":
    main(draw, __file__)
