"""Compiling our kernels, and users' rules and losses, with numba."""
