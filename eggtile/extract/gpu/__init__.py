"""The cost model of GPUs, and the thread layouts that it prices.

It takes a kernel's `Body` (`extract/schedule.py`) and gives its cycles. A *block* of threads
computes one tile, a *warp* is 32 of those threads, and a *core* (a multiprocessor) holds several
blocks at once. `cost.py` takes a body through these steps, for each strategy:

    staging.py       add stages for a product's factors, and for loads that are made twice
    layouts.py       put the stages in thread layouts, and so find which stay in registers
    combinations.py  list the schedules: steps, threads, slots and parts (`schedules.py`)
    spreads.py       say which thread has which elements, in every schedule at once
    work.py          count what one block does in each stage
    timing.py        turn the counts into cycles, with `occupancy.py` and `traffic.py`

`reads.py` and `copies.py` answer questions about loads, and `constants.py` has the numbers in the
formulas. `estimates.py` stands apart. It prices single operations for the algebra.
"""
