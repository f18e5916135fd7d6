"""Losses, each written once for both the solver and the simulator."""
