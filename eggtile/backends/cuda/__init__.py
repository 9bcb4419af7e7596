"""Tile programs as CUDA C."""
