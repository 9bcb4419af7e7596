"""Running on NVIDIA GPUs. No driver is touched, or even imported, until a program is called."""
