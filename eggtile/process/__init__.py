"""Being a good guest in the user's process: its forks, interrupts, memory and garbage collector."""
