"""Train on a machine with no network: export a queue, work through it, import the records."""
