"""Running compiled code: programs, their memory and threads, and the cache."""
