"""What keeps a graph of the class `reorder` as accurate as the written one.

A rule is true of the few terms that it sees. Three things depend on the rest of the program, and
so are settled as forms are chosen: where in a chain a new product stands (`chains.py`), whether a
new value stays in its dtype's range (`guards.py`), and whether it spoils an exact cancellation
(`cancellation.py`). `docs/reference/numerics.md` has the contract.
"""
