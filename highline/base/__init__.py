"""Plumbing that every layer uses: checks, errors, limits, progress and executors."""
