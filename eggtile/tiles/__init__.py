"""The tile program: the loops and buffers that a plan comes to, on any target.

`program.py` has its grammar and defines its terms. A plan becomes one, and is then improved:

    lower.py          Plan -> Module, a kernel at a time, by
      cpu_kernel.py, gpu_kernel.py, custom_kernel.py
      kernel.py         what those share: a kernel's loops, and the offset of each element
      buffers.py        the buffer of each stored tensor
      accumulate.py     the stores that carry a fold from one block of a stream to the next
    direct.py         Graph -> nests, for a loop's body that has too little work to schedule
      wrapping.py       its indices that come from data
    manager.py        Module -> Module: it runs the passes in
      passes.py         for any machine
      cpu.py, panels.py, splitting.py   for a CPU
      substitution.py   what they rewrite a nest with
    reuse.py          Module -> Module: values of unbounded size take turns in their memory
    trips.py          Module -> Module: threads share the loops whose trips are independent
    skewing.py        Module -> Module: a few rows of a recurrence run side by side
      accesses.py       where each function reads and writes, for those two

The rest only read one:

    text.py           prints it
    verify.py         checks its scopes and types
    interpret.py      runs it in NumPy
    memory.py         gives its buffers their places in the arena
    outline.py        finds the functions that can share code
"""
