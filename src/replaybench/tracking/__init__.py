"""Version a project's results with DVC, and show them in MLflow."""
