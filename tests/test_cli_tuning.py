"""The commands tune and frontier, and the spelling of scaling laws and random features."""

import functools
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import highline as hl
from highline.cli.flags import Arguments
from highline.cli.rules import families_from

NOISY, PROBLEM = "--spectrum isotropic --noise-std 0.5", hl.Problem(hl.Isotropic(), noise_std=0.5)
POWERS = "eigenvalue_exponent=1.5,target_exponent=0.4"
scaling_law = functools.partial(
    hl.Problem.scaling_law, eigenvalue_exponent=1.5, target_exponent=0.4
)
DECAY = 1 / np.arange(1.0, 41)


def saved(run, line):
    run(f"{line} --out r.npz")
    return hl.load("r.npz")


@pytest.mark.parametrize(("line", "text"), [("tune", "The least excess"), ("frontier", "phase II")])
def test_each_command_has_an_example(run, line, text):
    out, err = run(line)
    assert text in out
    assert len(out.splitlines()) < 25
    assert not err


def test_tune_is_a_thin_layer(run):
    found = saved(run, f"tune {NOISY} --rule constant:gamma=1e-3..1.5 --t-max 10 --batch-size 2")
    assert found == hl.tune(PROBLEM, hl.Constant, 10, bounds={"gamma": (1e-3, 1.5)}, batch_size=2)


def test_a_range_may_lie_within_a_list():
    given = Arguments({"rule": ["adam:lr=0.1..1,betas=0.8,0.9..0.99"]}, {})
    (family,) = families_from(given).values()
    assert family.bounds == {"lr": (0.1, 1), "betas": (0.9, 0.99)}
    assert family.build(lr=0.5, betas=0.95) == hl.optim.Adam(0.5, (0.8, 0.95))


def test_ranges_whose_middles_clash_are_searched(run):
    schedule = "warmup-stable-decay:until=10,warmup=0..10,cooldown=2..10"
    found = saved(run, f"sweep {NOISY} --d 9 --rule sgd+{schedule} --iterations 10 --points 2")
    assert_array_equal(np.isnan(found.values), [[False, False], [True, True]])


def test_a_schedule_counts_the_steps_of_an_optimiser_in_wrappers(run):
    Path("own.py").write_text("import highline as hl\nit = hl.Averaged(hl.optim.SGD(0.01))")
    line = f"predict {NOISY} --d 10 --rule own.py:it --schedule linear:until=40 --iterations 20 40"
    assert saved(run, line).learning_rate == pytest.approx([0.05, 0])


def test_each_range_reaches_its_own_setting(run):
    line = f"tune {NOISY} --t-max 10 --rule constant:gamma=0.1..2+cosine:until=10,floor=0.2..0.9"
    found = saved(run, f"{line} --schedule linear:until=10,floor=0.01..0.1")
    gamma, first, second = found.settings.values()
    assert list(found.bounds.values()) == [(0.1, 2), (0.2, 0.9), (0.01, 0.1)]
    cosine = hl.Scaled(hl.Constant(gamma), hl.Cosine(10, floor=first))
    assert found.rule == hl.Scaled(cosine, hl.Linear(10, floor=second))


def test_the_optimal_schedule_is_a_thin_layer(run):
    found = saved(run, f"tune --optimal-schedule {NOISY} --t-max 10 --max-rate inf")
    assert found == hl.optimal_schedule(PROBLEM, 10, max_rate=math.inf)


def test_frontier_is_a_thin_layer(run):
    line = f"frontier --spectrum random-features:{POWERS},latent_ratio=2 --d 50 100"
    found = saved(run, f"{line} --rule sgd:lr=0.1 --batch-size 2")
    assert found == hl.compute_optimal(
        lambda d: scaling_law(d, latent_dimension=2 * d),
        hl.optim.SGD(0.1),
        d=[50, 100],
        batch_size=2,
    )


def test_several_rules_share_a_table(run):
    run(f"tune {NOISY} --rule constant:gamma=0.01..1 --rule implicit:gamma=0.01..1 --out r.csv")
    table = pd.read_csv("r.csv")
    assert list(table) == ["rule", "gamma", "excess_risk"]
    assert table["rule"].nunique() == 2


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (f"scaling-law:{POWERS} --d 1e12", scaling_law(10**12, noise_std=0.5)),
        (f"random-features:{POWERS} --d 20", scaling_law(20, latent_dimension=80, noise_std=0.5)),
        (
            f"random-features:{POWERS},latent_dimension=1e3 --d 20",
            scaling_law(20, latent_dimension=1000, noise_std=0.5),
        ),
        (
            "decay.npy --x-star decay.npy --random-features --d 20",
            hl.Problem.random_features(DECAY, DECAY, d=20, noise_std=0.5),
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::highline.ValidityWarning")
def test_problems_with_no_limit_of_large_d(run, flags, problem):
    np.save("decay.npy", DECAY)
    line = f"predict --spectrum {flags} --noise-std 0.5 --rule sgd:lr=0.1 --iterations 5"
    found = saved(run, f"{line} --method discrete")
    assert found.problem == problem
    assert_array_equal(
        found.risk, hl.predict(problem, hl.optim.SGD(0.1), iterations=5, method="discrete").risk
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("tune --rule polyak", "has no range to search"),
        ("tune --rule constant:gamma=2..1", "low < high"),
        ("tune --rule constant:rate=1..2", "it takes gamma"),
        ("tune --spectrum isotropic --rule constant:gamma=5..9", "diverges everywhere"),
        ("tune --quantity test_risk", "needs test rows"),
        ("tune --max-rate 1", "without --optimal-schedule"),
        ("tune --optimal-schedule --rule polyak", "--rule has no meaning"),
        ("tune --rule constant:gamma=1..2 --rule dog:b=1..2 --out r.csv", "cannot share"),
        ("frontier --d 100", "at least two"),
        ("frontier --schedule cosine:until=5", "needs a rule"),
        (f"predict --spectrum scaling-law:{POWERS}", "give a size"),
        (f"predict --spectrum scaling-law:{POWERS} --d 9 --delta 1", "--delta has no meaning"),
        (f"predict --spectrum random-features:{POWERS},latent_ratio=2,latent_dimension=9", "both"),
        ("predict --random-features", "without --x-star"),
        ("predict --spectrum power-law:beta=1.5", "scaling_law"),
    ],
)
def test_bad_input_names_its_cause(run, line, cause):
    assert cause in run(line, status=2).err
