"""Random programs against NumPy, ONNX Runtime and PyTorch. See docs/internals/fuzzing.md."""
