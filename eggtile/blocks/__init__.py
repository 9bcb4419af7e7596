"""Compiling a graph that has loops or branches, as straight-line *blocks* and the steps between.

`compiler.py` takes these in turn, and gives one `Module`, its code and its report:

    simplify.py       Graph -> Graph: short branches become selections, and
      addresses.py      a few elements are reached without making the view that holds them
    placement.py      Graph -> Placement: the block in which each tensor is computed
    assignment.py     Placement -> steps: the buffer of each value that passes between blocks
    code.py           a block's plain graph -> its functions, by the pipeline or directly
    typical.py        the sizes that those are scheduled for, and the room that buffers get
    reports.py        the blocks' reports as one
"""
