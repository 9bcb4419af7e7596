"""Whether what an algebra rule, a reducer or a rule on loops says of some terms is true.

A *claim* is a pair of terms that a rule would equate. Of `sqrt(x * x)`, the rule `root-of-square`
claims that it equals `x`, and `x = -1` is a counterexample.

    making      runs one rule on some terms, within `limits`, for its claims; `patterns` says which
                other rules it needs
    judge       looks for a counterexample among sample `values`, by a `semantics` that suits the
                rule's class, and for `reorder` by its `accuracy` too
    sizes       the same terms, smaller or larger
    wording     a counterexample in words
    reducers    judges what a reducer claims, which is that its `streams` give what is written

`eggtile check` makes up programs for a rule to claim things of. `used` takes the program that is
being compiled, and `cuts` the claims out of it. So do `used_on_loops` and `loop_cuts` for rules on
loops, which `loop_results` judges.
"""
