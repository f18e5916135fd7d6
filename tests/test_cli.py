"""The commands predict, simulate and compare."""

import csv

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import highline as hl
from highline.cli import specs

OWN_CODE = """
import highline as hl

class Decaying(hl.Rule):
    gamma: float = 1.0

    def rate(self, now, memory):
        return self.gamma / (1 + now.t)

class Clipping(hl.Rule):
    def rate(self, now, memory):
        return 1 / (1 + now.squared_gradient)

def halving(t):
    return 0.5**t
"""


def saved(run, line):
    run(f"{line} --out r.npz")
    return hl.load("r.npz")


@pytest.mark.parametrize(
    ("line", "heading"),
    [("predict", "Prediction of"), ("simulate", "Simulation of"), ("compare --seed 0", "agrees")],
)
def test_each_command_has_an_example(run, line, heading):
    out, err = run(line)
    assert heading in out
    assert len(out.splitlines()) < 25
    assert not err


def test_predict_is_a_thin_layer(run):
    line = "predict --spectrum power-law:beta=0.2 --delta 1.3 --rule adagrad-norm:eta=2,b=3"
    problem = hl.Problem(hl.PowerLaw(0.2), delta=1.3)
    assert saved(run, f"{line} --t-max 1e8") == hl.predict(problem, hl.AdaGradNorm(2, 3), 1e8)


def test_simulate_is_a_thin_layer(run):
    line = "simulate --spectrum eigenvalues:values=1,0.25,multiplicities=3,1 --d 1e2 --t 2 1"
    line += " --loss logistic:labels=hard --overlap 0.5 --rule dog --runs 2 --seed 7"
    spectrum = hl.Eigenvalues([1, 0.25], multiplicities=[3, 1])
    problem = hl.Problem(spectrum, hl.Logistic("hard"), overlap=0.5)
    assert saved(run, line) == hl.simulate(problem, hl.DoG(), [2, 1], d=100, runs=2, seed=7)


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("line-search", hl.LineSearch()),
        ("rmsprop-norm:forgetting-rate=0.2", hl.RMSpropNorm(forgetting_rate=0.2)),
        ("d-adaptation:radius=0.1", hl.DAdaptation(0.1)),
        ("implicit:gamma=4", hl.Implicit(4)),
        ("bcos:gamma=0.1,mode=conceptual,weight_decay=0.5", hl.BCOS(0.1, "conceptual", 0.9, 0.5)),
        ("signsgd:gamma=0.4", hl.SignSGD(0.4)),
    ],
)
def test_rules_by_name(run, text, rule):
    assert saved(run, f"predict --spectrum isotropic --t-max 1 --rule {text}").rule == rule


def test_your_own_rule_and_schedules(run, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_CODE)
    line = "predict --rule mine.py:Decaying:gamma=0.5 --t 0 1 3"
    curve = saved(run, f"{line} --schedule mine.py:halving --schedule warm-up:until=2")
    assert_allclose(curve.learning_rate, [0, 0.25 * 0.5 * 0.5, 0.125 * 0.125])


def test_several_results_share_a_table_and_a_figure(run, tmp_path):
    run("compare --rule polyak --rule line-search --d 128 256 --seed 0 --out r.csv --plot r.pdf")
    with open("r.csv", newline="") as stream:
        cases = {(row["rule"], row["d"]) for row in csv.DictReader(stream)}
    assert cases == {(rule, d) for rule in ("polyak", "line-search") for d in ("128", "256")}
    assert (tmp_path / "r.pdf").read_bytes().startswith(b"%PDF")
    run("predict --rule polyak --rule line-search --out r.npz")
    assert hl.load("r-2.npz").rule == hl.LineSearch()


