"""What an optimiser does: rules say how large a step is, and updates say where it goes."""
