"""The two ways in: an expression, or a call of a function, becomes a `Traced` graph."""
