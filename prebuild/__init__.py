"""Building a wheel that carries compiled kernels. This folder is not installed."""
