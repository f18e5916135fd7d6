"""Everyday calls. A wheel carries whatever they compile, so each new kind lengthens its build."""

import contextlib
import io

import numpy as np

import highline as hl
from highline.cli.main import main

law = hl.Problem(hl.PowerLaw(beta=0.2), delta=1.3, noise_std=0.1)
for rule in hl.AdaGradNorm(), hl.RMSpropNorm(), hl.DoG(), hl.Polyak(), hl.LineSearch():
    hl.predict(law, rule, 100)
hl.predict(law, hl.Momentum(hl.Constant(0.5), 0.5), 100)
hl.predict(hl.Problem(hl.PowerLaw(0.2), hl.Logistic(), delta=0.5), hl.AdaGradNorm(), 100)
hl.phase_diagram(hl.AdaGradNorm(), beta=[0, 0.3], delta=[0, 0.4])

problem = hl.Problem.scaling_law(1000, eigenvalue_exponent=1.2, target_exponent=0.4, noise_std=0.5)
sgd = hl.optim.SGD(lr=0.05, momentum=0.9, weight_decay=1e-4, schedule=hl.Cosine(5000))
for optimiser in hl.optim.SGD(0.05), sgd, hl.optim.AdamW(1e-3):
    hl.predict(problem, optimiser, iterations=5000, batch_size=64)
    hl.simulate(problem, optimiser, iterations=100, batch_size=64, runs=2, seed=0)
hl.predict(problem, hl.optim.AdamW(1e-3), iterations=50_000, batch_size=64)  # on the general path
hl.tune(problem, hl.optim.SGD, bounds={"lr": (0.001, 1)}, iterations=5000, batch_size=64)
hl.optimal_schedule(problem, iterations=5000, batch_size=64)

rows = np.random.default_rng(0).standard_normal((500, 21))
hl.predict(hl.Problem.from_data(rows[:, 1:], rows[:, 0]), sgd, iterations=100, batch_size=8)

with contextlib.redirect_stdout(io.StringIO()):
    main(["compare", "--delta", "1.3", "--seed", "0"])
