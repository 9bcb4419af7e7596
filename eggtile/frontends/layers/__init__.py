"""The layers of neural networks, as NumPy code on traced arrays, for the front ends to share.

An image is (batch, channels, *space), as in ONNX and PyTorch. `pads` has a pair (before, after) for
each axis of space, and a negative one crops.
"""