def test_disagreement_is_status_1(run, tmp_path):
    """The equations put the mean of G in place of G, which is wrong for this rule at every d."""
    (tmp_path / "mine.py").write_text(OWN_CODE)
    line = "compare --spectrum isotropic --noise-std 1 --rule mine.py:Clipping --d 1000"
    assert "DISAGREES" in run(f"{line} --t-max 1 --seed 0", status=1).out


def test_a_warning_is_one_line_on_standard_error(run):
    out, err = run("predict --spectrum isotropic --rule constant:gamma=3")
    assert err.startswith("highline: warning: Constant(gamma=3.0) diverges")
    assert err.count("\n") == 1
    assert "inf" in out


def test_files_give_the_problem(run, tmp_path):
    generator = np.random.default_rng(0)
    rows, (star, start) = generator.standard_normal((200, 40)), generator.standard_normal((2, 40))
    covariance, labels = rows.T @ rows / 200, generator.standard_normal(200)
    np.savetxt("k.txt", covariance)
    np.save("star.npy", star)
    np.savetxt("x0.csv", start[None], delimiter=",")
    header = ",".join(["y", *(f"x{i}" for i in range(40))])
    np.savetxt("data.csv", np.c_[labels, rows], delimiter=",", header=header, comments="")
    cases = {
        "--spectrum k.txt": hl.Problem(hl.Eigenvalues(np.linalg.eigvalsh(covariance))),
        "--spectrum k.txt --x-star star.npy --x0 x0.csv --noise-std 0.5": hl.Problem.from_arrays(
            covariance, star, start, noise_std=0.5
        ),
        "--data data.csv --label y --x0 x0.csv": hl.Problem.from_data(rows, labels, start),
    }
    for flags, problem in cases.items():
        curve = saved(run, f"predict {flags} --rule constant:gamma=0.5 --t 0 5")
        assert_allclose(curve.risk, hl.predict(problem, curve.rule, [0, 5]).risk, rtol=1e-8)
    assert "diagonal" in run("predict --spectrum k.txt --rule sign-sgd:gamma=1", 2).err
    assert "overwrite an input" in run("predict --data data.csv --label y --out data.csv", 2).err
    assert_array_equal(np.loadtxt("data.csv", delimiter=",", skiprows=1)[:, 0], labels)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required"),
        ("predict --bogus", "unrecognized"),
        ("predict --delta much", "invalid float"),
        ("predict --rule tiger", "--rule must be one of adagrad"),
        ("predict --rule adagrad-norm:b=0", "b must be above 0"),
        ("predict --rule adagrad-norm:lr=1", "it takes eta, b"),
        ("predict --rule adagrad-norm:eta=1,eta=2", "each setting once"),
        ("predict --rule adagrad-norm:eta=1,5", "eta must be a real number"),
        ("predict --rule constant", "gamma"),
        ("predict --rule nowhere.py:Mine", "No such file"),
        ("predict --spectrum power-low:beta=0.2", "--spectrum must be one of"),
        ("predict --spectrum missing.csv", "missing.csv"),
        ("predict --delta 2", "initial risk is infinite"),
        ("predict --x-star x.csv", "--x-star has no meaning"),
        ("predict --data x.csv", "needs --label"),
        ("predict --data x.csv --label y --noise-std 1", "--noise-std has no meaning"),
        ("predict --out r.txt", "must end in .csv or .npz"),
        ("compare --runs 2 --d 20 --rule constant:gamma=0.1", "at least 5"),
        ("simulate --t-max 1e8 --d 10000", "HIGHLINE_MAX_SECONDS"),
        # The path is refused before the work would be.
        ("simulate --t-max 1e8 --d 10000 --plot no/such.png", "cannot be written"),
    ],
)
def test_bad_input_is_one_line_and_status_2(run, line, message):
    out, err = run(line, status=2)
    assert message in err
    assert err.count("\n") == 1
    assert not out


