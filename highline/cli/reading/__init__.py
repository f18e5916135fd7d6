"""Reading spectra, vectors and data sets. Importing this package imports pandas.

A file gives the numbers that its author meant, or a one-line error. Where two readings make sense,
the error names the flag that settles it.
"""

from highline.cli.reading.inputs import read_data, read_spectrum, read_vector, read_weights

__all__ = ["read_data", "read_spectrum", "read_vector", "read_weights"]
