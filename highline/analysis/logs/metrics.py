"""From logs, as trainers and dashboards write them, to runs. Importing this imports pandas."""

import itertools
import json
import os
import re
import reprlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from highline.analysis.logs.runs import Run, checked_run
from highline.base import checks, limits
from highline.tables.cells import MISSING
from highline.tables.formats import read_table
from highline.tables.source import opened, read_as

# The usual names, in lower case with `_` between words. Of each kind, the first that matches wins.
_PART = r"(?:(?:train|trainer|training|val|valid|validation|eval|test|optim|optimizer|metrics)_)*"
USUAL = {
    "step": [
        _PART + r"global_?step",
        _PART + r"(?:steps?|iter(?:ation)?s?|iter_num|it|(?:num_)?updates?)",
        r"_step",
    ],
    "lr": [_PART + r"(?:lr|learning_?rate)", r"(?:.*_)?(?:lr|learning_?rate)(?:_.*)?"],
    "loss": [_PART + r"loss(?:_(?:train|val|valid|validation|eval|test|step|epoch))?", r".*loss.*"],
}
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
# What TensorBoard's downloads hold (scalars_plugin.py), and how it names them.
_DOWNLOAD, _DOWNLOAD_NAME = ["Wall time", "Step", "Value"], re.compile(r"run[-_](.*)-tag-(.+)")
# The files of one run may differ in such words, as cosine_lr.csv and cosine_val_loss.csv do.
_METRIC_WORDS = re.compile(rf"(?:^|_){_PART}(?:loss|lr|learning_rate)(?=_|$)")
# Rows whose steps go back more often than this, or than every fourth row, are merely out of order.
MOST_RESTARTS = 100

# Each metric is a pandas Series of cells, whose index is the step.
Metrics = dict[str, Any]


class Options(NamedTuple):
    """What the user has said about the logs."""

    step: str | None = None
    lr: str | None = None
    loss: str | None = None
    decimal: str | None = None
    fitted: "Options | None" = None  # what a fit was told, which holds where it applies

    def choose(self, kind: str, names: Iterable[str], where: str) -> list[str]:
        """The names that may stand for this `kind` of column. There is at least one."""
        words, given = {name: _words(name) for name in names}, getattr(self, kind)
        patterns = [re.escape(_words(given))] if given else USUAL[kind]
        if not given and (earlier := getattr(self.fitted, kind, None)):
            patterns = [re.escape(_words(earlier)), *patterns]
        for pattern in patterns:
            if found := [name for name in words if re.fullmatch(pattern, words[name])]:
                return found
        wanted = f"no column {given!r}" if given else f"no column with a usual name for the {kind}"
        raise ValueError(
            f"{where} has {wanted}; name one of {_listed(words)} with {kind}= or "
            f"--{kind}-column, or give the files of one run together, as a tuple"
        )


def _listed(names: Iterable[str]) -> str:
    names = [repr(name) for name in names]
    return ", ".join(names[:30]) + (f" and {len(names) - 30} more" if len(names) > 30 else "")


def _ambiguity(kind: str, names: Iterable[str], where: str) -> ValueError:
    return ValueError(
        f"in {where}, the {kind} could be any of {_listed(names)}; name one with {kind}= or "
        f"--{kind}-column"
    )


def _numbers(cells: Any, where: str) -> Any:
    """A Series of cells as floats, with NaN for the missing. Other text is refused."""
    cells = cells.map(checks.plain) if cells.dtype == object else cells
    values = pd.to_numeric(cells, errors="coerce").astype(float)
    for cell in cells[values.isna() & cells.notna()].astype(str).unique():
        if not MISSING.match(cell.strip()):
            raise ValueError(f"in {where}, {cells.name!r} holds {cell[:40]!r}, which is no number")
    return values


def read_runs(logs: Any, options: Options) -> list[Run]:
    """Each run, in the order of `logs`."""
    for kind in USUAL:
        if (column := getattr(options, kind)) is not None:
            checks.instance(kind, column, str, "the name of a column")
    if options.decimal is not None:
        checks.choice("decimal", options.decimal, ("point", "comma"))
    runs = []
    for name, metrics in _named_metrics(logs, options):
        rates, losses = (_metric(kind, name, metrics, options) for kind in ("lr", "loss"))
        runs.append(checked_run(name, rates, losses, metrics[losses.name].index))
    return runs


def _metric(kind: str, name: str, metrics: Metrics, options: Options) -> Any:
    """The last finite value that was logged for each step, in order, under its column's name."""
    found = {}
    for column in options.choose(kind, metrics, name):
        values = _numbers(metrics[column], name).rename(column)
        values = _after_restarts(values[np.isfinite(values) & np.isfinite(values.index)])
        found[column] = values[~values.index.duplicated(keep="last")].sort_index()
    # A lone value is a summary, as is the `train_loss` that ends a Hugging Face log.
    curves = {column: values for column, values in found.items() if len(values) > 1} or found
    first, *others = curves.values()
    if not all(map(first.equals, others)):
        raise _ambiguity(kind, curves, name)
    return first


