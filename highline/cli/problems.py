"""The flags that describe a problem."""

import argparse
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from highline.algorithms.rules.base import Rule
from highline.base import checks
from highline.cli import options, specs
from highline.cli.output import say
from highline.problem import finite
from highline.problem.data import numbered_classes
from highline.problem.problem import Problem
from highline.problem.spectra.base import Spectrum
from highline.problem.spectra.eigenvalues import Eigenvalues
from highline.training import require_basis

EXAMPLE_SPECTRUM = "power-law:beta=0.2"
_READING = ("decimal", "header", "index")
_NOISE = ("noise_std", "noise_dof")
_SIGNAL = {
    "signal_scale": "d·⟨X*, w⟩² = signal_scale²·λ^(−delta) (default: 1)",
    "delta": "(default: 0)",
    "overlap": "X₀ = overlap·X* + init_norm·(a random unit vector) (default: 0)",
    "init_norm": "(default: 0)",
}


# One problem, or a function that builds one for each d.
Source = Problem | Callable[[int], Problem]


def add_problem(
    parser: argparse.ArgumentParser,
    dimensions: Sequence[int] = (),
    spectrum: str = EXAMPLE_SPECTRUM,
) -> None:
    group = parser.add_argument_group("the problem")
    add = group.add_argument
    add(
        "--spectrum",
        metavar="LAW|FILE",
        help="power-law:beta=B, isotropic, marchenko-pastur:ratio=R, eigenvalues:values=1,0.25, "
        "scaling-law:eigenvalue_exponent=A,target_exponent=B, random-features with the same "
        f"settings, or a file of eigenvalues or of a covariance (default: {spectrum})",
    )
    add("--loss", help=f"{', '.join(specs.LOSSES)}, or FILE.py:NAME (default: least-squares)")
    for name, text in _SIGNAL.items():
        add(_flag(name), type=float, metavar="X", help=text)
    add("--noise-std", type=float, metavar="X", help="of the label noise (default: 0)")
    add("--noise-dof", type=float, metavar="NU", help="make it Student-t (default: Gaussian)")
    default = " ".join(map(str, dimensions)) or "none, for the limit of large d"
    add("--d", type=float, nargs="+", help=f"dimensions, for a law (default: {default})")
    parser.set_defaults(default_dimensions=dimensions, default_spectrum=spectrum)

    add = parser.add_argument_group("your own files").add_argument
    add("--x-star", metavar="FILE", help="X*, which makes a finite problem of --spectrum FILE")
    add(
        "--random-features",
        action="store_true",
        default=None,
        help="fit --d random features of the data that --spectrum FILE and --x-star describe",
    )
    add("--x0", metavar="FILE", help="X₀, with --x-star or --data")
    add("--data", metavar="FILE", help="a table, for multi-pass least squares on its rows")
    add("--label", metavar="COLUMN", help="its label: a name, first, last, or a position from 0")
    add(
        "--one-hot",
        action="store_true",
        default=None,
        help="take the labels for classes, with an output for each, even if they are numbers",
    )
    add("--test", metavar="FILE", help="held-out rows with the columns of --data, for a test risk")
    add("--test-label", metavar="COLUMN", help="their label (default: that of --label)")
    add("--drop", metavar="COLUMN", action="append", help="a column to set aside; may be repeated")
    add("--decimal", choices=("point", "comma"), help="the decimal mark, where it is ambiguous")
    switch = argparse.BooleanOptionalAction
    add("--header", action=switch, help="whether the first row holds names, where it is ambiguous")
    add("--index", action=switch, help="whether the first column is an index, likewise")


def problems_from(arguments: argparse.Namespace, rules: Iterable[Rule]) -> list[Problem]:
    """The problem at each dimension asked for."""
    return _at_sizes(arguments, _problem(arguments, rules))


def _at_sizes(arguments: argparse.Namespace, source: Source) -> list[Problem]:
    sizes = arguments.d or arguments.default_dimensions
    if isinstance(source, Problem) and (not sizes or (source.dimension and not arguments.d)):
        return [source]
    if not sizes:
        raise ValueError("this problem has no limit of large d, so give a size, as in --d 1000")
    return [_family_of(source)(checks.integer("--d", d)) for d in sizes]


class Case(NamedTuple):
    tags: dict[str, Any]  # what tells its result from those of the other cases
    problem: Problem
    rule: Rule
    is_from_law: bool


def cases_from(arguments: argparse.Namespace) -> list[Case]:
    """Each rule on each problem."""
    rules = options.rules_from(arguments)
    problems = _at_sizes(arguments, source := _problem(arguments, rules.values()))
    is_law = isinstance(source, Problem) and source.dimension is None
    return [
        Case({"rule": name, "d": problem.dimension}, problem, rule, is_law)
        for name, rule in rules.items()
        for problem in problems
    ]


