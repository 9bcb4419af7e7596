"""Questions about a compiled program. An answer may take another compile.

`verdict` says why a rule was or was not used, `page` writes the HTML report, and `egraph` exports
the e-graph.
"""
