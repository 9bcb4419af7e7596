"""Benchmarks. `python -m bench.compare` times eggtile beside its peers."""
