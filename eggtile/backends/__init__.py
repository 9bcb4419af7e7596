"""Module -> code."""
