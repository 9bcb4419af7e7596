"""Pretrained models, beside ONNX Runtime and torch.compile."""
