"""The back ends. Each takes a tile program, a `Module`, and gives code for one kind of machine.

backend.py      what the pipeline asks of one
choice.py       which one serves a target
executable.py   what they give
llvm/           for CPUs: LLVM IR, and from that an object file
cuda/           for NVIDIA GPUs: CUDA C, and from that a cubin
scalar/         exp, log and the other elementwise functions, which both use
"""
