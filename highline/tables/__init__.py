"""From a file, as people really save it, to a pandas table. Importing this imports pandas.

A file gives the numbers that its author meant, or a one-line error that names the cause.
"""
