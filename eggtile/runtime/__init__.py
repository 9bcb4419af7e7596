"""Running compiled code, and keeping it.

compiled     `Compiled`: a program's code as plain data; `codec`, `cache` and `store` keep it
loader       from that to a launcher, by way of `code`, with the buffers that `weights` lays out
launchers    call the code on fixed shapes; `named` picks among them by a call's sizes
arguments    what callers pass, checked and made dense; `memory` allocates results
entry        a CPU's code as a built-in function; `native` builds entry.ll and the thread pool
cuda/        a GPU's code, through its driver
fallback     makes a call again when a run-time guard fails
"""
