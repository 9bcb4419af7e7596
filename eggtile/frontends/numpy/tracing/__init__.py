"""The two ways in: an expression, or a call of a function, becomes a `Traced` graph.

`expressions.py` takes arrays made from `eggtile.tensor`. `calls.py` takes a function, runs it by
`attempts.py`, and gives the `TracedFunction` of `function.py`, which later calls go through.
`assignments.py` tidies the graph's updates.
"""
