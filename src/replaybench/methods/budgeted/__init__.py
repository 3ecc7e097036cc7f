"""Few labels on a compute budget: DietCL and its baselines."""
