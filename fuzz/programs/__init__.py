"""What the random programs of all front ends share: steps, error bounds and their drawing."""
