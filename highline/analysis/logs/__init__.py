"""Forecasts of a real network's loss, from the logs of its earlier runs."""
