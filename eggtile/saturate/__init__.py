"""Equality saturation: reading rule files, and running them on e-graphs under a budget.

An *e-graph* holds many equal terms at once. Its *e-classes* are sets of equal terms, and its
*e-nodes* are operations whose operands are e-classes. A rule adds to it and removes nothing, so the
order of rules does not matter, and it is *saturated* when no rule adds anything. This package finds
what is possible, and `extract/` chooses. Only this package knows egglog, which runs the rules.

A compile uses two e-graphs, one after the other:

    Graph -- algebra --> Forms          every equal way to write the program
    Graph -- scheduling --> Space       every way on offer to fuse and tile the chosen one

Before those, each counted loop has one of its own: see `loops`, and the package `eggtile.loops`.

Rule files become commands for egglog, in this order:

    rulebook     which files and rules are in force
    reader       one file to `commands`, by way of
      syntax       text to s-expressions
      expansion    defines, NumPy's names and scalars, written out; `constants` are worked out
      reducers     the forms `reducer` and `stand-in`, as fusion rules
      variables, sorts, goals      the checks of an expanded rule

`algebra` and `scheduling` then each run those commands on a graph:

    terms        tensors to terms and facts, and e-nodes back to tensors
    index_terms  slices, windows and the like, built; `descriptions` and `describer` let them match
    engine       the e-graph; it reports a `phase`, and tells a `watch` as it goes
    enodes, forms, credit      read the algebra out, with the rules that each form is owed to
    space        reads the goals and offers out, and checks the `validity` of a user's
    sandbox/     runs all this in a process that can be stopped, if a user's rules take part

The tools look inside through `probe` (what one rule claims), `tables` (why one did not match) and
`export` (the e-graph as JSON or as a script).
"""
