"""Test files, classes and shuffling on the command line, and the command fit."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import highline as hl

ROWS = np.random.default_rng(0).integers(-9, 9, (40, 3)) / 8
CLASSES = np.r_[np.arange(30) % 3, np.arange(10) % 2 * 2]  # The test rows lack a class.
START, OUTPUTS = np.arange(9).reshape(3, 3) / 8, np.eye(3)[CLASSES]
TRAINING = "--rule sgd:lr=0.1,momentum=0.5 --iterations 3 20 --batch-size 8 --shuffle"


@pytest.fixture
def run(run):
    frame = pd.DataFrame(ROWS, columns=["a", "b", "c"])
    for prefix, labels in ("", np.array(["cat", "dog", "eel"])[CLASSES]), ("numbered-", CLASSES):
        frame.assign(y=labels)[:30].to_csv(f"{prefix}train.csv", index=False)
        frame.assign(y=labels)[30:].to_csv(f"{prefix}test.csv", index=False)
    pd.read_csv("test.csv")[["y", "c", "a", "b"]].assign(remark="checked").to_csv(
        "reordered.csv", sep=";", decimal=","
    )
    np.savez("split.npz", A=ROWS[:30], Y=OUTPUTS[:30], A_test=ROWS[30:], Y_test=OUTPUTS[30:])
    np.savetxt("x0.txt", START)
    return run


@pytest.mark.parametrize(
    ("files", "labels", "x0"),
    [
        ("train.csv --label y --test test.csv", OUTPUTS, None),
        ("train.csv --label y --test reordered.csv --x0 x0.txt", OUTPUTS, START),
        ("numbered-train.csv --label y --test numbered-test.csv --one-hot", OUTPUTS, None),
        ("numbered-train.csv --label y --test numbered-test.csv", CLASSES, None),
        ("split.npz:A --label Y --test split.npz:A_test --test-label Y_test", OUTPUTS, None),
    ],
)
def test_a_probe_is_a_thin_layer(run, files, labels, x0):
    problem = hl.Problem.from_data(ROWS[:30], labels[:30], x0, test=(ROWS[30:], labels[30:]))
    sgd, options = hl.optim.SGD(0.1, 0.5), {"iterations": [3, 20], "batch_size": 8, "shuffle": True}
    assert "test_risk" in run(f"predict --data {files} {TRAINING} --out r.npz").out
    assert hl.load("r.npz") == hl.predict(problem, sgd, **options)
    run(f"simulate --data {files} {TRAINING} --runs 2 --seed 0 --out r.npz")
    assert hl.load("r.npz") == hl.simulate(problem, sgd, runs=2, seed=0, **options)


def test_a_test_file_keeps_the_signs_of_two_classes(run):
    Path("two.csv").write_text("x,y\n1.5,bad\n2,caf\u00e9\n3,caf\u00e9\n", encoding="utf-8")
    Path("one.csv").write_text("x,y\n2.5,cafe\u0301\n", encoding="utf-8")
    files = "--data two.csv --label y --test one.csv"
    for flag, expected in ("", [1]), ("--one-hot", [[0], [1]]):
        run(f"predict {files} {flag} --t 0 --rule constant:gamma=0 --out r.npz")
        assert hl.load("r.npz").problem.spectrum.test_labels.tolist() == expected


@pytest.mark.parametrize(
    ("test", "flags", "cause"),
    [
        ("a,b,c,y\n1.5,2,3,fox\n", "", "t.csv: it has the label 'fox', but --data has only 'cat'"),
        ("a,b,c,y\n1.5,2,3,4\n", "", "the label '4', but"),
        ("a,b,y\n1.5,2,cat\n", "", "t.csv: it lacks 'c'"),
        ("a,b,c,c,y\n1.5,2,3,4,cat\n", "", "columns share a name"),
        ("a,b,c,y\n1.5,,3,cat\n", "", "t.csv, line 2: the value of 'b' is missing"),
        ("1.5,2,cat\n", "--test-label last", "test features must have 3 columns"),
        ("a,b,c,y\n1.5,2,3,cat\n", "--out t.csv", "would overwrite an input"),
        (
            "a,b,c,y\n1.5,2,3,cat\n",
            "--data numbered-train.csv",
            "'cat', but --data has only numbers",
        ),
        ("", "--data split.npz:A --label Y --test split.npz:A_test", "with --test-label"),
        ("", "--data split.npz:A --label Y --one-hot", "already have 3 columns"),
    ],
)
def test_a_bad_test_file_names_its_cause(run, test, flags, cause):
    Path("t.csv").write_text(test)
    assert cause in run(f"predict --data train.csv --label y --test t.csv {flags}", 2).err


@pytest.mark.parametrize("flag", ["--test test.csv", "--one-hot", "--shuffle"])
def test_flags_that_need_data_are_refused_without_it(run, flag):
    assert "data" in run(f"predict {flag}", 2).err


def test_fit_is_a_thin_layer(run):
    assert "It is a power law" in run("fit").out
    generator = np.random.default_rng(0)
    rows, labels = generator.standard_normal((200, 40)), generator.standard_normal(200)
    np.savez("white.npz", A=rows, y=labels)
    out, err = run("fit --data white.npz --label y --out r.npz --plot r.png")
    assert "not a power law" in out
    assert "warning" in err
    with pytest.warns(hl.ValidityWarning):
        assert hl.load("r.npz") == hl.fit_power_law(hl.Problem.from_data(rows, labels))
