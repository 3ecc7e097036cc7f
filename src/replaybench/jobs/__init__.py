"""What the workflow's rules run."""
