"""Where results go: tables to standard output, remarks to standard error, and files."""

import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from highline.cli.flags import KEYWORDS, Arguments, Flag
from highline.results import files
from highline.results.base import Result

PLOT_SUFFIXES = (".png", ".pdf", ".svg", ".eps", ".jpg")
OUTPUT = {
    "out": Flag("a .csv of the table, or a .npz of each result", "FILE", Path, heading="output"),
    "plot": Flag(f"a figure: {', '.join(PLOT_SUFFIXES)}", "FILE", Path),
    "progress": KEYWORDS["progress"],
}
_INPUTS = ("spectrum", "x_star", "x0", "data", "test")

# A result, and what sets it apart from the others of its command, such as its rule and d.
Entry = tuple[Mapping[str, Any], Result]


def say(remark: str) -> None:
    print("highline:", *remark.splitlines(), file=sys.stderr)


def check_paths(arguments: Arguments) -> None:
    """Refuse a path that cannot be written, before the work starts."""
    inputs = arguments.among(_INPUTS).values()
    read = {Path(p).resolve() for text in inputs for p in (text, text.rpartition(":")[0])}
    outputs = ("--out", arguments.out, (".csv", ".npz")), ("--plot", arguments.plot, PLOT_SUFFIXES)
    for flag, path, suffixes in outputs:
        if path is None:
            continue
        if path.suffix.lower() not in suffixes:
            raise ValueError(f"{flag} must end in {' or '.join(suffixes)}, but got {path}")
        if path.resolve() in read:
            raise ValueError(f"{flag} {path} would overwrite an input; choose another name")
        if path.is_dir():
            raise ValueError(f"{flag} {path} is a folder; give the name of a file")
        try:
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
        except OSError as error:
            raise ValueError(f"{flag} {path} cannot be written: {error.strerror}") from None


def deliver(arguments: Arguments, entries: Sequence[Entry]) -> None:
    """Write the files, and then print: a closed pipe must not cost the work."""
    varying = [key for key in entries[0][0] if len({tags[key] for tags, _ in entries}) > 1]
    entries = [({key: tags[key] for key in varying}, result) for tags, result in entries]
    if arguments.out is not None:
        save(arguments.out, entries)
    if arguments.plot is not None:
        plot(arguments.plot, entries)
    print(*(result for _, result in entries), sep="\n\n")


def save(path: Path, entries: Sequence[Entry]) -> None:
    if len(entries) == 1:
        entries[0][1].save(path)
    elif path.suffix.lower() == ".npz":
        for number, (tags, result) in enumerate(entries, start=1):
            numbered = path.with_stem(f"{path.stem}-{number}")
            result.save(numbered)
            say(f"wrote {numbered} ({_label(tags)})")
        return
    else:
        import pandas as pd

        # Only some results have a column, as a mean of runs has its standard error.
        frames = [pd.DataFrame({**tags, **result.to_frame()}) for tags, result in entries]
        with files.replacing(path) as stream:
            files.write_csv(stream, pd.concat(frames, ignore_index=True))
    say(f"wrote {path}")


def plot(path: Path, entries: Sequence[Entry]) -> None:
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    figure = None
    for tags, result in entries:
        figure = result.plot(figure and figure.axes, label=_label(tags) or None)
    assert figure is not None
    with files.replacing(path) as stream:
        figure.savefig(stream, format=path.suffix[1:].lower(), dpi=150)
    plt.close(figure)
    say(f"wrote {path}")


def _label(tags: Mapping[str, Any]) -> str:
    return ", ".join(value if key == "rule" else f"{key} = {value}" for key, value in tags.items())
