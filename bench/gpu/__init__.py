"""GPU benchmarks. `python -m bench.gpu` times eggtile beside PyTorch and torch.compile."""
