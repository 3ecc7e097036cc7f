"""This machine: its GPUs, how a run executes on it, and how fast it is."""
