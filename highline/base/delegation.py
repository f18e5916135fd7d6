"""Letting a model of training stand where a function expects a `Problem`."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def delegating(function: F) -> F:
    """Hand `function(problem, …)` to `problem._function(…)`, if there is one, as on a `LogFit`."""
    name = f"_{function.__name__}"

    @functools.wraps(function)
    def call(problem: Any, *arguments: Any, **options: Any) -> Any:
        if own := getattr(problem, name, None):
            return own(*arguments, **options)
        return function(problem, *arguments, **options)

    return cast(F, call)
