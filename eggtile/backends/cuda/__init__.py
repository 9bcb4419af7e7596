"""The GPU back end: a tile program to CUDA C, and that to a cubin.

Each function of the tile program becomes a kernel, and a block of threads runs each tile of its
grid. The code is that of one thread. Along each axis of a nest it takes a *run* of neighbouring
elements, and *repeats* that further on, as the axis's `Spread` says. From the outside in:

    module.py         a kernel for each function, the tile of each block, and the launches
    custom.py         the kernel of a custom op, around the user's code
    stream.py         a kernel's statements, with copies that run ahead of its loops
    nest.py           a thread's loops in one nest, and its folds across threads
    matrix.py         a product on the tensor cores
    points.py         the loads, values and stores of one batch of a thread's elements
    access.py         buffers in registers and shared memory, and the barriers between accesses
    indices.py        offsets and tests of bounds
    elementwise.py    the arithmetic: `backends/scalar/`, by way of `arithmetic.py`
    writer.py         the text of a function

`prelude.py` then puts before that the wrappers that it uses, from `hardware.cuh` and
`portable.cuh`, and `nvrtc.py` compiles the whole.
"""
