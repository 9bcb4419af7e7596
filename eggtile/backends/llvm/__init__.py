"""The CPU back end: a tile program to LLVM IR, and that to machine code.

The IR is written as text, already vectorised and unrolled, and LLVM only selects instructions and
allocates registers. Each function of the tile program becomes a *task*, which runs a range of its
grid's tiles. From the outside in:

    module.py         a task for each function, with the loops over its tiles
    entry.py          `eggtile_run`, which launches the tasks in order
    steps.py          the same for a program with loops or branches, which LLVM's passes improve
    frame.py          the variables of that code
    custom.py         the task of a custom op, around the user's IR
    nest.py           a nest's loops, each over blocks of registers, and its fold
    dots.py           a product's steps by a dot instruction; `trial.py` tests a user's
    values.py         the expressions, at each vector of one such block
    access.py         their loads and stores, with `masks.py` for parts of vectors
    indices.py        offsets, each computed once in a scope
    elementwise.py    their arithmetic: `backends/scalar/`, by way of `lanes.py` and `primitives.py`
    builder.py        the text of a function

`machine.py` then hands the text to LLVM, which it sets up as `architectures.py` says.
"""
