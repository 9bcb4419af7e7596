"""The cost model of GPUs, and the thread layouts that it prices."""
