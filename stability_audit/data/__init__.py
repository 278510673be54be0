"""The user's table: checked once, and translated to and from a matrix of floats."""
