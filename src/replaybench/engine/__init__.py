"""Assemble a run, train it in the one loop, and score it."""