def _after_restarts(values: Any) -> Any:
    """A restart from a checkpoint voids all that was logged past it, even if it ends sooner."""
    steps, kept = values.index.to_numpy(), np.full(len(values), True)
    starts = np.flatnonzero(np.diff(steps) < 0) + 1
    if len(starts) > min(MOST_RESTARTS, len(steps) / 4):
        return values
    for start, end in itertools.pairwise([*starts, len(steps)]):
        earlier, first, last = steps[:start], steps[start], steps[end - 1]
        if steps[0] <= first and ((first < earlier) & (earlier <= last)).any():
            kept[:start] &= earlier < first
    return values[kept]


def _named_metrics(logs: Any, options: Options) -> list[tuple[str, Metrics]]:
    is_one = isinstance(logs, str | os.PathLike | pd.DataFrame) or not isinstance(logs, Iterable)
    logs = [logs] if is_one or _are_rows(logs) else logs
    items = logs.items() if isinstance(logs, dict) else enumerate(logs, 1)
    runs: list[tuple[str, str, Metrics]] = []
    for label, log in items:
        name = label if isinstance(logs, dict) else None
        pieces = list(_pieces(log, str(name or f"table {label}"), options))
        for key, own_name, metrics in pieces:
            # A dashboard exports each chart alone, so a run's metrics may come in several files.
            same = [run for run in runs if run[0] == key and not run[2].keys() & metrics.keys()]
            if same:
                same[0][2].update(metrics)
            else:
                runs.append((key, str(name) if name and len(pieces) == 1 else own_name, metrics))
    if not runs:
        raise ValueError("logs holds no run; give the path or the table of at least one run")
    # The folders that all files share are left out of their names.
    names = [name.split(os.sep) for _, name, _ in runs]
    while not isinstance(logs, dict) and all(n[1:] and n[0] == names[0][0] for n in names):
        names = [name[1:] for name in names]
    return [(os.sep.join(name), run[2]) for name, run in zip(names, runs, strict=True)]


def _pieces(log: Any, name: str, options: Options) -> Iterator[tuple[str, str, Metrics]]:
    """For each run in `log`: what its other pieces have in common with it, a name, and metrics."""
    if isinstance(log, pd.DataFrame):
        yield from _split(log, name, name, options)
    elif _are_rows(log):
        yield from _split(pd.json_normalize(log, sep="/"), name, name, options)
    elif isinstance(log, tuple | list) and log:
        pieces = [piece for part in log for piece in _of_one_run(part, name, options)]
        yield name, pieces[0][1], _joined(metrics for _, _, metrics in pieces)
    elif not isinstance(log, str | os.PathLike):
        raise TypeError(f"each log must be a path or a pandas table, but got {reprlib.repr(log)}")
    elif (path := Path(log)).is_dir():
        yield from _folder(path, options)
    elif "tfevents" in path.name:
        if not (metrics := _events(path)):
            raise ValueError(f"{path} holds no scalars, or is not an event file")
        yield str(path), str(path), metrics
    else:
        table, name = _table(path, options), str(path)
        key = str(path.parent / _METRIC_WORDS.sub("", _words(path.stem)).strip("_"))
        columns = _by_words(table)
        if columns.keys() >= set(map(_words, _DOWNLOAD)) and "tag" not in columns:
            named = _DOWNLOAD_NAME.fullmatch(path.stem)
            table, options = table[[columns["step"], columns["value"]]], options._replace(step=None)
            table.columns = ["step", named[2] if named else path.stem]
            name = key = str(path.parent / named[1]) if named else key
        yield from _split(table, key, name, options)


def _of_one_run(part: Any, name: str, options: Options) -> list[tuple[str, str, Metrics]]:
    """The pieces of one entry of a tuple. Two that log the same metric are two runs."""
    pieces = list(_pieces(part, name, options))
    for (_, first, ours), (_, second, theirs) in itertools.combinations(pieces, 2):
        if ours.keys() & theirs.keys():
            raise ValueError(
                f"a tuple joins the files of one run, but one of its entries holds both {first!r} "
                f"and {second!r}; take that entry out of the tuple, or give each piece separately"
            )
    return pieces


def _folder(path: Path, options: Options) -> Iterator[tuple[str, str, Metrics]]:
    """A Hugging Face checkpoint, TensorBoard's folders of one run each, or a folder of tables."""
    if (state := path / "trainer_state.json").exists():
        yield from _pieces(state, "", options)
    elif events := sorted(file for file in path.rglob("*tfevents*") if file.is_file()):
        for run in dict.fromkeys(file.parent for file in events):
            metrics = _joined(_events(file) for file in events if file.parent == run)
            # A folder of lone values, such as `add_hparams` makes, is no run.
            if any(len(cells) > 1 for cells in metrics.values()):
                yield str(run), str(run), metrics
    elif files := [f for f in sorted(path.iterdir()) if f.suffix in (".csv", *_JSON_SUFFIXES)]:
        for file in files:
            yield from _pieces(file, "", options)
    else:
        raise ValueError(f"the folder {path} holds no event file, and no CSV or JSON file")


