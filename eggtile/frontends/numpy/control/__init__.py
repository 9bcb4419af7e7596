"""Python's own loops and branches, on values that only the running program has.

A followed function runs as it is until it meets such a branch, or a long loop. It then hands its
frame over, and the rest of it is run in pieces, each from one *station* to the next:

    stations.py    where a function can be stopped, and what is live there
    resumable.py   the copies of its code that stop there, and start there
    driver.py      runs it down every way, which `paths.py` merges under the tests of `guards.py`
    rolling.py     traces a loop's body once, on what `carrying.py` finds that it carries
    forms.py       how it carries one variable
    ownership.py   the arrays that it both carries and writes to
    worth.py       the loops that are unrolled all the same
    raising.py     a way that raises
    contexts.py    ways that leave one `with`
    splitting.py   a way for each thing that a value may be
    results.py     ways that return unlike things

Between ways, and between trips, values differ:

    kinds.py       the numbers and arrays that one tensor can stand for
    ragged.py      arrays whose lengths differ
    patterns.py    what tuples, lists, dicts and objects have in common
    parts.py       the tensors in those
    runs.py        the many items of a list
    choices.py     a value that is one of several unlike things
    aliases.py     which of the arrays that were merged or carried may be one
    reach.py       the lists, dicts and cells that a frame could change

And Python's own functions have to know of all this:

    truth.py       `if`, `not` and `in`
    sequences.py   `range`, `enumerate`, `zip` and their kin, with items at any counter
    lists.py       a list that a loop has filled
    folds.py       `sum` and its kin, of a generator expression
    extremes.py    `min` and `max`, with a key or a default
    written.py     such a function of ours, traced as if it were the user's
"""
