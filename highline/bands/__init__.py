"""How real runs spread about a prediction, and verdicts on whether they agree with it."""
