"""The limit of large d, for tests of the equations on finite problems."""

import warnings

import highline as hl


def limit(problem, rule, t, **options):
    """By the spectrum's own method, and whether or not d is large enough for the limit to hold."""
    with warnings.catch_warnings(action="ignore", category=hl.ValidityWarning):
        return hl.predict(
            problem, rule, t, **{"method": problem.spectrum._default_method} | options
        )
