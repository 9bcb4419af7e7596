"""The CPU back end: tile programs to LLVM IR, and that to machine code."""
