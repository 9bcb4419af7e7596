"""The elementwise functions, written once for every back end in the terms of `arithmetic`."""