def _joined(pieces: Iterable[Metrics]) -> Metrics:
    parts = defaultdict(list)
    for name, cells in (item for metrics in pieces for item in metrics.items()):
        parts[name].append(cells)
    return {name: pd.concat(cells) for name, cells in parts.items()}


def _split(table: Any, key: str, name: str, options: Options) -> Iterator[tuple[str, str, Metrics]]:
    """Runs may lie one below another, or side by side in columns named `run - metric`."""
    if table.index.name and table.index.name not in ("line", "row", *table.columns):
        table = table.reset_index()
    table = table.rename(columns=lambda column: str(column).strip())
    table = table.loc[:, ~table.columns.str.contains(r"__MIN$|__MAX$|^$")]
    if twice := table.columns[table.columns.duplicated()].tolist():
        raise ValueError(f"{name} has several columns named {twice[0]!r}; rename all but one")
    if by := next(filter(_names_runs, table), None):
        for run, rows in table.groupby(by, sort=False, dropna=False):
            yield f"{key}: {run}", f"{name}: {run}", _by_step(rows.drop(columns=by), name, options)
        return
    runs: dict[str, dict[str, str]] = defaultdict(dict)
    for column in table:
        run, _, metric = column.rpartition(" - ")
        runs[run][column] = metric
    shared = runs.pop("", {})
    for run, own in runs.items():
        columns = {column: m for column, m in shared.items() if m not in own.values()} | own
        yield run, run, _by_step(table[[*columns]].rename(columns=columns), name, options)
    if not runs:
        yield key, name, _by_step(table, name, options)


def _by_step(table: Any, name: str, options: Options) -> Metrics:
    found = options.choose("step", table.columns, name)
    if not all(table[column].equals(table[found[0]]) for column in found):
        raise _ambiguity("step", found, name)
    table = table.set_axis(_numbers(table[found[0]], name).to_numpy())
    tag, value, epoch = map(_by_words(table).get, ("tag", "value", "epoch"))
    epochs = pd.to_numeric(table[epoch], errors="coerce") if epoch else table.index
    if ((np.diff(epochs) > 0) & (np.diff(table.index) < 0)).any():
        raise ValueError(
            f"in {name}, {found[0]!r} starts again in each epoch, but it must count the steps of "
            "the whole run; add those of the earlier epochs to it"
        )
    if tag and value:  # Each row holds one metric.
        return {str(metric): rows[value] for metric, rows in table.groupby(tag, sort=False)}
    clocks = re.compile("|".join(USUAL["step"]))
    return {c: table[c] for c in table if c not in found and not clocks.fullmatch(_words(c))}


def _table(path: Path, options: Options) -> Any:
    if path.suffix.lower() not in _JSON_SUFFIXES:
        with opened(path, label=options.step or "step", decimal=options.decimal) as source:
            source.stays_text = _names_runs  # The runs 1.1 and 1.10 differ.
            return read_table(source)
    limits.require_memory(20 * path.stat().st_size, f"reading {path}")
    data = path.read_bytes()
    text = data.decode(json.detect_encoding(data), "replace")
    values: Any = []
    decode, content, end = json.JSONDecoder().raw_decode, re.compile(r"\S"), 0
    while start := content.search(text, end):  # One value, or one on each line.
        try:
            value, end = decode(text, start.start())
        except json.JSONDecodeError as error:
            if values and "\n" not in text[start.start() :]:
                break  # A crash cut the last line short.
            raise ValueError(f"{path}, line {error.lineno}: not JSON: {error.msg}") from None
        values.append(value)
    if len(values) == 1:
        values = values[0].get("log_history", values) if isinstance(values[0], dict) else values[0]
    if _are_rows(values):
        return pd.json_normalize(values, sep="/")
    if _are_rows(values, list) and all(len(row) == len(_DOWNLOAD) for row in values):
        return pd.DataFrame(values, columns=_DOWNLOAD)
    raise ValueError(f"{path} holds no list of logged steps, nor a `log_history` with any")


def _events(path: Path) -> Metrics:
    """TensorBoard's loader turns old and new summaries alike into tensors, and keeps them all."""
    path.stat()  # A missing file gets the usual message.
    found: dict[str, dict[int, float]] = defaultdict(dict)
    with read_as(f"the event file {path}", needs="tensorboard"):
        from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
        from tensorboard.util.tensor_util import make_ndarray

        for event in EventFileLoader(str(path)).Load():
            for value in event.summary.value:
                tensor = make_ndarray(value.tensor)
                if tensor.size == 1 and np.issubdtype(tensor.dtype, np.floating):
                    found[value.tag][event.step] = tensor.item()
    return {tag: pd.Series(values, name=tag) for tag, values in found.items()}


def _are_rows(value: object, kind: type = dict) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, kind) for row in value)


def _names_runs(column: str) -> bool:
    return _words(column) in ("run", "run_name", "run_id")


def _by_words(table: Any) -> dict[str, Any]:
    return {_words(str(column)): column for column in table}


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).rstrip("_")
