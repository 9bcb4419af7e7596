"""Reading rule files, and running them in phases under a budget. Only this package knows egglog."""
