"""The one training loop, with its evaluation, cost, checkpoints and devices."""
