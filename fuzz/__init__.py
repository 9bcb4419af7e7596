"""Random programs against NumPy, ONNX Runtime and PyTorch. docs/fuzzing.md has the method."""
