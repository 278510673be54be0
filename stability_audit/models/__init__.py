"""Training a model, asking it for outputs on one scale, and reading what is inside it."""
