"""The terms of order 1/d that the limit of large d leaves out: how runs spread, and their bias.

A run's state is its second moments along each eigenspace, and its rule's memory. `modes` puts the
spectrum on a coarse grid, `path` reads the mean state from the solver, `system` says how its slope
depends on it, `steps` how one real step differs from that, and `sweep` adds those differences up.
`refinement` controls the error of the grid of times, and `kinks` adds what is not smooth.
"""
