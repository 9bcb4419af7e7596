"""The traced array, and how NumPy's memory, shapes and operands are modelled on tensors."""
