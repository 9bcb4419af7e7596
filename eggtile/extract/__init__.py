"""Extraction: choosing, by predicted time, among all that the rules have offered.

It happens twice. First, one graph is picked from the equal forms in the algebra's e-graph:

    rivals.py       where a choice is close, the price of each form's kernels
    algebra.py      the search by a rough estimate, `form_prices.py`
    form_graph.py   the graph of the chosen forms, or a part of it
    selection.py    one form for each e-class, within what `accuracy/` allows

Then one `Plan` (`schedule.py`) is picked from the goals and offers in the second e-graph:

    plan.py      the kernels in full, in launch order, and where their results go
    in_place.py  an order in which they can write over the inputs that are donated
    strided.py   which of them need a dense copy of a strided input
    search.py    which tensors are stored in memory, and so where kernels begin and end
    storage.py   what it costs to materialise one tensor, given what else is stored
    placed.py    the elements that a kernel reads and writes
    groups.py    the fusion group: the operations that one kernel would then compute
    kernels.py   the cheapest kernel for a group, in the regions that `pruning.py` leaves
    recipes.py   the steps to one body for that kernel, and `decisions.py` what they leave open
    choices.py   one offer for each of that kernel's goals
    body.py      the loop nests that follow from those offers, with `bounds.py` and `elements.py`
    cuts.py      the blocks and tiles of those that a mask or a symmetry makes needless
    sliding.py   the rows that a stage keeps from one block to the next
    model.py     what is asked of a cost model; `cpu/` and `gpu/` each have one

Each calls on those below it. Between the two, `narrowing.py` keeps a product's factors narrow.
"""
