"""Real SGD. It shares none of the solver's equations, so it can refute them."""
