"""eggtile: a rule-based tensor compiler on e-graphs."""
