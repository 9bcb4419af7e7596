"""What keeps a graph of the class `reorder` as accurate as the written one.

It takes the e-classes of the algebra, called *classes* here and numbered, each with its equal
*forms*. It tells `algebra.py` where each form may stand, and which *guards* it needs: conditions on
values, without which the program is compiled again. `(m / s) @ r` may become `(m @ r) / s`, with a
guard that the new product does not overflow.

A rule is true of the few terms that it sees. What depends on the rest of the program is settled
here, as forms are chosen. `docs/reference/numerics.md` has the contract.

    lineage.py       which classes hold values that the written program never computes
    chains.py        where in a matrix chain a new product may stand
    proofs.py        which new values stay in their dtype's range
    cancellation.py  which new sums could spoil an exact cancellation
    guards.py        the guards that a form needs, for those two reasons
    violations.py    the tensors that say whether a guard fails, with `symptoms.py`
"""
