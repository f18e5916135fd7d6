"""Logs as trainers and dashboards write them, and the command that reads them."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from logged_runs import DECAY, LONGER, SEEN, N, log_of
from numpy.testing import assert_allclose
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary import Writer
from tensorboard.summary.writer.event_file_writer import EventFileWriter

import highline as hl
from highline.analysis.logs.metrics import Options, read_runs
from highline.cli.main import main

LOGS = {name: log_of(recipe) for name, recipe in SEEN.items()}
LOG = LOGS["cosine"]


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_reads(logs, expected=(LOG,), **options):
    runs = read_runs(logs, Options(**options))
    for run, log in zip(runs, expected, strict=True):
        for column, found in ("lr", run[1:3]), ("loss", run[3:5]):
            assert_allclose(np.transpose(found), log[["step", column]].dropna(), rtol=1e-6)
    return [run.name for run in runs]


def test_tables_by_their_usual_names():
    assert_reads(LOG.set_index("step"))
    assert_reads(LOG.set_axis(["Iteration", "Learning Rate", "val/loss"], axis=1))
    assert_reads(LOG.rename(columns={"lr": "lr-AdamW/pg1"}).assign(**{"lr-AdamW/pg2": LOG.lr}))
    assert_reads(LOG.assign(aux_loss=1.0, loss_scale=2.0, note="text"))
    assert_reads(LOG.rename(columns={"step": "train/global_step"}).assign(_step=range(len(LOG))))
    assert_reads(LOG.set_axis(["k", "eta", "nll"], axis=1), step="k", lr="eta", loss="nll")
    assert_reads(LOG.melt("step", var_name="tag"))
    assert_reads(LOG.melt("step", var_name="Tag", value_name="Value"))
    stacked = pd.concat(log.assign(run=name) for name, log in LOGS.items())
    assert assert_reads(stacked, LOGS.values())[0] == "table 1: constant"


def test_text_files_as_people_save_them():
    LOG.to_csv("indexed.csv")
    LOG.to_csv("german.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")
    Path("titled.tsv").write_text("My best run\n\n" + LOG.to_csv(sep="\t", index=False))
    assert_reads(["indexed.csv", Path("german.csv"), "titled.tsv"], [LOG] * 3)
    assert assert_reads(Path.cwd(), [LOG] * 2) == ["german.csv", "indexed.csv"]


@pytest.mark.parametrize("names", [("1.1", "1.10"), ("seed 1 #1", "seed 1 #2")])
def test_the_names_of_runs_stay_as_written(names):
    pd.concat(LOG.assign(run=name) for name in names).to_csv("runs.csv", index=False)
    assert assert_reads("runs.csv", [LOG] * 2) == [f"runs.csv: {name}" for name in names]


def test_a_comma_in_another_column_does_not_make_the_losses_thousands():
    log = LOG.round({"loss": 3})
    log.assign(gpus="0,1").iloc[:, ::-1].to_csv("gpus.csv", index=False)
    with pytest.raises(ValueError, match="both decimal marks"):
        read_runs("gpus.csv", Options())
    assert_reads("gpus.csv", [log], decimal="point")


def test_a_tuple_does_not_join_several_runs():
    for metric in "lr", "loss":
        Path(metric).mkdir()
        parts = {name: log[["step", metric]].assign(run=name) for name, log in LOGS.items()}
        pd.concat(parts.values()).to_csv(f"{metric}.csv", index=False)
        for name, part in parts.items():
            part.drop(columns="run").to_csv(f"{metric}/{name}.csv", index=False)
    for pair in ("lr.csv", "loss.csv"), ("lr", "loss"):
        with pytest.raises(ValueError, match=r"holds both 'lr.*constant.*' and 'lr.*cosine"):
            read_runs([pair], Options())
    assert_reads(["lr.csv", "loss.csv"], LOGS.values())


def test_restarts_gaps_and_crashes():
    before = LOG[:70].assign(loss=LOG.loss[:70] + (LOG.step[:70] >= 5000))
    crash = pd.DataFrame({"step": [7000, 7100], "lr": LOG.lr[70:72], "loss": [np.inf, np.nan]})
    pd.concat([before, crash, LOG[50:]]).to_csv("restarted.csv", index=False, na_rep="NaN")
    assert_reads("restarted.csv")
    assert_reads([(before, LOG[50:])])
    rows = pd.concat([LOG[["step", "lr"]], LOG[["step", "loss"]][3::7]]).sample(
        frac=1, random_state=0
    )
    assert_reads(rows, [LOG.assign(loss=LOG.loss[3::7])])


def test_a_branch_from_a_checkpoint_replaces_the_rest_of_its_trunk():
    trunk, branch = LOGS["constant"], LOG[50:70]
    whole = pd.concat([trunk[:50], branch])
    assert_reads([(trunk, branch), pd.concat([trunk, branch])], [whole, whole])
    assert_reads([(LOG[:30], LOG[60:], LOG[30:60]), (LOG[50:], LOG[:60])], [LOG, LOG])


def export_chart(path, metrics, logs):
    """As Weights & Biases does: quoted cells, and three columns for each metric of each run."""
    table = {"train/global_step": LOG.step}
    for name, log in logs.items():
        for metric, values in {
            "_step": log.step // 50,
            **{k: log[v] for k, v in metrics.items()},
        }.items():
            table |= {
                f"{name} - {metric}{end}": values + bool(end) for end in ("", "__MIN", "__MAX")
            }
    pd.DataFrame(table).to_csv(path, index=False, quoting=csv.QUOTE_ALL)


def test_weights_and_biases_exports():
    logs = {"lr - loss 1": LOGS["constant"][:40], "b": LOG}
    export_chart("both.csv", {"eval/loss": "loss", "train/learning_rate": "lr"}, logs)
    assert assert_reads("both.csv", logs.values()) == list(logs)
    export_chart("export 1.csv", {"eval/loss": "loss"}, logs)
    export_chart("export 2.csv", {"train/learning_rate": "lr"}, dict(reversed(logs.items())))
    assert_reads(["export 1.csv", "export 2.csv"], logs.values())
    with pytest.raises(ValueError, match="no column with a usual name for the lr"):
        hl.fit_logs("export 1.csv")


def download(path, log, column):
    table = pd.DataFrame(
        {"Wall time": 1.7e9 + log.step / 3, "Step": log.step, "Value": log[column]}
    )
    if path.endswith(".json"):
        Path(path).write_text(json.dumps(table.to_numpy().tolist()))
    else:
        table.to_csv(path, index=False)
    return path


@pytest.mark.parametrize(
    "form", ["run-{}-tag-train_{}.csv", "run-{}-tag-{}.json", "{}_{}.csv", "{}/{}.csv"]
)
def test_tensorboard_downloads_find_their_pairs(form):
    for name in LOGS:
        Path(name).mkdir()
    paths = [download(form.format(n, c), LOGS[n], c) for c in ("loss", "lr") for n in LOGS]
    assert_reads(paths, LOGS.values())
    assert_reads(zip(paths[:3], paths[3:], strict=True), LOGS.values())


def test_a_download_that_was_edited():
    download("lr.csv", LOG, "lr")
    table = pd.read_csv(download("loss.csv", LOG, "loss")).rename(columns=str.upper).iloc[:, ::-1]
    table.assign(note="x").to_csv("loss.csv", index=False)
    Path("lr.csv").write_text(Path("lr.csv").read_text().replace(",", ", "))
    assert_reads(["lr.csv", "loss.csv"])


def test_downloads_whose_names_say_nothing():
    pair = download("cosine.csv", LOG, "loss"), download("cosine (1).csv", LOG, "lr")
    with pytest.raises(ValueError, match=r"name one of 'cosine', 'cosine \(1\)' with lr="):
        hl.fit_logs([pair])
    assert_reads([pair], loss="cosine", lr="cosine (1)")


def test_event_files_old_and_new():
    for log, suffix in (
        (LOG[:70].assign(loss=LOG.loss + (LOG.step >= 5000)), ".a"),
        (LOG[50:], ".b"),
    ):
        writer = EventFileWriter("runs/cosine", filename_suffix=suffix)  # as PyTorch writes them
        for step, lr, loss in log.itertuples(index=False):
            values = [{"tag": "lr", "simple_value": lr}, {"tag": "Loss/val", "simple_value": loss}]
            writer.add_event(Event(step=step, summary=Summary(value=values)))
        writer.close()
        (written,) = Path("runs/cosine").glob(f"*{suffix}")
        written.rename(written.with_name(f"events.out.tfevents{suffix}"))
    writer = Writer("runs/wsd")
    for step, lr, loss in LOGS["wsd"].itertuples(index=False):
        writer.add_scalar("learning_rate", lr, step)
        writer.add_scalar("loss", loss, step)
    writer.close()
    hyperparameters = Writer("runs/wsd/hparams")
    hyperparameters.add_scalar("hparam/loss", 3.0, 0)
    hyperparameters.close()
    assert assert_reads("runs", [LOG, LOGS["wsd"]]) == ["cosine", "wsd"]
    (file,) = Path("runs/wsd").glob("events*")
    file.write_bytes(file.read_bytes() + b"\x30\0\0")  # A crash cut the next record short.
    assert_reads(file, [LOGS["wsd"]])
    file.write_text("This is not an event file.")
    with pytest.raises(ValueError, match="not an event file"):
        hl.fit_logs(file)


def test_hugging_face_trainer_state():
    rows = LOG[1:].to_dict("records")
    history = [{"step": r["step"], "learning_rate": r["lr"], "loss": r["loss"]} for r in rows]
    history.append({"step": N, "train_loss": 3.5, "train_steps_per_second": 2.0})
    state = Path("trainer_state.json")
    state.write_text(json.dumps({"global_step": N, "log_history": history}, indent=2))
    assert_reads(".", [LOG.assign(loss=LOG.loss[1:])])
    assert_reads(history, [LOG.assign(loss=LOG.loss[1:])])
    history += [{"step": r["step"], "eval_loss": r["loss"] + 1} for r in rows[4::5]]
    state.write_text(json.dumps({"global_step": N, "log_history": history}))
    with pytest.raises(ValueError, match="any of 'loss', 'eval_loss'; name one with loss="):
        hl.fit_logs(state)
    assert_reads(state, [LOG.assign(loss=LOG.loss[5::5] + 1)], loss="eval_loss")
    fit = hl.fit_logs(state, loss="eval_loss", weight_decay=DECAY)
    assert_allclose(fit.check([state, LOG]).mean_error, [0, 1], atol=0.01)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_lines(encoding):
    rows = [{"config": {"model": "é", "lr": 0.002}}]
    for step, lr, loss in LOG.itertuples(index=False):
        rows += [{"iter": step, "lr": lr}, {"iter": step, "val": {"loss": loss}}]
    text = "\n\n".join(map(json.dumps, [*rows, {"iter": N + 1, "val": {"loss": np.nan}}]))
    Path("log.jsonl").write_text(text + '\n{"iter": 100', encoding)
    assert_reads("log.jsonl")
    Path("log.jsonl").write_text(text.replace('"iter": 100,', '"iter" 100,', 1), encoding)
    with pytest.raises(ValueError, match=r"log\.jsonl, line 7: not JSON"):
        hl.fit_logs("log.jsonl")


def test_rates_rise_from_0_to_an_early_first_row():
    (run,) = read_runs(LOG[2:], Options())
    assert_allclose(np.interp([0, 100, 200], run.corners, run.rates), LOG.lr[:3])


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (LOG[40:], "start only at step 4000"),
        (LOG.assign(lr=LOG.lr[:50]), "end at step 4900"),
        (LOG.assign(val_loss=LOG.loss + 1), "any of 'loss', 'val_loss'"),
        (LOG.assign(iter=LOG.step * 2), "any of 'step', 'iter'"),
        (LOG.rename(columns={"step": "epoch"}), "name one of 'epoch', 'lr', 'loss' with step="),
        (LOG.astype(object).replace({LOG.loss[9]: "3.1x"}), "'loss' holds '3.1x'"),
        (LOG.assign(loss=LOG.loss - 4), "losses must be above 0"),
        (LOG.assign(epoch=LOG.step // 2000, step=LOG.step % 2000), "starts again in each epoch"),
        (LOG.assign(lr=0.0), "no rate above 0"),
        (LOG.assign(loss=np.nan), "needs 12 losses"),
        (LOG[["step", "lr", "loss", "loss"]], "several columns named 'loss'"),
        ([], "holds no run"),
        (".", "holds no event file"),
        ([3.0], "a path or a pandas table"),
    ],
)
def test_bad_logs_are_refused_by_cause(log, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        hl.fit_logs(log)


def test_the_command_goes_from_files_to_a_forecast_and_a_picture(capsys):
    for name, log in LOGS.items():
        log.to_csv(f"{name}.csv", index=False)
    log_of(LONGER, 3 * N).to_csv("real.csv", index=False)
    logs = "forecast constant.csv cosine.csv --run wsd.csv --weight-decay 0.1"
    assert main(f"{logs} --out fit.npz --check real.csv".split()) == 0
    assert "last_error" in capsys.readouterr().out
    saved = "forecast fit.npz --iterations 30000"
    wsd = "--schedule warmup-stable-decay:until=30000,warmup=200"
    assert main(f"{saved} --rule adamw:lr=0.0015 {wsd} --out f.csv --plot f.png".split()) == 0
    real = pd.read_csv("real.csv").loss.iloc[-1]
    assert pd.read_csv("f.csv").risk.iloc[-1] == pytest.approx(real, abs=1e-3)
    assert Path("f.png").stat().st_size > 10_000
    for search in f"--rule adamw:lr=0.0005..0.004 {wsd}", "--optimal-schedule":
        assert main(f"{saved} {search} --out best.npz --plot best.pdf".split()) == 0
        assert hl.load("best.npz").value < real + 1e-3
    Path("own.py").write_text("import highline as hl\nit = hl.optim.AdamW(weight_decay=0.08)")
    assert main(f"{saved} --rule own.py:it --out own.npz".split()) == 0
    assert hl.load("own.npz").rule.weight_decay == 0.08
    for flags, cause in [
        ("forecast", "holds no run"),
        (saved, "one of --rule and --optimal-schedule"),
        (f"{saved} --rule adamw:lr=0.1", "speak only for peaks"),
        (f"{logs} --out wsd.csv", "would overwrite an input"),
        ("forecast missing.csv", "No such file"),
    ]:
        assert main(flags.split()) == 2 and cause in capsys.readouterr().err
