"""Programs outside the process: saved files, pickles, and code exported to C.

`archive`, `description`, `writing` and `export/` write, and `Program` calls on them. `loading`,
`pickling` and `functions` make programs and jitted functions, and so stand above those.
"""
