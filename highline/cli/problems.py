"""The flags that describe a problem."""

import argparse
import functools
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from highline.algorithms.rules.base import Rule
from highline.base import checks
from highline.cli import specs
from highline.cli.flags import Arguments, Flag
from highline.cli.output import say
from highline.cli.rules import rules_from
from highline.models.cross_entropy import CrossEntropy
from highline.models.least_squares import LeastSquares
from highline.models.mixture import Mixture
from highline.models.outputs.base import SeveralOutputs
from highline.problem import finite
from highline.problem.data import numbered_classes
from highline.problem.problem import Problem
from highline.problem.spectra.base import Spectrum
from highline.problem.spectra.eigenvalues import Eigenvalues, Isotropic
from highline.training import require_basis

EXAMPLE_SPECTRUM = "power-law:beta=0.2"
SIGNAL = "signal_scale", "delta", "overlap", "init_norm", "signal_gram"
NOISE = "noise_std", "noise_dof"
READING = "decimal", "header", "index"
YES_OR_NO = argparse.BooleanOptionalAction

PROBLEM = {
    "spectrum": Flag(
        f"{EXAMPLE_SPECTRUM} (the usual example), isotropic, marchenko-pastur:ratio=R, "
        "eigenvalues:values=1,0.25, scaling-law:eigenvalue_exponent=A,target_exponent=B, "
        "random-features with the same settings, or a file of eigenvalues or of a covariance",
        "LAW|FILE",
        heading="the problem",
    ),
    "loss": Flag(f"{', '.join(specs.LOSSES)}, or FILE.py:NAME (default: least-squares)", "NAME"),
    "signal_scale": Flag("d·⟨X*, w⟩² = signal_scale²·λ^(−delta) (default: 1)", "X", float),
    "delta": Flag("(default: 0)", "X", float),
    "overlap": Flag(
        "X₀ = overlap·X* + init_norm·(a random unit vector) (default: 0). With several outputs, it "
        "may be a matrix, as in '0.2,0;0,0.1'",
        "X",
        specs.numbers_of,
    ),
    "signal_gram": Flag("of the columns of X* (default: the identity)", "MATRIX", specs.numbers_of),
    "mixture": Flag("classes in place of a teacher, as in 'means=2,0;0,2,labels=0,1'", "SETTINGS"),
    "init_norm": Flag("(default: 0)", "X", float),
    "noise_std": Flag("of the label noise (default: 0)", "X", float),
    "noise_dof": Flag("make it Student-t (default: Gaussian)", "NU", float),
    "d": Flag("dimensions. With none, a law is in its limit of large d", "D", float, nargs="+"),
    "x_star": Flag("X*, for a finite problem with --spectrum FILE", "FILE", heading="your files"),
    "random_features": Flag(
        "fit --d random features of the data that --spectrum FILE and --x-star describe",
        action="store_true",
        needs="x_star",
    ),
    "x0": Flag("X₀, with --x-star or --data", "FILE"),
    "data": Flag("a table, for multi-pass training on its rows", "FILE"),
    "label": Flag("its label: a name, first, last, or a position from 0", "COLUMN", needs="data"),
    "one_hot": Flag(
        "take the labels for classes, with an output for each, even if they are numbers",
        action="store_true",
        needs="data",
    ),
    "bias": Flag("append a feature that is always 1", action="store_true", needs="data"),
    "test": Flag("held-out rows with the columns of --data, for a test risk", "FILE", needs="data"),
    "test_label": Flag("their label (default: that of --label)", "COLUMN", needs="test"),
    "drop": Flag("a column to set aside; may be repeated", "COLUMN", str.strip, action="append"),
    "decimal": Flag("the decimal mark, where it is ambiguous", choices=("point", "comma")),
    "header": Flag("whether the first row holds names, where it is ambiguous", action=YES_OR_NO),
    "index": Flag("whether the first column is an index, likewise", action=YES_OR_NO),
}

# One problem, or a function that builds one for each d.
Source = Problem | Callable[[int], Problem]


def problems_from(arguments: Arguments, rules: Iterable[Rule]) -> list[Problem]:
    """The problem at each dimension asked for."""
    source = _problem(arguments, rules)
    # A command's default sizes are for laws, and not for a problem that has its own.
    sizes = arguments.given.get("d") if getattr(source, "dimension", None) else arguments.d
    whole_sizes = [checks.integer("--d", d) for d in sizes or ()]
    if isinstance(source, Problem):
        return list(map(source.at_dimension, whole_sizes)) or [source]
    if not sizes:
        raise ValueError("this problem has no limit of large d, so give a size, as in --d 1000")
    return list(map(source, whole_sizes))


class Case(NamedTuple):
    tags: dict[str, Any]  # what tells its result from those of the other cases
    problem: Problem
    rule: Rule


def cases_from(arguments: Arguments) -> list[Case]:
    """Each rule on each problem."""
    rules = rules_from(arguments)
    problems = problems_from(arguments, rules.values())
    return [
        Case({"rule": name, "d": problem.dimension}, problem, rule)
        for name, rule in rules.items()
        for problem in problems
    ]


def family_from(arguments: Arguments, rules: Iterable[Rule]) -> Callable[[int], Problem]:
    """The function from d to the problem."""
    source = _problem(arguments, rules)
    return source.at_dimension if isinstance(source, Problem) else source


