"""What DVC versions, and what MLflow shows."""
