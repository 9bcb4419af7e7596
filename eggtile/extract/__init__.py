"""Extraction: choosing, by predicted time, among all that the rules have offered.

It happens twice. `algebra.py` picks one graph from the equal forms in the algebra's e-graph, by
`form_prices.py` and within what `accuracy/` allows. The rest picks one `Plan` (`schedule.py`) from
the goals and offers in the second e-graph:

    plan.py      the kernels in full, in launch order, and where their results go
    search.py    which tensors are stored in memory, and so where kernels begin and end
    storage.py   what it costs to materialise one tensor, given what else is stored
    groups.py    the fusion group: the operations that one kernel would then compute
    kernels.py   the cheapest kernel for a group
    choices.py   one offer for each of that kernel's goals
    body.py      the loop nests that follow from those offers, with `bounds.py` and `elements.py`
    model.py     what is asked of a cost model; `cpu/` and `gpu/` each have one

Each calls on those below it. Between the two, `narrowing.py` keeps a product's factors narrow.
"""
