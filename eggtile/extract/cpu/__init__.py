"""The cost model of CPUs.

It takes a kernel's `Body` (`extract/schedule.py`) and gives its cycles, in three parts: arithmetic
as if all data were in the first cache, the traffic that brings it there, and how threads share
the two.

    cost.py       a whole kernel, and the best of its tilings
    arithmetic.py how often each stage runs
    stages.py     the arithmetic of each stage
    products.py   of a stage that is a matrix product
    nests.py      of any other loop nest
    access.py     how a nest's loads and stores walk memory
    traffic.py    the cycles to move data between caches
    tiling.py     tile sizes as arrays, so that all of them are priced at once
    constants.py  every number in the formulas, but for the machine's own rates

`estimates.py` stands apart. It prices single operations for the algebra.
"""
