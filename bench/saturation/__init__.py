"""How compiling grows with the graph, and what rules are worth: `python -m bench.saturation`."""
