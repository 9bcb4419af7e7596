"""Compiling a graph that has loops or branches, as straight-line *blocks* and the steps between.

simplify.py       Graph -> Graph: short branches become selections
placement.py      Graph -> Placement: the block in which each tensor is computed
assignment.py     Placement -> steps: the buffer of each value that passes between blocks
code.py           a block's plain graph -> its functions, by the pipeline or directly
typical.py        the sizes that those are scheduled for
compiler.py       all of that, and then one `Module`, its code and its report
"""
