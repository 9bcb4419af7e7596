"""Functions that read and change what is outside them, beside the same functions without `jit`."""
