"""Random PyTorch functions."""