SWITCHED = """
import highline as hl
from neighbouring_module import BASE

class Switched(hl.Rule):
    half: bool = False
    parts: int = 1

    def __post_init__(self):
        assert len(range(self.parts)) > 0

    def rate(self, now, memory):
        return BASE * (0.5 if self.half else 1.0) / self.parts

class Broken(Switched):
    def start(self):
        return {}["missing"]
"""


@pytest.fixture
def switched(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/neighbouring_module.py").write_text("BASE = 0.8")
    (tmp_path / "code/own.py").write_text(SWITCHED)
    return "predict --t 1 --rule code/own.py:"


@pytest.mark.parametrize(
    ("settings", "rate"), [("half=False", 0.8), ("half=0,parts=2", 0.4), ("half=true", 0.4)]
)
def test_settings_take_their_declared_types(run, switched, settings, rate):
    assert_allclose(saved(run, f"{switched}Switched:{settings}").learning_rate, rate)


def test_faults_of_own_code_never_look_like_a_verdict(run, switched, tmp_path):
    assert "true or false" in run(f"{switched}Switched:half=no", 2).err
    assert "AssertionError" in run(f"{switched}Switched:parts=0", 2).err
    assert "takes no settings" in run(f"{switched}BASE:x=1", 2).err
    assert "KeyError" in run(f"{switched}Broken", 4).err
    (tmp_path / "leaves.py").write_text("raise SystemExit(0)")
    assert "SystemExit" in run("compare --rule leaves.py:rule", 2).err


def test_reading_flags_need_a_file(run):
    assert "--decimal has no meaning" in run("predict --decimal comma", 2).err


def test_a_chain_of_wrappers_and_a_schedule(run):
    chain = "adagrad-norm+momentum:friction=0.5+averaged+cosine:until=10,warmup=1"
    curve = saved(run, f"predict --rule {chain} --batch-size 4 --t-max 10")
    rule = hl.Averaged(hl.Momentum(hl.Scaled(hl.AdaGradNorm(), hl.Cosine(10, warmup=1)), 0.5))
    assert curve.rule == rule
    assert_array_equal(curve.risk, hl.predict(curve.problem, rule, 10, batch_size=4).risk)


@pytest.mark.parametrize("command", ["predict", "simulate --seed 0"])
def test_pytorchs_units(run, command):
    rule = "sgd:lr=0.001,momentum=0.9+linear:until=300"
    curves = saved(run, f"{command} --d 100 --rule {rule} --iterations 300 --batch-size 8")
    assert curves.rule == hl.optim.SGD(0.001, 0.9, schedule=hl.Linear(300))
    assert (curves.iterations[-1], curves.batch_size) == (300, 8)


def test_every_public_rule_and_loss_has_a_name(run):
    tables = specs.RULES, specs.RULES_WITH_GAMMA, specs.WRAPPERS, specs.LOSSES, specs.SCHEDULES
    offered = {make for table in tables for make in table.values()}
    assert {hl.DoG, hl.Adam, hl.optim.Adam, hl.DANA, hl.Logistic, hl.Cosine} <= offered
    assert not {hl.Rule, hl.Loss, hl.Schedule, hl.Scaled} & offered
    assert saved(run, "predict --t 1 --rule adagrad:gamma=0.1").rule == hl.AdaGrad(gamma=0.1)


def test_a_mean_of_runs_says_so_and_shares_a_table_with_equations(run):
    line = "predict --spectrum isotropic --noise-std 1 --d 4 --t 0 5 --rule constant:gamma=1"
    assert "real runs, to a standard error" in run(f"{line} --method runs").out
    out = run(f"{line} --rule adagrad-norm:b=0.1 --batch-size 4 --out r.csv --plot r.png").out
    assert "the exact mean" in out
    assert "Method 'runs'" in out
    with open("r.csv", newline="") as stream:
        errors = [float(row["risk_standard_error"]) for row in csv.DictReader(stream)]
    assert np.isnan(errors[:2]).all()
    assert errors[3] > 0
    assert "invalid choice" in run("compare --method runs", 2).err
