"""Python functions with loops, branches and writes in place, as people write them."""