def _problem(arguments: Arguments, rules: Iterable[Rule]) -> Source:
    settings = arguments.among([*SIGNAL, *NOISE])
    if arguments.loss is not None:
        settings["loss"] = specs.build("--loss", arguments.loss, specs.LOSSES)
    if arguments.mixture is not None:
        settings["mixture"] = specs.build("--mixture", f"of:{arguments.mixture}", {"of": Mixture})
    if np.ndim(settings.get("overlap", 0)) == 1:  # It is the one row of a matrix.
        settings["overlap"] = [settings["overlap"]]
    if arguments.data is not None:
        arguments.refuse(["mixture", "spectrum", *NOISE, "x_star", *SIGNAL], "with --data")
        return _from_data(arguments, settings)
    text = EXAMPLE_SPECTRUM if arguments.spectrum is None else arguments.spectrum
    if _is_file(text):
        return _from_covariance(arguments, rules, settings)
    arguments.refuse(["x_star", "x0", "drop", *READING], "unless --spectrum is a file")
    law = specs.build("--spectrum", text, specs.SPECTRA)
    if not isinstance(law, functools.partial):
        return Problem(law, **settings)
    arguments.refuse(["loss", "mixture", *SIGNAL], f"with --spectrum {text.partition(':')[0]}")
    return functools.partial(law, **settings)


def _from_covariance(
    arguments: Arguments, rules: Iterable[Rule], settings: dict[str, Any]
) -> Source:
    # pandas is slow to import, so only a command that reads a file pays for it.
    from highline.cli.reading import read_spectrum

    if arguments.x_star is None:
        arguments.refuse(["x0"], "without --x-star or --data")
    else:
        arguments.refuse(SIGNAL, "with --x-star")
    if arguments.random_features:
        arguments.refuse(["loss", "mixture", "x0"], "with --random-features")
    covariance = read_spectrum(arguments.spectrum, drop=arguments.drop or (), **_reading(arguments))
    loss, mixture, counts = settings.get("loss"), settings.get("mixture"), (1, 1)
    if isinstance(loss, SeveralOutputs) or mixture:
        outputs = Problem(
            Isotropic(), loss or LeastSquares(), mixture=mixture, init_norm=1
        )._outputs
        counts = (outputs.units, outputs.fixed) if outputs else counts
    x0, x_star = (
        _weights(arguments, *x, len(covariance)) for x in zip(("x0", "x_star"), counts, strict=True)
    )
    with _about(arguments.spectrum, "covariance"):
        if x_star is None:
            return Problem(_law_of(covariance, rules), **settings)
        if arguments.random_features:
            return lambda d: Problem.random_features(covariance, x_star, d=d, **settings)
        return Problem.from_arrays(covariance, x_star, x0, **settings)


def _from_data(arguments: Arguments, settings: dict[str, Any]) -> Problem:
    from highline.cli.reading import read_data

    if arguments.label is None:
        raise ValueError("--data needs --label, to say which column holds the labels")
    options = arguments.among(["one_hot", "drop"]) | _reading(arguments)
    if is_classifier := isinstance(settings.get("loss"), CrossEntropy):
        arguments.refuse(["one_hot"], "with --loss cross-entropy")
    options |= {"test": _test_file(arguments), "as_classes": is_classifier}
    features, labels, *test = read_data(arguments.data, arguments.label, **options)
    outputs, d = labels.size // len(labels), features.shape[1] + bool(arguments.bias)
    if is_classifier:
        outputs = settings["loss"].classes or len(np.unique(labels))
    elif numbered_classes(labels):
        say(
            "note: the labels are fitted as numbers; if they are classes, pass --one-hot or --loss "
            "cross-entropy"
        )
    x0 = _weights(arguments, "x0", outputs, d)
    settings |= arguments.among(["bias"])
    with _about(arguments.data + (f" and {arguments.test}" if test else "")):
        held_out = (test[0], test[1]) if test else None
        return Problem.from_data(features, labels, x0, test=held_out, **settings)


def _weights(arguments: Arguments, name: str, outputs: int, size: int) -> Any:
    from highline.cli.reading import read_vector, read_weights

    if (path := getattr(arguments, name)) is None:
        return None
    if outputs > 1:
        return read_weights(path, (outputs, size), **_reading(arguments))
    values = read_vector(path, size=size, **_reading(arguments))
    with _about(path):
        return finite.checked_vector(name, values, size)


def _reading(arguments: Arguments) -> dict[str, Any]:
    return arguments.among(READING) | {"note": lambda text: say(f"note: {text}")}


def _test_file(arguments: Arguments) -> tuple[str, str] | None:
    """The file of test rows, and the name of their labels."""
    if arguments.test is None:
        return None
    archive, other = (re.match(r"(?i).+\.(npz|mat):", p) for p in (arguments.data, arguments.test))
    if archive and other and archive[0] == other[0] and arguments.test_label is None:
        # Otherwise an array of training labels could pass for the test ones.
        raise ValueError("--test is in the file of --data, so name its labels with --test-label")
    return arguments.test, arguments.test_label or arguments.label


@contextmanager
def _about(path: str, subject: str = "") -> Iterator[None]:
    """Name the file in the library's errors about `subject`, the array that it held."""
    try:
        yield
    except ValueError as error:
        if subject not in str(error):
            raise
        raise ValueError(f"{path}: {error}") from None


def _is_file(text: str) -> bool:
    if specs.built_in(text, specs.SPECTRA) or ".py:" in text:
        return False
    # A word that is neither a law nor a file is more likely a misspelt law.
    name = text.partition(":")[0]
    return Path(text).exists() or "." in name or "/" in name or len(name) == 1


def _law_of(covariance: Any, rules: Iterable[Rule]) -> Spectrum:
    instance = finite.from_arrays(covariance, np.zeros(len(covariance)), None)
    for rule in rules:  # The law forgets the basis, on which these rules depend.
        if isinstance(rule, Rule):
            require_basis(rule, instance.diagonal, "add --x-star")
    return Eigenvalues(instance.values)
