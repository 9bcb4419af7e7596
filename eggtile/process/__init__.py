"""Being a good guest in a process: its forks, interrupts, memory, collector and files."""