def family_from(arguments: argparse.Namespace, rules: Iterable[Rule]) -> Callable[[int], Problem]:
    """The function from d to the problem."""
    return _family_of(_problem(arguments, rules))


def _family_of(source: Source) -> Callable[[int], Problem]:
    return source.at_dimension if isinstance(source, Problem) else source


def _problem(arguments: argparse.Namespace, rules: Iterable[Rule]) -> Source:
    settings = {name: getattr(arguments, name) for name in (*_SIGNAL, *_NOISE)}
    settings = {name: value for name, value in settings.items() if value is not None}
    if arguments.x_star is None:
        _refuse(arguments, ["random_features"], "without --spectrum FILE and --x-star FILE")
    if arguments.data is not None:
        _refuse(arguments, ["spectrum", *_NOISE, "x_star", *_SIGNAL], "with --data")
        if arguments.loss is not None:
            settings["loss"] = specs.build("--loss", arguments.loss, specs.LOSSES)
        if arguments.label is None:
            raise ValueError("--data needs --label, to say which column holds the labels")
        return _from_files(arguments, rules, settings)

    _refuse(arguments, ["label", "one_hot", "test", "test_label"], "without --data")
    if arguments.loss is not None:
        settings["loss"] = specs.build("--loss", arguments.loss, specs.LOSSES)
    text = arguments.default_spectrum if arguments.spectrum is None else arguments.spectrum
    if not _is_file(text):
        _refuse(arguments, ["x_star", "x0", "drop", *_READING], "unless --spectrum is a file")
        law = specs.build("--spectrum", text, specs.SPECTRA)
        if not isinstance(law, functools.partial):
            return Problem(law, **settings)
        _refuse(arguments, ["loss", *_SIGNAL], f"with --spectrum {text.partition(':')[0]}")
        return functools.partial(law, **settings)
    if arguments.x_star is None:
        _refuse(arguments, ["x0"], "without --x-star or --data")
    else:
        _refuse(arguments, _SIGNAL, "with --x-star")
    if arguments.random_features:
        _refuse(arguments, ["loss", "x0"], "with --random-features")
    return _from_files(arguments, rules, settings)


def _from_files(
    arguments: argparse.Namespace, rules: Iterable[Rule], settings: dict[str, Any]
) -> Source:
    # pandas is slow to import, so only a command that reads a file pays for it.
    from highline.cli.reading import read_data, read_spectrum, read_vector, read_weights

    flags = {name: getattr(arguments, name) for name in _READING}
    flags["note"] = lambda text: say(f"note: {text}")
    drop = [name.strip() for name in arguments.drop or ()]

    def vector(name: str, size: int) -> Any:
        if (path := getattr(arguments, name)) is None:
            return None
        values = read_vector(path, size=size, **flags)
        with _about(path):
            return finite.checked_vector(name, values, size)

    if arguments.data is not None:
        features, labels, *test = read_data(
            arguments.data,
            arguments.label,
            one_hot=bool(arguments.one_hot),
            test=_test_file(arguments),
            drop=drop,
            **flags,
        )
        if numbered_classes(labels):
            say("note: the labels are fitted as numbers; if they are classes, pass --one-hot")
        if labels.ndim == 1 or arguments.x0 is None:
            x0 = vector("x0", features.shape[1])
        else:
            x0 = read_weights(arguments.x0, (labels.shape[1], features.shape[1]), **flags)
        with _about(arguments.data + (f" and {arguments.test}" if test else "")):
            return Problem.from_data(
                features, labels, x0, test=(test[0], test[1]) if test else None, **settings
            )

    covariance = read_spectrum(arguments.spectrum, drop=drop, **flags)
    x_star, x0 = vector("x_star", len(covariance)), vector("x0", len(covariance))
    with _about(arguments.spectrum, "covariance"):
        if x_star is None:
            return Problem(_law_of(covariance, rules), **settings)
        if arguments.random_features:
            return lambda d: Problem.random_features(covariance, x_star, d=d, **settings)
        return Problem.from_arrays(covariance, x_star, x0, **settings)


def _test_file(arguments: argparse.Namespace) -> tuple[str, str] | None:
    """The file of test rows, and the name of their labels."""
    if arguments.test is None:
        _refuse(arguments, ["test_label"], "without --test")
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


def _refuse(arguments: argparse.Namespace, names: Iterable[str], when: str) -> None:
    for name in names:
        if getattr(arguments, name) is not None:
            raise ValueError(f"{_flag(name)} has no meaning {when}; leave it out")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
