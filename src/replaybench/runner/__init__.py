"""Train runs: the queue, the worker processes, and the devices that they use."""
