"""Where a step goes, one file for each way of stepping. A rule says how large the step is."""
