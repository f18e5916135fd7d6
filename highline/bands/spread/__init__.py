"""The terms of order 1/d that the limit of large d leaves out: how runs spread, and their bias.

A run's state is its second moments along each eigenspace, and its rule's memory. `modes` puts the
spectrum on a coarse grid, `system` holds the state's mean equations, `path` solves them, `steps`
says how one real step differs from them, and `sweep` accumulates those differences.
"""
