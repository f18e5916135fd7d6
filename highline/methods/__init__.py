"""The ways of answering `predict`, and the choice among them."""
